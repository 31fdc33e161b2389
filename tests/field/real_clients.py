"""Has released clients, found on PATH, drive the demo agent, on a network of only loopback."""

import json
import os
import select
import shlex
import shutil
import subprocess
import termios
import time
import traceback
from contextlib import suppress

from antiphon.check import Monitor
from tests.support.command import ANTIPHON, DEMO_AGENT

PROMPT = "/run sh -c 'echo kingfisher > seen.txt'"
PATIENCE = 90
OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


class Scene:
    def __init__(self, folder, bridged):
        self.project, self.home = folder / "project", folder / "home"
        self._recording = folder / "recording.jsonl"
        self.project.mkdir()
        self.home.mkdir()
        agent = [*ANTIPHON, "bridge", "--v2", "--", *DEMO_AGENT] if bridged else DEMO_AGENT
        self.agent = shlex.join([*ANTIPHON, "tap", "--out", str(self._recording), "--", *agent])
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TERM": "xterm-256color"}
        self.options = {"cwd": self.project, "env": env | {"LANG": "C.UTF-8"}}

    def has(self, text):
        return self._recording.exists() and text in self._recording.read_text()

    def check(self):
        assert (self.project / "seen.txt").read_text() == "kingfisher\n"
        assert self.has("session/request_permission")
        assert self.has("end_turn")
        monitor = Monitor()
        for line in map(json.loads, self._recording.read_text().splitlines()):
            monitor.see(line["from"], json.dumps(line["message"]).encode())
        ours = [str(breach) for breach in monitor.finish().breaches if breach.side == "agent"]
        assert not ours, ours


def acpx(program, scene):
    options = ["--approve-all", "--format", "quiet", "--timeout", "60"]
    command = [*OFFLINE, program, "--agent", scene.agent, *options, "exec", PROMPT]
    subprocess.run(
        command, stdout=subprocess.DEVNULL, timeout=PATIENCE, check=True, **scene.options
    )


def toad(program, scene):
    settings = scene.home / ".config/toad/toad.json"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"statistics": {"allow_collect": False}}))
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    deadline = time.monotonic() + PATIENCE

    def press(keys, after):
        """Keys that come before the screen is drawn are lost, so let it settle first."""
        settled = float("inf")
        while time.monotonic() < settled:
            assert time.monotonic() < deadline, f"Toad stopped short of {keys!r}"
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 65536)
            if scene.has(after):
                settled = min(settled, time.monotonic() + 3)
        os.write(ours, keys.encode())

    command = [*OFFLINE, program, "acp", scene.agent, str(scene.project)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, start_new_session=True, **streams, **scene.options) as process:
        try:
            press(f"\x1b[200~{PROMPT}\x1b[201~", after="sessionId")  # pasted, past the slash menu
            press("\r", after="sessionId")
            while not scene.has('"selected"'):
                press("a", after="session/request_permission")
            press("\x11", after="stopReason")
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
        finally:
            process.kill()
            os.close(theirs)
            os.close(ours)


CLIENTS = {"acpx": acpx, "toad": toad}


def drive(name, folder, bridged):
    """Return a cell of the table: whether a command was approved, ran, and broke no rule."""
    try:
        program, scene = shutil.which(name), Scene(folder, bridged)
        assert program, f"{name} is not on PATH"
        CLIENTS[name](program, scene)
        scene.check()
    except (AssertionError, OSError, subprocess.SubprocessError):
        traceback.print_exc()
        return "FAILED"
    return "yes"
