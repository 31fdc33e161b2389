"""examples/coding_agent.py, with a scripted model."""

import pytest

import antiphon
from antiphon.protocol import v2
from examples import coding_agent
from tests.support.models import Scripted, call


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/src").mkdir(parents=True)
    (tmp_path / "project/src/a.py").write_bytes(b"one\r\ntwo\r\n")
    (tmp_path / "outside.py").write_text("two secrets")
    (tmp_path / "project/link.py").symlink_to(tmp_path / "outside.py")
    return tmp_path / "project"


@pytest.fixture
def work(connect, project, monkeypatch):
    async def work(*responses, on_permission=antiphon.allow_all):
        monkeypatch.setattr(coding_agent.coder, "model", model := Scripted(*responses))
        async with connect(coding_agent.agent, on_permission=on_permission) as client:
            session = await client.new_session(project)
            assert (await session.prompt("Go")).text == "Done"
        assert str(project) in model.info.instructions
        return model.results, list(session.state.tool_calls.values())

    return work


async def test_it_searches_reads_edits_and_runs(work, project):
    asked = []
    results, calls = await work(
        call("search"),
        call("search", pattern="tw.", glob="*.py"),
        call("read_file", path="src/a.py", first_line=2),
        call("edit_file", path="src/a.py", old_string="one\ntwo", new_string="1\n2"),
        call("edit_file", path="new/b.txt", old_string="", new_string="new"),
        call("bash", command="cat new/b.txt; exit 3"),
        on_permission=lambda p: (
            asked.append((p.kind, v2.Diff in map(type, p.tool_call.content))) or True
        ),
    )
    found = ["src/a.py", "src/a.py:2: two", "two\r\n"]
    assert results == [*found, "Done.", "Done.", "new\n[Exit status 3]"]
    assert [each.status for each in calls] == ["completed"] * 5 + ["failed"]
    assert asked == [("edit", True), ("edit", True), ("execute", False)]
    assert (project / "src/a.py").read_bytes() == b"1\r\n2\r\n"


async def test_a_glob_reaches_any_depth(work, project):
    (project / "src/x/y").mkdir(parents=True)
    (project / "src/x/y/b.py").touch()
    results, _ = await work(call("search", glob="src/**/*.py"), call("search", glob="b*"))
    assert results == ["src/a.py\nsrc/x/y/b.py", "src/x/y/b.py"]


async def test_a_glob_matches_whole_names_within_the_project(work):
    results, _ = await work(call("search", glob="project/**/*.py"), call("search", glob="rc/*.py"))
    assert results == ["Nothing found."] * 2


async def test_nothing_changes_without_permission(work, project):
    results, _ = await work(
        call("edit_file", path="b.txt", old_string="", new_string="new"),
        call("bash", command="touch b.txt"),
        on_permission=antiphon.refuse,
    )
    assert ["did not allow" in result for result in results] == [True, True]
    assert not (project / "b.txt").exists()


async def test_mistakes_go_back_to_the_model(work, project):
    mistakes = [
        (call("read_file", path="../outside.py"), "Outside the allowed folders"),
        (call("read_file", path="link.py"), "Outside the allowed folders"),
        (call("search", pattern="two", path=".."), "Outside the allowed folders"),
        (call("edit_file", path="link.py", old_string="two", new_string=""), "Outside"),
        (call("edit_file", path="src/a.py", old_string="", new_string="x"), "must occur once"),
        (call("read_file", path="missing"), "No such file"),
        (call("search", pattern="("), "missing )"),
        (call("bash", command="sleep 60", seconds=0.01), "stopped after 0.01 s"),
    ]
    results, _ = await work(*(step for step, _ in mistakes))
    for (_, expected), result in zip(mistakes, results, strict=True):
        assert expected in result


async def test_what_the_user_changes_while_asked_is_kept(work, project):
    file = project / "src/a.py"
    edit = call("edit_file", path="src/a.py", old_string="one", new_string="1")
    results, _ = await work(edit, on_permission=lambda _: bool(file.write_text("mine")))
    assert ("changed while" in results[0], file.read_text()) == (True, "mine")
