"""Logins, and questions by form and by URL."""

import asyncio
import dataclasses
import datetime
import enum
import sys
from typing import Annotated, Literal

import msgspec
import pytest

import antiphon
from antiphon import NotSupported, Refused, RequestError
from antiphon.protocol import v2
from tests.support.agents import agent_script, wire_session
from tests.support.wire import wire_to


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Release:
    name: Annotated[str, msgspec.Meta(min_length=1, description="As in the changelog")]
    colour: Colour
    day: datetime.date | None = None
    workers: Annotated[int, msgspec.Meta(gt=0, le=8)] = 2
    share: float = 0.5
    draft: bool = True
    systems: list[Literal["linux", "mac"]] = dataclasses.field(default_factory=list)


@pytest.fixture
def answers(agent):
    """Makes the agent ask for a `Release`, and collects what it gets or what is raised."""
    answers = []

    @agent.on_prompt
    async def handler(turn):
        try:
            answers.append(await turn.ask("Which release?", Release))
        except antiphon.AntiphonError as error:
            answers.append(type(error))

    return answers


@pytest.mark.rule("ELI-2", "ELI-3", "ELI-9")
async def test_a_form_comes_back_typed(agent, answers, connect, tmp_path):
    def fill_in(question):
        asked.append(question)
        return {"name": "1.0", "colour": "blue", "day": "2027-01-02", "systems": ["mac"]}

    asked = []
    async with connect(agent, on_question=fill_in) as client:
        session = await client.new_session(tmp_path)
        await session.prompt("go")
    assert answers == [Release("1.0", Colour.BLUE, datetime.date(2027, 1, 2), systems=["mac"])]
    [question] = asked
    assert (question.agent.name, question.session) == ("tester", session)
    assert question.required == ["name", "colour"]
    assert question.fields["workers"] == v2.IntegerPropertySchema(
        "Workers", minimum=1, maximum=8, default=2
    )
    assert question.fields["name"].description == "As in the changelog"


@pytest.mark.rule("ELI-1", "ELI-4", "ELI-5", "INIT-10")
@pytest.mark.parametrize(
    ("options", "raised"),
    [
        ({}, NotSupported),
        ({"on_question": lambda question: True, "questions": ["url"]}, NotSupported),
        ({"on_question": lambda question: False}, Refused),
        ({"on_question": lambda question: None}, Refused),
        ({"on_question": lambda question: {"name": "x", "colour": "green"}}, Refused),
    ],
)
async def test_a_form_without_an_answer(agent, answers, connect, tmp_path, options, raised):
    async with connect(agent, **options) as client:
        await (await client.new_session(tmp_path)).prompt("go")
    assert answers == [raised]


@pytest.mark.rule("ELI-5", "ELI-6")
async def test_odd_answers_and_a_cancel(agent, answers, tmp_path):
    async with wire_session(agent, tmp_path, elicitation={"form": {}}) as wire:
        for answer in ({"action": "_later"}, {"action": "accept", "content": {"name": 1}}):
            wire.prompt("go")
            wire.reply(await wire.expect("elicitation/create"), **answer)
            await wire.idle()
        wire.prompt("go")
        request = await wire.expect("elicitation/create")
        wire.notify("session/cancel", sessionId=wire.session_id)
        assert (await wire.expect("$/cancel_request"))["params"]["requestId"] == request["id"]
    assert answers == [Refused, RequestError]


@pytest.mark.rule("ELI-7")
async def test_a_url_flow_is_completed(agent, connect, tmp_path):
    asked = []

    @agent.on_prompt
    async def handler(turn):
        async with turn.visit("Connect your account", "https://example.com/connect"):
            await turn.say(str(asked[0].completed.is_set()))

    async with connect(
        agent, on_question=lambda question: asked.append(question) or True
    ) as client:
        assert (await (await client.new_session(tmp_path)).prompt("go")).text == "False"
        await asked[0].completed.wait()
    assert asked[0].url == "https://example.com/connect"


@dataclasses.dataclass
class Team:
    team: str


@pytest.mark.rule("AUTH-1", "AUTH-2", "AUTH-4", "AUTH-5", "AUTH-6", "ELI-2")
async def test_logging_in_and_out(agent, connect, tmp_path):
    teams, logouts = iter(["strangers", "core"]), []

    @agent.on_login("team", "Choose your team")
    async def login(context):
        return (await context.ask("Your team?", Team)).team == "core"

    agent.on_logout(logouts.append)
    async with connect(agent, on_question=lambda question: {"team": next(teams)}) as client:
        assert (await client.auth_status()).state == "unauthenticated"
        for refused in (client.new_session(tmp_path), client.login("team")):
            with pytest.raises(RequestError, match="-32000"):
                await refused
        with pytest.raises(RequestError, match="-32602"):
            await client.request(v2.AUTH_LOGIN, v2.LoginRequest("other"))
        await client.login("team")
        assert client.last_auth_status.state == "authenticated"
        await client.new_session(tmp_path)
        async with connect(agent) as other:
            assert (await other.auth_status()).state == "unauthenticated"
        await client.logout()
        assert (client.last_auth_status.state, len(logouts)) == ("unauthenticated", 1)


@pytest.mark.parametrize("status", [None, "sk-secret"])
async def test_a_status_hook_that_returns_something_else_is_named(agent, caplog, status):
    agent.on_auth_status(lambda context: status)
    async with antiphon.connect(agent) as client:
        with pytest.raises(RequestError):
            await client.new_session()
    assert "on_auth_status must return a bool or an AuthStatus" in caplog.text
    assert "sk-secret" not in caplog.text


@pytest.mark.rule("ELI-2")
async def test_a_question_is_withdrawn_before_its_request_is_answered(agent):
    agent.on_login("team", "Team")(lambda context: context.ask("Your team?", Team))
    async with wire_to(agent) as wire:
        await wire.initialize(elicitation={"form": {}})
        login = wire.ask("auth/login", methodId="team")
        assert (await wire.expect("elicitation/create"))["params"]["requestId"] == login
        wire.notify("$/cancel_request", requestId=login)
        assert (await wire.response(login))["error"]["code"] == -32800
    assert wire.outline()[-2:] == ["$/cancel_request", "response"]


@pytest.mark.rule("AUTH-3", "SEC-6")
async def test_a_terminal_login_runs_the_agents_own_command(connect, tmp_path):
    setup = """
    if "--login" in sys.argv:
        open("key", "w").write(os.environ["KEY"])
        sys.exit()
    if "--fail" in sys.argv:
        sys.exit(4)
    agent.terminal_login("key", "Enter a key", ["--login"], {"KEY": "k"})
    agent.terminal_login("broken", "Fail", ["--fail"])
    agent.terminal_login("sly", "Load a library", ["--login"], {"LD_PRELOAD": "/x.so"})
    agent.on_auth_status(lambda context: os.path.exists("key"))
    """
    command = [sys.executable, agent_script(tmp_path, "pass", setup)]
    async with connect(command, cwd=tmp_path) as client:
        assert client.auth_methods == []
    async with connect(command, cwd=tmp_path, terminal_login=True) as client:
        with pytest.raises(NotSupported, match="LD_PRELOAD"):
            await client.login("sly")
        with pytest.raises(RequestError, match="status 4"):
            await client.login("broken")
        await client.login("key")
        assert (await client.auth_status()).state == "authenticated"
        assert (await asyncio.wait_for(client.new_session(tmp_path), 60)).id
