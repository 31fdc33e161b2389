"""What is declared around the handler: hooks, data, commands, options and extensions."""

import dataclasses

import pytest

import antiphon
from antiphon import InvalidValue, Method, RequestError
from antiphon.protocol import v2
from tests.support.agents import wire_session
from tests.support.wire import wire_to


async def test_hooks_run_in_order(agent, connect, tmp_path):
    events = []

    @agent.on_start
    async def pool():
        events.append("start")
        yield
        events.append("start's clean-up")

    @agent.on_open
    async def workspace(session):
        events.append(f"open {session.cwd.name}")
        yield
        events.append("open's clean-up")

    agent.on_close(lambda session: events.append("close"))
    agent.on_stop(lambda: events.append("stop"))
    async with connect(agent) as client:
        await client.new_session(tmp_path)
    expected = f"start,open {tmp_path.name},close,open's clean-up,stop,start's clean-up"
    assert events == expected.split(",")


async def test_a_session_that_fails_to_open_leaves_nothing(agent, connect, tmp_path):
    @agent.on_open
    def refuse(session):
        raise RequestError.invalid_params("not a repository")

    async with connect(agent) as client:
        with pytest.raises(RequestError, match="not a repository"):
            await client.new_session(tmp_path)
        assert [info async for info in client.list_sessions()] == []


@pytest.mark.rule("SESS-3", "SESS-4", "SESS-5")
async def test_what_is_said_while_opening_follows_the_response(agent, tmp_path):
    @agent.on_open
    async def welcome(session):
        await session.send(v2.AvailableCommandsUpdate([v2.Command("found", "Found on disk")]))
        await session.notice("An MCP server is down", severity="warning")
        await session.say("Welcome")
        session.start_turn(lambda turn: turn.usage(1, 2))

    async with wire_to(agent) as wire:
        await wire.initialize()
        created = await wire.call("session/new", cwd=str(tmp_path))
        await wire.idle()
    assert [command["name"] for command in created["availableCommands"]] == ["found"]
    assert created["configOptions"] == []
    assert wire.outline(1) == [
        "response",
        "agent_message",
        "notice",
        "running",
        "usage_update",
        "idle",
    ]


async def test_data_and_history_come_back_after_a_restart(connect, tmp_path):
    async def remember(turn):
        seen = turn.session.data.setdefault("seen", [])
        seen.append(turn.text)
        await turn.say(f"{seen} {[message.text for message in turn.state.user_messages.values()]}")

    session = None
    for text in "ab":
        agent = antiphon.Agent("memory", store=tmp_path / "sessions.db")
        agent.on_prompt(remember)
        async with connect(agent) as client:
            opening = client.resume_session(session.id) if session else client.new_session(tmp_path)
            session = await opening
            result = await session.prompt(text)
    assert result.text == "['a', 'b'] ['a', 'b']"


async def test_data_that_is_no_json_fails_the_turn(agent, connect, tmp_path, caplog):
    @agent.on_prompt
    async def handler(turn):
        turn.session.data["model"] = object() if turn.text == "bad" else 1

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("bad")).stop_reason == "error"
        assert (await session.prompt("good")).stop_reason == "end_turn"
    assert "object cannot be sent as JSON" in caplog.text


@pytest.mark.rule("CMD-1", "CMD-3")
async def test_commands_are_advertised_and_routed(agent, connect, tmp_path):
    @agent.command("shout", "Say it loudly", hint="text")
    async def shout(turn):
        await turn.say(turn.text.upper())

    for name in ("/slash", "two words", "", "shout"):
        with pytest.raises(InvalidValue, match="name"):
            agent.command(name, "Wrong")
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        texts = [
            (await session.prompt(text)).text for text in ("/shout a\nb", "/shouts", "/usr/bin")
        ]
    assert texts == ["A\nB", "/shouts", "/usr/bin"]
    assert session.state.commands == [
        v2.Command("shout", "Say it loudly", v2.TextCommandInput("text"))
    ]
    assert session.state.messages[0].text == "/shout a\nb"


@pytest.fixture
def configurable(agent):
    agent.select("model", "Model", {"small": "Small", "large": "Large"}, category="model")
    agent.toggle("think", "Think first")

    @agent.on_config
    async def large_models_think(session, config_id, value):
        if value == "large":
            await session.set_config("think", True)

    @agent.on_prompt
    async def report(turn):
        await turn.say(str(turn.session.config))

    return agent


async def test_a_refused_change_gives_its_reason(configurable, connect):
    @configurable.on_config
    def never_think(session, config_id, value):
        raise antiphon.Refused("This model cannot think")

    async with connect(configurable) as client:
        session = await client.new_session()
        with pytest.raises(antiphon.RequestError, match=r"cannot think \(-32602"):
            await session.set_config("think", True)
        assert session.state.config["think"] is False


@pytest.mark.rule("CFG-3", "CFG-5", "SESS-4")
async def test_options_are_set_and_kept(configurable, connect, tmp_path):
    async with connect(configurable) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("?")).text == "{'model': 'small', 'think': False}"
        await session.set_config("model", "large")
        assert session.state.config == {"model": "large", "think": True}
        with pytest.raises(antiphon.NotSupported, match="it has model, think"):
            await session.set_config("speed", "fast")
    async with connect(configurable) as client:
        session = await client.resume_session(session.id, replay=False)
        assert session.state.config == {"model": "large", "think": True}
        assert (await client.new_session(tmp_path)).state.config["model"] == "small"


@pytest.mark.rule("CFG-2", "CFG-4", "ERR-2")
async def test_a_bad_option_changes_nothing(configurable, tmp_path):
    async with wire_session(configurable, tmp_path) as wire:

        def set_option(config_id, kind, value):
            params = {"sessionId": wire.session_id, "configId": config_id, "value": value}
            return wire.response(wire.ask("session/set_config_option", type=kind, **params))

        for bad in [("no", "id", "x"), ("model", "id", "huge"), ("model", "boolean", True)]:
            assert (await set_option(*bad))["error"]["code"] == -32602
        assert (await set_option("model", "_number", 1))["error"]["code"] == -32602
        await set_option("think", "boolean", True)
    assert wire.outline()[4:] == ["config_option_update", "response"]


@pytest.mark.rule("CFG-1")
def test_bad_declarations_fail_at_once(configurable):
    mistakes = {
        "same id": lambda: configurable.toggle("think", "Again"),
        "not among the choices": lambda: configurable.select("a", "A", ["x"], default="y"),
        "options": lambda: configurable.select("b", "B", []),
        "category": lambda: configurable.select("c", "C", ["x"], category="colour"),
        "async def": lambda: configurable.on_prompt(test_bad_declarations_fail_at_once),
        "serves session/new itself": lambda: configurable.on("session/new"),
        "no @agent.on_prompt": antiphon.Agent("mute").host,
        "yields, which only on_start": lambda: antiphon.Agent("a").on_close(lambda _: (yield)),
        "accepts": lambda: antiphon.Agent("a", accepts=["video"]),
        "choices: expected a list": lambda: antiphon.Agent("a").select("size", "Size", "big"),
        "args: expected a list": lambda: antiphon.Agent("a").terminal_login("k", "K", "--login"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InvalidValue, match=message):
            mistake()


@dataclasses.dataclass
class Query:
    word: str


COUNT = Method("_acme/count", Query, int)
SEEN = Method("_acme/seen", Query)


@pytest.mark.rule("EXT-1", "ERR-1")
async def test_extensions_are_typed_in_both_directions(agent, connect, tmp_path):
    seen = []

    @agent.on(COUNT)
    async def count(query, context):
        await context.notify(SEEN, query)
        return len(query.word) + await context.request(COUNT, query)

    @agent.on("_acme/speak")
    async def speak(params, context):
        await context.session(params["sessionId"]).say("spoken")

    @agent.on_prompt
    async def handler(turn):
        await turn.notify(SEEN, Query("turn"))
        await turn.say(str(await turn.request(COUNT, Query("x"))))

    async with connect(agent, handlers={COUNT: lambda query: 100, SEEN: seen.append}) as client:
        session = await client.new_session(tmp_path)
        assert await client.request(COUNT, Query("four")) == 104
        assert (await session.prompt("go")).text == "100"
        await client.notify("_acme/speak", {"sessionId": session.id})
        assert (await anext(session.updates())).content.text == "spoken"
        await client.notify("_acme/unknown")
        with pytest.raises(RequestError, match=r"word.*-32602"):
            await client.request("_acme/count", {"word": 4})
        with pytest.raises(RequestError, match="-32601"):
            await client.request("_acme/unknown")
    assert seen == [Query("four"), Query("turn")]
