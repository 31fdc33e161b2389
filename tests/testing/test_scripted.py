import re

import pytest

import antiphon
from antiphon import testing
from antiphon.protocol import v2
from tests.support import command
from tests.support.agents import first

EDIT = {"tool": "Edit", "kind": "edit", "permission": True, "diff": {"path": "a", "new": "x\n"}}


def playing(*steps):
    return testing.ScriptedAgent({"turns": [{"steps": list(steps)}]})


async def test_every_step_keeps_the_rules_and_touches_no_file(version, tmp_path):
    agent = playing(
        {"think": "Hm"},
        {"plan": ["One", "Two"], "done": 1},
        EDIT,
        {"tool": "Test", "command": "make", "output": ["a", "b\n"], "fails": True},
        {"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9}},
        {"wait": 0},
        {"say": ["a", "b"], "repeat": 2},
        {"ask": "Who?", "fields": {"name": {"type": "string"}}},
        {"stop": "max_tokens"},
        {"say": "never"},
    )
    options = {"on_permission": antiphon.allow_all, "on_question": lambda _: {"name": "Ada"}}
    async with testing.connect(agent, version=version, strict=True, **options) as connection:
        session = await connection.new_session(tmp_path)
        result = await session.prompt("Go")
    state = session.state
    assert result.stop_reason == "max_tokens"
    assert result.text.replace("\n", "") == 'abab{"name":"Ada"}'
    assert [call.status for call in state.tool_calls.values()] == ["completed", "failed"]
    assert [e.status for p in state.plans.values() for e in p.entries] == ["completed", "pending"]
    assert version == 1 or [t.output for t in state.terminals.values()] == [b"ab\n"]
    assert (state.usage.size, [prompt.text for prompt in agent.prompts]) == (9, ["Go"])
    assert not list(tmp_path.iterdir())


async def test_turns_go_by_their_cue_or_else_in_order(connect):
    turns = [
        {"steps": [{"say": "first"}]},
        {"when": "/fail", "steps": [{"error": "Out of credit"}]},
        {"steps": [EDIT, {"say": "refused, so never said"}]},
        {"steps": [{"say": "stuck"}, {"wait": "cancel"}]},
    ]
    agent = testing.ScriptedAgent({"turns": turns, "commands": {"fail": "Fail"}})
    async with connect(agent) as connection:
        session = await connection.new_session()
        assert (await session.prompt("/fail now")).error.message == "Out of credit"
        assert [(await session.prompt("a")).text for _ in range(2)] == ["first", ""]
        await first(stuck := session.prompt("b"), v2.AgentMessageChunk)
        assert (await stuck.cancel()).stop_reason == "cancelled"
        assert (await session.prompt("c")).error.message == "The script has no turn left for 'c'"
        assert (await (await connection.new_session()).prompt("a")).text == "first"


def test_as_a_command_with_a_file_as_windows_saves_it(tmp_path):
    script = tmp_path / "script.toml"
    script.write_bytes('\ufeff[[turns]]\r\nsteps = [{ say = """é\r\nb""" }]\r\n'.encode())
    done = command.antiphon("run", "hi", "--", *command.ANTIPHON, "scripted-agent", script)
    assert (done.stdout, done.stderr) == ("é\nb\n", "")


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        ("hello", "expected a table"),
        ({"sya": "a"}, "expected one of say, think"),
        ({"say": 1}, "Expected `str | array`, got `int` - at `say`"),
        ({"say": "a", "think": "b"}, "Object contains unknown field `think`"),
        ({"tool": "a", "kind": "wrte"}, "'wrte' is not one of read"),
        ({"update": {"sessionUpdate": "tool_call_update"}}, "toolCallId: is missing"),
    ],
)
def test_a_mistake_is_named_with_its_place(step, problem):
    with pytest.raises(antiphon.InvalidValue, match=re.escape(f"turn 1, step 2: {problem}")):
        playing({"say": "fine"}, step)
