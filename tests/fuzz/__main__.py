"""Runs each fuzz test under atheris, which steers by coverage: `make fuzz [DURATION=…] [ONLY=…]`.

A failure's input is left in the current folder as `crash-TEST`, for the test's `fuzz_one_input`.
"""

import importlib
import multiprocessing
import os
import random
import sys
import tempfile
from pathlib import Path

import atheris
from hypothesis import HealthCheck, settings

_INPUT_BYTES = 4096  # shorter inputs seldom last Hypothesis a whole example
_MODULES = ["tests.fuzz.test_conversations", "tests.fuzz.test_parsers"]
_IMPORTED_LATE = ["antiphon.v1.up", "antiphon.v1.down", "antiphon.agent.app"]


def instrumented_tests():
    os.environ["FUZZ_SCALE"] = "4"
    settings.register_profile(
        "fuzz", deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("fuzz")
    with atheris.instrument_imports(include=["antiphon"]):
        modules = [importlib.import_module(name) for name in _MODULES + _IMPORTED_LATE]
    members = [each for module in modules for each in vars(module).items()]
    return {name: test for name, test in members if name.startswith("test_")}


def fuzz(test, seconds, corpus):
    def try_input(data):
        try:
            test.hypothesis.fuzz_one_input(data)
        except Exception:  # libFuzzer saves it in an exit handler, which a forked process skips
            Path(f"crash-{test.__name__}").write_bytes(data)
            raise

    for number in range(20):  # which also fills the pools of messages before the clock starts
        try_input(data := random.randbytes(_INPUT_BYTES))
        Path(corpus, str(number)).write_bytes(data)
    options = ["-timeout=60", "-report_slow_units=60", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup(["fuzz", corpus, f"-max_total_time={seconds}", *options], try_input)
    atheris.Fuzz()


def main(seconds, only=""):
    failed = []
    for name, test in instrumented_tests().items():
        if only in name:
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as corpus:  # libFuzzer ends the process it runs in
                forking = multiprocessing.get_context("fork")
                process = forking.Process(target=fuzz, args=(test, seconds, corpus))
                process.start()
                process.join()
            failed += [name] * bool(process.exitcode)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
