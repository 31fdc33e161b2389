import subprocess
import sys

import pytest

import antiphon as library
from tests.support.command import antiphon


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "antiphon", *arguments]
    done = subprocess.run(command, input="", capture_output=True, text=True, check=True)
    return {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["run", "-h"], ["sessions", "list", "--help"]])
def test_help_loads_no_implementation(arguments):
    modules = imported_by(*arguments)
    assert "typer" in modules
    assert not modules & {"rich", "asyncio", "msgspec", "prompt_toolkit"}


def test_the_demo_agent_loads_nothing_of_the_command():
    modules = imported_by("demo-agent")
    assert "antiphon.demo.agent" in modules
    assert not modules & {"rich", "typer", "difflib", "antiphon.client"}


def test_version():
    assert antiphon("--version").stdout == f"antiphon {library.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("rn", "Did you mean 'run'?"),
        ("run hi", "Name one agent: with --agent or --url"),
        *((words, "--agent") for words in ("bridge", "serve", "check", "tap --out unused")),
        ("run fix it -- agent", "Unexpected 'it' before --"),
        ("run hi --allow read,wrte -- agent", "--allow: 'wrte' is not one of read"),
        ("run fix it --agent demo", "Unexpected 'it'."),
        ("run hi --alow all -- agent", "No such option: --alow"),
        ("run -- agent", "The prompt is empty"),
        ("run hi -f prompt.txt -- agent", "not both"),
        ("run -f missing -- agent", "Cannot read missing: No such file"),
        ("run hi -a missing -- agent", "'missing' does not exist"),
        ("chat -- agent", "chat needs a terminal"),
        ("scripted-agent missing.toml", "Cannot read missing.toml"),
        ("run hi --cwd missing -- agent", "missing is not a folder"),
        ("run hi --timeout 0 -- agent", "--timeout must be more than 0"),
        ("check --junit missing/out.xml -- agent", "no folder missing"),
        ("check .", "is a directory"),
        ("run hi --url localhost:8765", "--url must start with ws://"),
        ("sessions prune --older-than 30", "such as 30d"),
    ],
)
def test_a_mistake_in_the_arguments_exits_with_2(arguments, problem):
    done = antiphon(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    [message] = done.stderr.splitlines()
    assert problem in message
