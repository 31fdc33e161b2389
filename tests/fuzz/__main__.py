"""Runs each fuzz test under atheris, which steers by coverage: `make fuzz [DURATION=…] [ONLY=…]`.

A failure is shown as Hypothesis shows it, and its input is left in the current folder as `crash-…`.
"""

import importlib
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings

_INPUT_BYTES = 4096  # shorter inputs seldom last Hypothesis a whole example


def targets():
    os.environ["FUZZ_SCALE"] = "4"
    settings.register_profile(
        "fuzz", deadline=None, database=None, suppress_health_check=HealthCheck
    )
    settings.load_profile("fuzz")
    modules = [f"tests.fuzz.test_{name}" for name in ("parsers", "conversations")]
    members = [each for name in modules for each in vars(importlib.import_module(name)).items()]
    return {name: test for name, test in members if name.startswith("test_")}


def fuzz(name, seconds, corpus):
    import atheris

    with atheris.instrument_imports(include=["antiphon"]):
        test = targets()[name]
        importlib.import_module("antiphon.v1.up")
        importlib.import_module("antiphon.v1.down")
    for number in range(20):
        Path(corpus, str(number)).write_bytes(random.randbytes(_INPUT_BYTES))
    test.hypothesis.fuzz_one_input(random.randbytes(_INPUT_BYTES))  # fills the pools, untimed
    options = [f"-max_total_time={seconds}", "-timeout=60", "-verbosity=0", "-print_final_stats=1"]
    options.append("-report_slow_units=60")
    atheris.Setup([name, corpus, *options], test.hypothesis.fuzz_one_input)
    atheris.Fuzz()


def main(seconds, only=""):
    failed = []
    for name in filter(lambda name: only in name, targets()):
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as corpus:  # libFuzzer ends its process
            code = f"from tests.fuzz.__main__ import fuzz; fuzz({name!r}, {seconds}, {corpus!r})"
            failed += [name] * bool(subprocess.call([sys.executable, "-c", code]))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
