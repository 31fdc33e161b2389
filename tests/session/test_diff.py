import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue
from antiphon.session.diff import (
    copy_diff,
    directory_diff,
    join_diffs,
    link_diff,
    move_diff,
    parse_patch,
    text_diff,
)
from tests.support.strategies import seeded

pytestmark = pytest.mark.rule("DIFF-2", "DIFF-3")

ROOT = "/the-project/"
NAMES = ["a.txt", "two words.txt", "é 日本語.txt", 'say "hi"', "back\\slash", "tab\tand\nnewline"]
LINES = ["a\n", "b\n", "\n", "c\r\n", "\r", "\f\v\x1c\x85\u2028\n", "-- x\n", "\\ y\n", "end"]
TEXTS = st.lists(st.sampled_from(LINES), max_size=30).map("".join)


def git_apply(diff, folder):
    assert checked(diff) == diff
    patch = diff.patch.text.replace(ROOT, "").encode()
    env = os.environ | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
    }
    command = ["git", "apply", "-p0", "--whitespace=nowarn"]
    subprocess.run(command, input=patch, cwd=folder, env=env, check=True)


def applied(diff, files):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in files.items():
            (folder / file).write_bytes(text.encode())
        git_apply(diff, folder)
        return {path.name: path.read_bytes().decode() for path in folder.iterdir()}


@seeded(120)
@given(st.sampled_from(NAMES), TEXTS, TEXTS, TEXTS, TEXTS)
def test_git_applies_any_edit(name, head, removed, added, tail):
    old, new = head + removed + tail, head + added + tail
    diff = text_diff(ROOT + name, old, new)
    assert diff.changes == [v2.FileModified(ROOT + name, "text")]
    if old == new:
        assert not diff.patch
    else:
        assert applied(diff, {name: old}) == {name: new}
        [file] = parse_patch(diff.patch)
        assert file.path == ROOT + name
        assert all(hunk.old_text in old and hunk.new_text in new for hunk in file.hunks)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("text", ["", "one\r\ntwo"])
def test_git_applies_every_operation_in_one_patch(name, text):
    def path(prefix):
        return f"{ROOT}{prefix}{name}"

    diff = join_diffs(
        text_diff(path("added"), None, text),
        text_diff(path("deleted"), text.encode(), None),
        move_diff(path("from"), path("moved")),
        move_diff(path("draft"), path("edited"), text, "new\n"),
        copy_diff(path("source"), path("copied")),
        text_diff(path("image"), b"\0", b"\xff"),
    )
    before = {prefix + name: text for prefix in ("deleted", "from", "draft", "source")}
    after = {prefix + name: text for prefix in ("added", "moved", "source", "copied")}
    assert applied(diff, before) == after | {"edited" + name: "new\n"}
    assert [(file.old_path, file.path) for file in parse_patch(diff.patch)] == [
        (getattr(change, "old_path", change.path), change.path) for change in diff.changes[:-1]
    ]


def test_git_makes_changes_and_removes_a_symlink(tmp_path):
    for old, new in [(None, "a"), ("a", "b"), ("b", None)]:
        diff = link_diff(ROOT + "link", old, new)
        git_apply(diff, tmp_path)
        assert diff.changes[0].file_type == "symlink"
        assert [os.readlink(path) for path in tmp_path.iterdir()] == ([new] if new else [])


def test_a_patch_has_absolute_paths_and_nothing_but_sections():
    assert text_diff(Path("/p/a"), None, "hi").patch == v2.DiffPatch(
        "git_patch",
        "diff --git /p/a /p/a\nnew file mode 100644\n--- /dev/null\n+++ /p/a\n"
        "@@ -0,0 +1,1 @@\n+hi\n\\ No newline at end of file\n",
    )


@pytest.mark.parametrize("contents", [b"\xff", b"a\0b", "a\0b", "half \ud83d"])
def test_what_is_not_text_has_no_patch(contents):
    assert text_diff("/a", "text", contents) == v2.Diff([v2.FileModified("/a", "binary")])


def test_a_directory_has_no_patch():
    assert directory_diff("/d", "delete") == v2.Diff([v2.FileDeleted("/d", "directory")])
    moved = move_diff("/d", "/e", file_type="directory")
    assert moved == v2.Diff([v2.FileMoved("/d", "/e", "directory")])


@pytest.mark.parametrize("edited", [[50_000], [10, 40_000, 99_990], range(10, 99_990, 50)])
def test_small_edits_in_a_huge_file_have_a_small_patch(edited):
    old = [f"line {number}\n" for number in range(100_000)]
    new = ["changed\n" if number in edited else line for number, line in enumerate(old)]
    diff = text_diff(ROOT + "a", "".join(old), "".join(new))
    [file] = parse_patch(diff.patch)
    assert [(hunk.old_start, len(hunk.lines)) for hunk in file.hunks] == [
        (n - 2, 8) for n in edited
    ]
    assert applied(diff, {"a": "".join(old)}) == {"a": "".join(new)}


def test_past_the_bounds_the_change_stands_without_a_patch():
    rng = random.Random(1)
    old, new = ("".join(f"{rng.randrange(200)}\n" for _ in range(100_000)) for _ in "ab")
    assert text_diff("/a", old, new) == v2.Diff([v2.FileModified("/a", "text")])
    assert not text_diff("/a", None, "x" * 9_000_000).patch


@pytest.mark.rule("DIFF-1")
@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (lambda: text_diff("a.txt", "", "a"), "path: expected an absolute path"),
        (lambda: move_diff("a", "/b"), "oldPath: expected an absolute path"),
        (lambda: move_diff("/a", "/b", new="b"), "old: give both"),
        (lambda: text_diff("/a", None, None), "no change"),
        (lambda: directory_diff("/a", "move"), "operation: 'move'"),
        (lambda: join_diffs(text_diff("/a", "", "a"), move_diff("/b", "/a")), "appears twice"),
    ],
)
def test_a_mistake_is_named(mistake, problem):
    with pytest.raises(InvalidValue, match=problem):
        mistake()


def test_a_patch_from_git_itself_is_read():
    [file] = parse_patch(
        "diff --git /a /a\nindex 1..2 100644\n--- /a\n+++ /a\n@@ -7 +7,2 @@ def f():\n\n--- x\n+y\n"
    )
    assert file.hunks == [(7, 7, [" \n", "--- x\n", "+y\n"])]


@pytest.mark.parametrize("patch", [None, v2.DiffPatch("_other", "diff --git /a /a\n"), "prose"])
def test_an_unknown_format_is_no_patch(patch):
    assert parse_patch(patch) == []


@seeded(200)
@given(
    st.lists(st.sampled_from(["diff --git ", "@@ -1 +1 @@", "--- ", '"', "\\", "777", "+", "\n"]))
)
def test_any_text_can_be_read(pieces):
    for file in parse_patch("diff --git " + "".join(pieces)):
        assert all(line[0] in " -+" for hunk in file.hunks for line in hunk.lines)
