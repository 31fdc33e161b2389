"""Finding a program, and ending all that it started."""

import asyncio
import os
import subprocess
import sys

import pytest

import antiphon
from antiphon.transport.command import RunningCommand
from antiphon.transport.process import Process, batch_command_line, environment, launchable
from tests.support.agents import gone


def program(path, text="exit 0"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o700)
    return str(path)


async def output_of(running, on_data=lambda data: None):
    output = bytearray()

    async def take(data):
        output.extend(data)
        on_data(data)

    await running.pump(take)
    return output.decode()


async def test_a_relative_folder_on_the_path_is_the_childs(tmp_path):
    program(tmp_path / "bin" / "tool", "echo found")

    running = RunningCommand("t", ["tool"], str(tmp_path), {"PATH": "bin"})
    assert await output_of(running) == "found\n"


async def test_what_a_wrapper_started_is_asked_once_and_has_time_to_tidy_up(tmp_path, monkeypatch):
    monkeypatch.setattr("antiphon.transport.command._KILL_GRACE", 30)
    script = """if True:
        import os, signal, time
        wrapper = os.getppid()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready", flush=True)
        signal.sigwait([signal.SIGTERM])
        while os.getppid() == wrapper:
            pass
        time.sleep(0.1)
        print("tidied up", *signal.sigpending())
    """
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", script]
    running = RunningCommand("t", command, str(tmp_path), None)

    assert await output_of(running, lambda data: running.stop()) == "ready\ntidied up\n"


async def test_a_descendant_in_a_group_of_its_own_is_ended(tmp_path):
    script = """if True:
        import subprocess
        stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
        print(stray.pid, flush=True)
        stray.wait()
    """
    running = RunningCommand("t", [sys.executable, "-c", script], str(tmp_path), None)

    await gone(int(await output_of(running, lambda data: running.stop())))


async def test_a_daemon_that_keeps_talking_does_not_keep_its_command_running(tmp_path):
    script = "import subprocess; subprocess.Popen('yes', start_new_session=True)"  # until SIGPIPE
    running = RunningCommand("t", [sys.executable, "-c", script], str(tmp_path), None)

    await running.pump(lambda data: asyncio.sleep(0.01))
    assert running.returncode == 0


async def test_a_slow_taker_gets_all_of_the_output(tmp_path, monkeypatch):
    monkeypatch.setattr("antiphon.transport.command._TRAILING_OUTPUT", 0.01)
    command = ["sh", "-c", "echo first; until [ -e go ]; do sleep 0.01; done; echo last"]
    running, output = RunningCommand("t", command, str(tmp_path), None), []

    async def take(data):
        output.append(data)
        (tmp_path / "go").touch()
        await asyncio.sleep(0.2)

    await running.pump(take)
    assert output == [b"first\n", b"last\n"]


async def test_a_stranger_with_the_id_of_a_dead_child_is_left_alone():
    process = Process(["true"], cwd=None, env=os.environ)
    await process.wait()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        process._popen.pid = stranger.pid
        await process.stop(0)

    assert stranger.returncode == 0


class TestWindows:
    @pytest.fixture(autouse=True)
    def windows(self, monkeypatch):
        monkeypatch.setattr("antiphon.transport.process.WINDOWS", True)
        monkeypatch.delenv("COMSPEC", raising=False)

    def test_variables_have_no_case_and_keep_the_system_root(self, monkeypatch):
        monkeypatch.setenv("SYSTEMROOT", "root")
        changes = {"Path": "bin", "antiphon_token": "secret"}

        assert environment(changes, inherit=False) == {"SYSTEMROOT": "root", "PATH": "bin"}

    @pytest.mark.parametrize("name", ["npx", "npx.cmd", "bin/npx"])
    def test_a_program_gets_its_extension_and_the_current_folder_is_not_searched(
        self, name, tmp_path
    ):
        program(tmp_path / "npx.cmd")
        program(tmp_path / "bin" / "npx")
        meant = program(tmp_path / "bin" / "npx.cmd")
        env = {"PATH": os.pathsep.join(["", f'"{tmp_path}/bin"'])}

        assert launchable([name], env, tmp_path) == batch_command_line([meant])

    def test_a_line_for_the_shell_keeps_its_quotes(self, tmp_path):
        shell = program(tmp_path / "cmd.exe")

        line = launchable(["cmd", "/c", 'echo "a b"'], {"PATH": str(tmp_path)})
        assert line == f'"{shell}" /d /s /c "echo "a b""'

    def test_a_batch_file_gets_its_arguments_as_text(self):
        line = batch_command_line([r"C:\Program Files\npx.cmd", 'a "b" & c', "%PATH%", "end\\"])
        assert line == (
            r'cmd.exe /e:on /v:off /d /c ""C:\Program Files\npx.cmd" "a ""b"" & c" '
            r'"%%cd:~,%PATH%%cd:~,%" "end\\""'
        )
        with pytest.raises(antiphon.InvalidValue, match="line break"):
            batch_command_line(["npx.cmd", "a\nb"])
