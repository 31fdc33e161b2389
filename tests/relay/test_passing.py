"""What the bridge passes on, and what it keeps from the agent."""

import json
import os

import pytest

import antiphon
from antiphon.relay import store_name
from tests.support import command
from tests.support.command import ANTIPHON
from tests.support.wire import INFO, wire_to_process

META = {"example.com/mark": 1}


@pytest.mark.rule("EXT-2", "EXT-4")
async def test_meta_and_extensions_pass_and_unstable_capabilities_do_not(version, behind, tmp_path):
    names = ("info", "capabilities") if version == 2 else ("clientInfo", "clientCapabilities")
    offer = dict(zip(names, (INFO, {"_meta": {"mine": 2}}), strict=True))
    async with wire_to_process(*behind.bridge()[1:]) as wire:
        reply = await wire.call("initialize", protocolVersion=version, _meta={"a": 1}, **offer)
        capabilities = reply["capabilities" if version == 2 else "agentCapabilities"]
        assert reply["_meta"] == capabilities["_meta"] == META
        assert "fork" not in str(capabilities)
        assert "providers" not in capabilities

        setup = {"cwd": str(tmp_path), "mcpServers": []}
        created = await wire.call("session/new", _meta={"b": 1}, **setup)
        scope = {"sessionId": created["sessionId"]}
        assert created["_meta"] == META
        assert (await wire.call("session/resume", **scope, **setup))["_meta"] == META
        for params in ({"n": 1}, scope):
            assert params.items() < (await wire.call("_example/echo", **params)).items()
            assert {"jsonrpc": "2.0", "method": "_example/echoed", "params": params} in wire.seen
        wire.notify("_example/nudge", n=2)
        wire.notify("session/cancel", **scope)
        await wire.call("_example/echo")
    (heard,) = behind.heard("initialize")
    assert heard["_meta"] == {"a": 1}
    assert heard["capabilities" if behind.version == 2 else "clientCapabilities"]["_meta"]["mine"]
    assert behind.heard("session/new")[0]["_meta"] == {"b": 1}
    assert behind.heard("_example/nudge") == [{"n": 2}]


@pytest.mark.rule("AUTH-4", "ELI-2")
async def test_a_login_and_its_question_pass(version, behind, tmp_path):
    key = "capabilities" if version == 2 else "clientCapabilities"
    offer = {key: {"elicitation": {"form": {}}}, "info" if version == 2 else "clientInfo": INFO}
    async with wire_to_process(*behind.bridge("locked", "curious")[1:]) as wire:
        await wire.call("initialize", protocolVersion=version, **offer)
        setup = {"cwd": str(tmp_path), "mcpServers": []}
        assert (await wire.error("session/new", **setup))["code"] == -32000
        login = "auth/login" if version == 2 else "authenticate"
        for method, params in [(login, {"methodId": "key"}), ("session/new", setup)]:
            asked = wire.ask(method, **params)
            question = await wire.expect("elicitation/create")
            assert question["params"]["requestId"] == asked
            wire.reply(question, action="accept")
            assert "result" in await wire.response(asked)


@pytest.mark.rule("CFG-3", "CFG-4")
async def test_an_option_is_set_in_the_agent_and_known_on_resume(connect, behind, tmp_path):
    async with connect(behind.bridge()) as agent:
        session = await agent.new_session(tmp_path)
        await session.set_config("mode", "plan")
        assert (await session.prompt("mode")).text == "plan"
        assert (await agent.resume_session(session.id, tmp_path)).state.config == {"mode": "plan"}


async def test_the_agent_gets_neither_the_token_nor_the_store(behind, tmp_path):
    settings = {"ANTIPHON_TOKEN": "secret", "ANTIPHON_STORE": str(tmp_path / "named.db")}
    given = ["env", *(f"{name}={value}" for name, value in settings.items()), "ANTIPHON_OTHER=1"]
    async with antiphon.connect(
        [*given, *ANTIPHON, "bridge", "--v2", "--", *behind.plain()]
    ) as agent:
        result = await (await agent.new_session(tmp_path)).prompt("settings")
    assert result.text == "ANTIPHON_OTHER"
    assert (tmp_path / "named.db").exists()


@pytest.mark.parametrize("behind", [1], indirect=True)
async def test_v2_is_offered_only_on_request_and_each_command_has_a_store(behind, tmp_path):
    listed = []
    for flags, traits, env in [
        ([], [], {}),
        ([], ["other"], {"ANTIPHON_V2": "1"}),
        (["--v2"], [], {}),
    ]:
        bridge = [*ANTIPHON, "bridge", *flags, "--", *behind.plain("forgetful", *traits)]
        async with antiphon.connect(bridge, v2=True, env=env) as agent:
            await agent.new_session(tmp_path)
            listed.append(len([info async for info in agent.list_sessions()]))
    assert [offer["protocolVersion"] for offer in behind.heard("initialize")] == [1, 2, 2]
    assert listed == [1, 1, 2]


@pytest.mark.parametrize("behind", [1], indirect=True)
async def test_stderr_is_passed_on_and_holds_nothing_up_if_unread(behind, tmp_path):
    os.mkfifo(log := tmp_path / "log")
    reading = os.open(log, os.O_RDWR)
    with open(reading, "rb", buffering=0) as stderr:
        logged = ["sh", "-c", 'exec "$@" 2> "$0"', str(log), *behind.bridge()]
        async with antiphon.connect(logged, v2=True) as agent:
            session = await agent.new_session(tmp_path)
            assert (await session.prompt("grumble 1000000")).stop_reason == "end_turn"
            assert stderr.read(7) == b"grumble"


@pytest.mark.parametrize(
    ("line", "stores"),
    [
        ("python agent.py", 2),
        ("python -u agent.py", 2),
        ("uv run agent.py", 2),
        ("uv run --with httpx agent.py", 2),
        ("npx -y agent", 1),
        ("uv run /srv/agent.py", 1),
        ("gemini --acp --log agent.log", 1),
    ],
)
def test_a_command_has_a_store_for_each_agent_that_it_may_mean(tmp_path, monkeypatch, line, stores):
    names = set()
    for folder in (tmp_path / "one", tmp_path / "two"):
        folder.mkdir()
        (folder / "agent.py").touch()
        (folder / "agent.log").touch()
        monkeypatch.chdir(folder)
        names.add(store_name([*line.split(), "--key", "hunter2"]))
    assert len(names) == stores
    assert all(name.startswith(f"bridge-{line[:2]}") and "hunter2" not in name for name in names)


@pytest.mark.rule("AUTH-3")
def test_on_a_terminal_the_agent_runs_by_itself_as_a_login_needs():
    script = "import os, sys; print('terminal:', os.isatty(0), sys.argv[1]); sys.exit(4)"
    with command.on_terminal("bridge", "--", ANTIPHON[0], "-c", script, "--login") as terminal:
        terminal.expect("terminal: True --login")
        assert terminal.wait() == 4


async def test_an_agent_that_cannot_start_is_named_in_the_answer():
    async with wire_to_process(*ANTIPHON[1:], "bridge", "--", "no-such-agent") as wire:
        error = await wire.error("initialize", protocolVersion=2, info=INFO)
    assert "Cannot start `no-such-agent`" in error["message"]


def test_a_command_is_required():
    done = command.antiphon("bridge")
    assert (done.returncode, "after --" in done.stderr) == (2, True)


@pytest.mark.rule("EXT-4")
async def test_the_meta_of_what_the_bridge_answers_itself_reaches_the_agent(behind, tmp_path):
    async with wire_to_process(*behind.bridge()[1:]) as wire:
        await wire.call("initialize", protocolVersion=2, info=INFO)
        scope = {"sessionId": (await wire.call("session/new", cwd=str(tmp_path)))["sessionId"]}
        await wire.call("session/list", _meta={"at": "list"})
        await wire.call("session/resume", cwd=str(tmp_path), _meta={"at": "resume"}, **scope)
        wire.notify("session/cancel", _meta={"at": "cancel"}, **scope)
        await wire.call("session/close", _meta={"at": "close"}, **scope)
    methods = (f"session/{name}" for name in ("list", "load", "resume", "cancel", "close"))
    # This v1 agent has no close, and nothing to cancel.
    expected = ["list", "resume", "cancel", "close"][: 4 if behind.version == 2 else 2]
    assert [params["_meta"]["at"] for params in behind.heard(*methods)] == expected


@pytest.mark.parametrize("behind", [1], indirect=True)
async def test_ids_that_a_new_process_uses_again_leave_the_log_alone(behind, tmp_path):
    def raw(**update):
        params = {"sessionId": "SESSION", "update": update}
        message = {"jsonrpc": "2.0", "method": "session/update", "params": params}
        return f"raw {json.dumps(message).encode().hex()}"

    session = None
    for name in "first", "second":
        async with antiphon.connect(behind.bridge(), v2=True) as agent:
            opening = session and agent.resume_session(session.id, tmp_path)
            session = await (opening or agent.new_session(tmp_path))
            content = {"type": "text", "text": name}
            await session.prompt(raw(sessionUpdate="tool_call", toolCallId="1", title=name))
            await session.prompt(
                raw(sessionUpdate="agent_message_chunk", messageId="1", content=content)
            )
    assert [call.title for call in session.state.tool_calls.values()] == ["first", "second"]
    assert [said.text for said in session.state.agent_messages.values()] == ["first", "second"]


@pytest.mark.parametrize("behind", [1], indirect=True)
async def test_a_turns_usage_passes_between_two_v1_ends(behind, tmp_path):
    async with wire_to_process(*behind.bridge("counting")[1:]) as wire:
        await wire.call("initialize", protocolVersion=1)
        created = await wire.call("session/new", cwd=str(tmp_path), mcpServers=[])
        prompt = [{"type": "text", "text": "hi"}]
        result = await wire.call("session/prompt", sessionId=created["sessionId"], prompt=prompt)
    assert result["usage"] == {"totalTokens": 3, "inputTokens": 1, "outputTokens": 2}
