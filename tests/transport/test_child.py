"""Starting an agent, and what happens when it fails or will not leave."""

import sys
from pathlib import Path

import pytest

from antiphon import ConnectionClosed, InvalidValue
from antiphon.protocol import v2
from tests.support.agents import agent_script, first, gone


async def test_a_missing_program_is_named(connect):
    with pytest.raises(ConnectionClosed, match=r"Cannot start `no-such-agent`: No such program"):
        await connect(["no-such-agent", "--key", "secret"]).__aenter__()


@pytest.mark.parametrize(
    ("command", "env", "problem"),
    [
        (Path("agent"), {}, "command: expected a list"),
        (["agent", "--port", 80], {"HOME": Path()}, r"command\[2\]: expected text or a path"),
        (["agent"], {"PORT": 80}, "env.PORT: expected text or a path, got int"),
    ],
)
async def test_what_is_not_text_is_named(connect, command, env, problem):
    with pytest.raises(InvalidValue, match=problem):
        await connect(command, env=env).__aenter__()


async def test_an_early_exit_gives_its_status_and_stderr(connect, tmp_path):
    (tmp_path / "wrapper").write_text("echo 'tool-x: not found' >&2; exit 127")
    with pytest.raises(ConnectionClosed, match=r"(?s)wrapper.* status 127.*tool-x: not found"):
        await connect(["sh", tmp_path / "wrapper"]).__aenter__()


@pytest.mark.rule("FRAME-7")
async def test_a_death_fails_every_call_though_a_child_keeps_the_pipe(connect, tmp_path):
    setup = "heir = subprocess.Popen(['sleep', '600'])"
    handler = "print(heir.pid); os.kill(os.getpid(), 9)"
    async with connect([sys.executable, agent_script(tmp_path, handler, setup)]) as agent:
        session = await agent.new_session(tmp_path)
        watching = first(session.updates(), v2.Notice)
        for wait in (session.prompt("die"), session.prompt("held"), watching):
            with pytest.raises(ConnectionClosed, match="SIGKILL") as raised:
                await wait
        with pytest.raises(ConnectionClosed):
            await agent.new_session(tmp_path)
    await gone(int(str(raised.value).split()[-1]))


async def test_no_process_of_a_stubborn_tree_survives(connect, tmp_path):
    setup = """
    import atexit, signal
    atexit.register(lambda: (signal.signal(signal.SIGTERM, signal.SIG_IGN), time.sleep(600)))
    """
    script = agent_script(tmp_path, "await turn.say(f'{os.getpid()} {os.getppid()}')", setup)
    async with connect(["sh", "-c", '"$@"; true', "sh", sys.executable, script]) as agent:
        result = await (await agent.new_session(tmp_path)).prompt("go")
    await gone(*map(int, result.text.split()))


@pytest.mark.parametrize(("inherit", "proxy"), [(True, "http://proxy"), (False, None)])
async def test_the_environment_and_arguments(connect, tmp_path, monkeypatch, inherit, proxy):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy")
    monkeypatch.setenv("ANTIPHON_TOKEN", "secret")
    names = ["HTTPS_PROXY", "MODE", "ANTIPHON_TOKEN"]
    script = agent_script(
        tmp_path, f"await turn.say(repr([*map(os.getenv, {names}), sys.argv[1]]))"
    )
    program = tmp_path / "with space" / "launcher"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"')
    program.chmod(0o700)
    env = {"MODE": "test", "PATH": str(program.parent)}
    async with connect(["launcher", "a \"b' $c"], env=env, inherit_env=inherit) as agent:
        result = await (await agent.new_session(tmp_path)).prompt("go")
    assert result.text == repr([proxy, "test", None, "a \"b' $c"])
