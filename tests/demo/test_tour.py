import os
import subprocess
import sys

import pytest

from tests.support.command import antiphon, on_terminal

SCENES = [
    "1. Beyond the turn",
    "Heard in the same turn",
    "■ Cancelled",
    "In the background",
    "Reminder: ",
    "2. Patched by id",
    "••••",
    "│ 5 words",
    "3. Structured diffs",
    "modified hello.py +1 -1",
    "moved hello.py → greet.py",
    "4. Permissions",
    "│ Welcome, Alan",
    "→ Reject",
    "Salve, Ada!",
    "5. Forward compatibility",
    "Measure(words=7",
]


def test_the_tour_plays_every_theme_and_leaves_nothing_behind(tmp_path):
    places = ("HOME", "TMPDIR", "XDG_STATE_HOME")
    env = os.environ | dict.fromkeys(places, str(tmp_path))
    env |= {"ANTIPHON_STORE": str(tmp_path / "store.db"), "ANTIPHON_V2": "0"}
    done = antiphon("demo", env=env, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(SCENES, key=done.stdout.index) == SCENES
    assert "\x1b" not in done.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("keys", "status"), [("", 0), ("\x03", 130)])
def test_the_tour_on_a_narrow_terminal(monkeypatch, tmp_path, keys, status):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with on_terminal("demo", columns=44) as terminal:
        for scene in SCENES[:3] if keys else SCENES:
            terminal.expect(scene)
        terminal.type(keys)
        assert terminal.wait() == status
    assert max(map(len, terminal.text.replace("^C", "").splitlines())) <= 44
    assert list(tmp_path.iterdir()) == []


def test_the_tour_ends_quietly_when_its_reader_leaves():
    command = [sys.executable, "-m", "antiphon", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tour:
        next(line for line in tour.stdout if SCENES[0].encode() in line)
        tour.stdout.close()
        assert tour.stderr.read() == b""
