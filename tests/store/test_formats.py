"""What a release stored opens, whole, in every later one. Each format adds files to formats/."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import antiphon
from antiphon.protocol import v2
from antiphon.store import MemoryStore
from antiphon.store.copy import copy_sessions
from tests.support.postgres import query


def restore(store, version, cwd):
    kind = "postgres" if "://" in store else "sqlite"
    script = (Path(__file__).parent / "formats" / f"{kind}-{version}.sql").read_text("utf-8")
    script = script.replace("/project", str(cwd))
    if kind == "postgres":
        query(store, script)
    else:
        with closing(sqlite3.connect(store)) as db:
            db.executescript(script)


def reporter(store):
    agent = antiphon.Agent("frozen", store=store, system_prompt=True)
    agent.select("model", "Model", ["small", "large"])

    @agent.on_prompt
    async def report(turn):
        await turn.say(json.dumps([turn.session.data, turn.session.system_prompt.content[0].text]))

    return agent


def texts(items):
    return [item.text for item in items.values()]


async def test_format_1_opens_whole(durable, tmp_path):
    restore(durable, 1, tmp_path)
    async with antiphon.connect(reporter(durable)) as agent:
        [info] = [info async for info in agent.list_sessions(tmp_path)]
        assert (info.title, info.additional_directories) == ("Everything", ["/tmp"])
        session = await agent.resume_session(info.session_id)
        state = session.state
        assert [type(item).__name__ for item in state.timeline] == [
            *["Message", "Message", "Message", "ToolCall", "Terminal", "Subagent", "Compaction"],
            *["Extension", "Message", "Message", "ToolCall"],
        ]
        assert texts(state.user_messages) == ["Show everything", "/hang"]
        assert texts(state.thoughts) == ["Thinking"]
        assert texts(state.agent_messages) == ["Hello, 日本語 🙂", "Half done"]
        assert list(state.messages[1].content)[-1] == v2.ImageContent("AAAA", "image/png")
        assert texts(state.terminals) == ["out\n"]
        edit, hang = state.tool_calls.values()
        assert (edit.kind, edit.status, hang.finished) == ("edit", "completed", True)
        assert edit.content[0].patch.text.endswith("+new\n")
        [child] = session.children.values()
        assert [item.text for item in child.state.timeline] == ["Count these words", "Three words"]
        assert [each.summary.text for each in state.compactions.values()] == ["Summary"]
        assert state.extensions[0].update == v2.UnknownUpdate("_weather", {"rain": True})
        assert [entry.content for entry in state.plans["plan"].entries] == ["Step"]
        assert (state.usage.used, state.usage.size, state.usage.cost.amount) == (10, 100, 0.5)
        assert (state.config, state.status.stop_reason) == ({"model": "large"}, "error")

        for key, message_id in zip(["first", "second"], list(state.user_messages), strict=True):
            retry = session.prompt("again", key=key)
            await retry
            assert retry.message_id == message_id
        assert json.loads((await session.prompt("report")).text) == [{"turns": 1}, "Be brief"]


async def test_a_copy_keeps_its_keys_as_its_log_grows_again(opened, tmp_path):
    restore(str(tmp_path / "a.db"), 1, tmp_path)
    copy = MemoryStore()
    [(session_id, _)] = [each async for each in copy_sessions(opened(tmp_path / "a.db"), copy)]
    async with antiphon.connect(reporter(copy)) as agent:
        for key in ["third", "fourth", "first", "second", "third"]:
            session = await agent.resume_session(session_id, tmp_path)
            await session.prompt(key, key=key)
            asked = texts(session.state.user_messages)
            await session.close()
    assert asked == ["Show everything", "/hang", "third", "fourth"]
