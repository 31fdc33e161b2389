"""The client against agents that order things differently, or get them wrong."""

import asyncio
import logging

import pytest
from msgspec import UNSET

import antiphon
from antiphon.protocol import v2
from tests.support.wire import Scripted


@pytest.mark.rule("PROMPT-5", "STATE-6")
@pytest.mark.parametrize("position", range(6))
async def test_the_response_may_come_anywhere(position):
    async def script(agent):
        await agent.open()
        request = await agent.expect("session/prompt")
        steps = [
            lambda: agent.update("user_message", messageId="mine", content=[]),
            lambda: agent.end("refusal"),  # a repeated snapshot
            lambda: agent.state("running"),
            lambda: agent.say("answer"),
            lambda: agent.end(),
        ]
        steps.insert(position, lambda: agent.reply(request, messageId="mine"))
        for step in steps:
            step()

    async with antiphon.connect(Scripted(script)) as client:
        result = await (await client.new_session()).prompt("go")
    assert (result.message_id, result.text, result.stop_reason) == ("mine", "answer", "end_turn")


@pytest.mark.rule("BG-6")
async def test_a_call_that_outlives_its_turn_is_not_given_up():
    async def script(agent):
        await agent.open()
        await agent.accept()
        agent.update("tool_call_update", toolCallId="t", status="in_progress")
        agent.end()

    async with antiphon.connect(Scripted(script)) as client:
        session = await client.new_session()
        await session.prompt("go")
        assert session.state.status.background is UNSET
        assert session.state.tool_calls["t"].status == "in_progress"


@pytest.mark.rule("SESS-3", "SESS-5", "STATE-8", "STATE-7", "STATE-4")
async def test_early_updates_and_states_that_are_not_idle():
    async def script(agent):
        await agent.greet()
        request = await agent.expect("session/new")
        agent.state("_thinking", depth=3)
        agent.reply(request, sessionId="s")
        await agent.accept()
        agent.state("unknown")
        agent.say("still here")
        agent.state("idle")

    async with antiphon.connect(Scripted(script)) as client:
        session = await client.new_session()
        assert (session.state.busy, session.state.status.extra) == (True, {"depth": 3})
        result = await session.prompt("go")
    assert (result.text, result.stop_reason) == ("still here", None)


@pytest.mark.faulty_peer
@pytest.mark.rule("EXT-3", "ERR-1", "FRAME-5", "FRAME-2")
async def test_noise_and_unknown_input(caplog):
    async def script(agent):
        for line in (b"starting up", b'"ready"', b"null", b"", b'{"level": "info"}', b"\xff"):
            agent.transport.send(line)
        await agent.open()
        await agent.accept()
        agent.say("be")
        agent.update("weather_report", degrees=3)
        agent.update("agent_message_chunk", content=None)
        agent.say("fore \ud83d")
        assert (await agent.error("vendor/show_plan"))["code"] == -32601
        assert await agent.call("vendor/handled", a=1) == {"got": {"a": 1}}
        agent.transport.send(b"[]")
        assert (await agent.response(None))["error"]["code"] == -32600
        agent.end()

    caplog.set_level(logging.DEBUG, "antiphon")
    handlers = {"vendor/handled": lambda params: {"got": params}}
    async with antiphon.connect(Scripted(script), handlers=handlers) as client:
        prompt = (await client.new_session()).prompt("go")
        assert v2.UnknownUpdate("weather_report", {"degrees": 3}) in [u async for u in prompt]
    assert (await prompt).text == "before \ufffd"
    assert "starting up" in caplog.text
    assert "Traceback" not in caplog.text


@pytest.mark.rule("ERR-4")
async def test_an_error_keeps_its_code_and_details():
    async def script(agent):
        await agent.open()
        request = await agent.expect("session/prompt")
        error = {"code": 400, "message": "Internal error", "data": {"details": "no such model"}}
        agent.send(id=request["id"], error=error)

    async with antiphon.connect(Scripted(script)) as client:
        with pytest.raises(antiphon.RequestError, match="no such model") as raised:
            async for _ in (await client.new_session()).prompt("go"):
                pass
    assert (raised.value.code, raised.value.data) == (400, {"details": "no such model"})


@pytest.mark.faulty_peer
@pytest.mark.parametrize(
    ("result", "cause"), [({"sessionId": 1}, "sessionId"), ({"sessionId": "s" * 5000}, "limit")]
)
async def test_a_bad_response_fails_its_call(result, cause):
    async def script(agent):
        await agent.greet()
        agent.reply(await agent.expect("session/new"), **result)

    limits = antiphon.Limits(message_bytes=1000)
    async with antiphon.connect(Scripted(script), limits=limits) as client:
        with pytest.raises(antiphon.RequestError, match=cause):
            await client.new_session()


@pytest.mark.faulty_peer
async def test_a_cancel_that_is_ignored_frees_the_caller_and_spoils_no_later_turn():
    async def script(agent):
        await agent.open()
        await agent.accept("first")
        await agent.expect("session/cancel")
        await agent.accept("second")
        agent.end("cancelled")
        agent.state("running")
        agent.say("the second answer")
        agent.end()

    async with antiphon.connect(Scripted(script), cancel_timeout=0.01) as client:
        session = await client.new_session()
        with pytest.raises(antiphon.CancelIgnored, match=r"within 0\.01 s"):
            await session.prompt("first").cancel()
        result = await session.prompt("second")
    assert (result.text, result.stop_reason) == ("the second answer", "end_turn")


@pytest.mark.rule("INIT-10", "AUTH-1", "AUTH-5", "SESS-6", "SYS-1", "PROMPT-1", "CANCEL-8", "EXT-4")
async def test_nothing_is_sent_that_was_not_advertised():
    scripted = Scripted(lambda agent: agent.open())
    async with antiphon.connect(scripted) as client:
        session = await client.new_session()
        http = v2.HttpMcpServer("a", "https://example.com")
        calls = {
            "session.delete": lambda: client.delete_session("s"),
            "session.title": lambda: session.set_title("t"),
            "auth.status": client.auth_status,
            "authMethods": client.logout,
            "no login": lambda: client.login("key"),
            "additional_directories": lambda: client.new_session(additional_directories=["/a"]),
            "system_prompt": lambda: client.new_session(system_prompt="Be brief"),
            "mcp.http": lambda: client.new_session(mcp_servers=[http]),
            "prompt.image": lambda: session.prompt(v2.ImageContent("", "image/png")),
            "cannot be cancelled": lambda: session.cancel_tool_call("t"),
        }
        for missing, call in calls.items():
            with pytest.raises(antiphon.NotSupported, match=missing):
                await call()
        with pytest.raises(antiphon.InvalidValue, match="prompt"):
            session.prompt()
        with pytest.raises(antiphon.InvalidValue, match="session/fork"):
            await client.request("session/fork")
    assert [message["method"] for message in scripted.wire.seen] == ["initialize", "session/new"]


@pytest.mark.rule("LIST-2")
async def test_an_empty_cursor_is_a_cursor():
    async def script(agent):
        await agent.greet()
        for cursor, following in ((None, ""), ("", None)):
            request = await agent.expect("session/list")
            assert request["params"] == {"cwd": "/a"} | ({} if cursor is None else {"cursor": ""})
            sessions = [{"sessionId": repr(cursor), "cwd": "/a"}]
            agent.reply(request, sessions=sessions, nextCursor=following)

    async with antiphon.connect(Scripted(script)) as client:
        assert len([info async for info in client.list_sessions("/a")]) == 2


@pytest.mark.rule("CFG-3", "CLOSE-3", "AUTH-5", "CMD-2")
async def test_responses_take_their_place_among_the_updates():
    def options(value):
        return [{"type": "boolean", "configId": "a", "name": "A", "currentValue": value}]

    async def script(agent):
        skill = {"type": "_skill", "name": "a", "description": "A"}
        await agent.open(configOptions=options(False), availableCommands=[skill])
        agent.reply(await agent.expect("session/set_config_option"), configOptions=options(True))
        agent.update("config_option_update", configOptions=options(False))
        agent.notify("auth/status_update", state="_expired")
        request = await agent.expect("session/close")
        agent.send(id=request["id"], error={"code": -32002, "message": "Gone"})

    async with antiphon.connect(Scripted(script)) as client:
        session = await client.new_session()
        await session.set_config("a", True)
        await session.close()
    assert (session.state.config, client.last_auth_status.state) == ({"a": False}, "unknown")
    assert [type(command) for command in session.state.commands] == [v2.UnknownAvailableCommand]


@pytest.mark.rule("PERM-2", "PERM-4", "CANCEL-6", "CANCEL-7", "SEC-5")
async def test_permission_subjects_and_withdrawal():
    always = [{"optionId": "always", "name": "Always", "kind": "allow_always"}]
    subject = {"type": "tool_call", "toolCall": {"toolCallId": "t", "kind": "edit"}}
    seen = []

    async def script(agent):
        def ask(title):
            params = {"sessionId": "s", "title": title, "options": always, "subject": subject}
            return agent.ask("session/request_permission", **params)

        await agent.open()
        await agent.accept()
        agent.update("tool_call_update", toolCallId="t", title="Its own title")
        answers = [await agent.response(ask("allow"))]
        agent.notify("$/cancel_request", requestId=(waiting := ask("wait")))
        answers.append(await agent.response(waiting))
        assert [answer["result"] for answer in answers] == [
            {"outcome": {"outcome": "cancelled"}}
        ] * 2
        agent.end()

    async def policy(permission):
        seen.append((permission.tool_call.title, permission.kind))
        return permission.title == "allow" or await asyncio.Event().wait()

    async with antiphon.connect(Scripted(script), on_permission=policy) as client:
        await (await client.new_session()).prompt("go")
    assert seen[0] == ("Its own title", "edit")


@pytest.mark.faulty_peer
@pytest.mark.rule("ELI-1", "ELI-4", "ELI-7")
async def test_questions_that_cannot_be_shown():
    async def script(agent):
        await agent.open()
        await agent.accept()
        schema = {"type": "object", "properties": {"a": {"type": "_slider"}}}
        for fields in (
            {"mode": "url", "url": "https://example.com", "elicitationId": "e"},
            {"mode": "_voice"},
            {"mode": "form", "requestedSchema": schema},
        ):
            error = await agent.error("elicitation/create", sessionId="s", message="?", **fields)
            assert error["code"] == -32602
        agent.notify("elicitation/complete", elicitationId="unknown")
        agent.end()

    asked = []
    options = {"on_question": asked.append, "questions": ["form"]}
    async with antiphon.connect(Scripted(script), **options) as client:
        await (await client.new_session()).prompt("go")
    assert asked == []


@pytest.mark.rule("RES-6", "SUB-10")
async def test_a_resume_forgets_childrens_state_and_a_failed_one_opens_nothing():
    async def script(agent):
        await agent.greet()
        request = await agent.expect("session/resume")
        child = {
            "sessionId": "child",
            "state": {"state": "running"},
            "capabilities": {"cancel": {}},
        }
        agent.notify(
            "session/update", sessionId="s", update={"sessionUpdate": "subagent_update", **child}
        )
        agent.update("replay_complete")
        agent.state("idle")
        agent.reply(request)
        request = await agent.expect("session/resume")
        agent.update("agent_message", "cut", messageId="half")
        agent.send(id=request["id"], error={"code": -32603, "message": "The disk failed"})

    async with antiphon.connect(Scripted(script)) as client:
        session = await client.resume_session("s", "/")
        child = session.state.subagents["child"]
        assert (child.state, child.capabilities) == (None, None)
        with pytest.raises(antiphon.RequestError, match="disk"):
            await client.resume_session("cut", "/")
