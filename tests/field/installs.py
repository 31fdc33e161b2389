"""Installs the last commit as users would, with each Python given, and tries it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

NEEDS_EXTRA = {
    "remote": ["-m", "antiphon", "serve", "--", "antiphon", "demo-agent"],
    "postgres": ["-m", "antiphon", "sessions", "list", "--store", "postgresql:///none"],
    "pydantic-ai": ["-c", "import antiphon.integrations.pydantic_ai"],
    "mcp": [
        "-c",
        "import antiphon.sync\nwith antiphon.sync.connect(['antiphon', 'demo-agent']) as agent:\n"
        "    agent.new_session(tools=[abs])",
    ],
}
FETCH = """
import sys, urllib.request
print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1]).read())
"""


def try_install(python, source, folder):
    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    programs = folder / "venv/bin"
    install = [programs / "pip", "install", "-qq", "--no-compile", "--disable-pip-version-check"]
    env = {"PATH": str(programs), "HOME": str(folder), "ANTIPHON_TOKEN": "a-token-for-this-trial"}
    options = {"cwd": folder, "env": env, "text": True, "stdin": subprocess.DEVNULL}

    def run(*command, status=0):
        ran = subprocess.run(command, capture_output=True, timeout=120, **options)
        assert (ran.returncode, ran.stderr if status == 0 else "") == (status, ""), ran
        return ran.stdout + ran.stderr

    subprocess.run([*install, f"antiphon @ {source}"], check=True)
    assert run("antiphon", "demo")
    assert run("python", "-m", "antiphon", "--help")
    for extra, arguments in NEEDS_EXTRA.items():
        complaint = run("python", *arguments, status=1)
        assert complaint.rstrip().endswith(f"pip install '.[{extra}]'"), complaint

    subprocess.run([*install, f"antiphon[remote] @ {source}"], check=True)
    serve = ["antiphon", "serve", "--port", "0", "--", "antiphon", "demo-agent"]
    with subprocess.Popen(
        serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    ) as server:
        try:
            found = (re.search(r"127\.0\.0\.1:\d+", line) for line in server.stdout)
            address = next(filter(None, found))[0]
            assert "Ping" in run(
                "antiphon", "run", "Ping", "--format", "json", "--url", f"ws://{address}/acp"
            )
            assert "<html" in run("python", "-c", FETCH, f"http://{address}/")
        finally:
            server.terminate()
    return run("python", "--version").strip()


def main(pythons):
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=clone, check=True
        )
        sources = {
            "the wheel": next(clone.glob("dist/*.whl")).as_uri(),
            "git": f"git+file://localhost{clone}",  # older pips want a host after `name @`
        }
        for python in pythons:
            for name, source in sources.items():
                version = try_install(python, source, Path(tempfile.mkdtemp(dir=scratch)))
                print(
                    f"{version}, from {name}: demo, serve and each missing extra work", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:])
