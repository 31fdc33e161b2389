import shlex
import sys

import pytest

import antiphon
from antiphon.demo.agent import MEASURE, Measure, Text
from antiphon.demo.agent import agent as demo_agent
from antiphon.protocol import v2

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
async def session(folder):
    async with antiphon.connect(demo_agent, on_permission=antiphon.allow_all) as agent:
        yield await agent.new_session(folder)


async def test_it_talks_in_either_version(connect, folder):
    async with connect(demo_agent) as agent:
        session = await agent.new_session(folder)
        for prompt, answer in [
            ("Hello\n/there", "Hello\n/there"),
            ("/stream 3", "1 2 3 "),
            ("/ask", "Your client cannot show a form."),
        ]:
            assert (await session.prompt(prompt)).text == answer
        assert "`/move FROM TO`" in (await session.prompt("/help")).text
        assert await agent.request(MEASURE, Text("a bc")) == Measure(2, 4)


async def test_files_really_change_and_each_change_is_a_diff(session, folder):
    await session.prompt('/write "a dir/é.txt" one')
    await session.prompt('/write "a dir/é.txt" two\n  "three"')
    await session.prompt("/move 'a dir/é.txt' b.txt")
    assert (folder / "b.txt").read_text() == 'two\n  "three"\n'
    (folder / "link").symlink_to("b.txt")
    for name in ("link", "b.txt", "'a dir'"):
        await session.prompt(f"/delete {name}")
    assert list(folder.iterdir()) == []
    changes = [call.content[0].changes[0] for call in session.state.tool_calls.values()]
    assert [type(change) for change in changes[:3]] == [v2.FileAdded, v2.FileModified, v2.FileMoved]
    assert [change.file_type for change in changes[3:]] == ["symlink", "text", "directory"]


@pytest.mark.rule("SEC-3")
@pytest.mark.parametrize(
    ("prompt", "problem"),
    [
        ("/write ../outside new", "Outside the allowed folders"),
        ("/write door new", "Outside the allowed folders"),
        ("/move a ../b", "Outside the allowed folders"),
        ("/delete ../outside", "Outside the allowed folders"),
        ("/delete .", "session's own folder"),
        ("/move a b", "File exists: b"),
        ("/move a", "expected FROM TO"),
        ("/delete missing", "No such file"),
        ("/run no-such-program", "No such program"),
        ("/run 'unclosed", "expected COMMAND"),
        ("/sleep nan", "expected SECONDS"),
    ],
)
async def test_a_bad_command_says_why_and_changes_nothing(session, folder, prompt, problem):
    files = [folder / "a", folder / "b", folder.parent / "outside"]
    for file in files:
        file.write_text(file.name)
    (folder / "door").symlink_to(files[2])
    result = await session.prompt(prompt)
    assert problem in result.error.message
    assert [file.read_text() for file in files] == ["a", "b", "outside"]


@pytest.mark.parametrize(
    "prompt", ["/write a new", "/move a b", "/delete a", "/run rm a", "/background rm a"]
)
async def test_nothing_happens_without_permission(folder, prompt):
    (folder / "a").write_text("old")
    async with antiphon.connect(demo_agent) as agent:
        [call] = (await (await agent.new_session(folder)).prompt(prompt)).items
    assert (call.status, (folder / "a").read_text()) == ("cancelled", "old")


async def test_a_program_runs_as_a_terminal(session):
    await session.prompt(f"/run {PYTHON} -c 'print(6 * 7); exit(3)'")
    [terminal] = session.state.terminals.values()
    assert (terminal.text.strip(), terminal.exit_status.exit_code) == ("42", 3)


async def test_a_background_program_outlives_the_turn_until_it_is_stopped(session):
    await session.prompt(f"/background {PYTHON} -c 'import time; time.sleep(600)'")
    [work] = session.state.status.background
    await session.cancel_terminal(work.terminal_id)
    async for _ in session.updates():
        if not session.state.status.background:
            break
    assert session.state.terminals[work.terminal_id].finished
