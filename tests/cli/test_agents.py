import json
import os
import sys

import pytest

from antiphon.console.names import config_path
from tests.support.command import agent_with, antiphon

TELLS = agent_with("""
    import sys

    @agent.on_prompt
    async def tell(turn):
        await turn.say(f"{os.environ['MOOD']} {sys.argv[1:]}")
""")


def configure(text):
    config_path().parent.mkdir(parents=True)
    config_path().write_bytes(text if isinstance(text, bytes) else text.encode())


def test_a_name_of_the_users_own_in_a_file_as_windows_saves_it():
    configure(f"\ufeff[gemini]\r\ncommand = {json.dumps(TELLS)}\r\nenv.MOOD = 'gläd'\r\n")
    assert antiphon("run", "hi", "--agent", "gemini", "--", "-x").stdout == "gläd ['-x']\n"
    assert f"gemini      {sys.executable} -c" in antiphon("agents").stdout


@pytest.mark.parametrize("command", ["chat", "bridge", "serve", "check", "tap --out unused"])
def test_every_command_takes_a_name(command):
    done = antiphon(*command.split(), "--agent", "gemini", env=os.environ | {"PATH": ""})
    assert done.returncode == 1
    assert done.stderr == (
        "antiphon: Cannot start gemini: the program gemini is missing. "
        "Install it with: npm install -g @google/gemini-cli\n"
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "No agent is called 'claud'. Did you mean 'claude'?"),
        ("[a]\ncommand = [x]", "agents.toml: Invalid value (at line 2, column 12)"),
        ("[a]\ncommand = 'x y'", "agents.toml, [a]: Expected `array`, got `str` - at `command`"),
        ("[a]\ncomand = ['x']", "[a]: Object contains unknown field `comand`"),
        ("[a]\n# é".encode("latin-1"), "agents.toml, line 2: not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, problem):
    configure(text)
    done = antiphon("run", "hi", "--agent", "claud")
    [message] = done.stderr.splitlines()
    assert done.returncode == 2
    assert problem in message


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ch", "chat check"), ("run --ag", "--agent"), ("chat --agent co", "codex cody copilot")],
)
def test_the_shell_completes(typed, offered):
    configure("cody.command = ['x']")
    words = {"COMP_WORDS": f"antiphon {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = antiphon(env=os.environ | words | {"_ANTIPHON_COMPLETE": "complete_bash"})
    assert done.stdout.split() == offered.split()
