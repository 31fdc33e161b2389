import asyncio
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from decimal import Decimal

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryImage,
    ModelRetry,
    PromptedOutput,
    RequestUsage,
    RunContext,
    TextOutput,
    TextPart,
    ToolFailed,
    UsageLimits,
    exceptions,
)
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.messages import NativeToolCallPart, NativeToolReturnPart, SystemPromptPart
from pydantic_ai.models import test
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall

import antiphon
from antiphon.integrations.pydantic_ai import as_agent, current_tool, current_turn, history
from antiphon.protocol import v2
from antiphon.store.contract import whole
from antiphon.store.memory import MemoryStore
from tests.support.agents import first, forever
from tests.support.models import Scripted, call, thought

PNG = v2.ImageContent("iVBORw==", "image/png")


@pytest.fixture
def chat(connect, tmp_path):
    @asynccontextmanager
    async def chat(ai, on_permission=antiphon.refuse, setup=None, **options):
        async with connect(as_agent(ai, "ai", **options), on_permission=on_permission) as client:
            yield await client.new_session(tmp_path, **setup or {})

    return chat


def calls(session):
    return list(session.state.tool_calls.values())


def shown(tool_call):
    return [item.content for item in tool_call.content]


def add(a: int, b: int) -> int:
    return a + b


def changing_responses(**fields):
    hooks = Hooks()

    @hooks.on.after_model_request
    async def change(ctx, *, request_context, response):
        return replace(response, **fields)

    return hooks


async def test_thoughts_text_and_calls_stream_in_order(chat):
    release = asyncio.Event()
    model = Scripted(
        [thought("Hm"), thought("m"), "I ", release.wait, "add", call("add", a=1, b=2)]
    )
    async with chat(Agent(model, tools=[add])) as session:
        prompt = session.prompt("Sum")
        await first(prompt, v2.AgentMessageChunk)
        release.set()
        assert (await prompt).stop_reason == "end_turn"
    *_, thinking, said, added, done = session.state.timeline
    assert [thinking.text, said.text, done.text] == ["Hmm", "I add", "Done"]
    assert (added.title, added.status, added.raw_input) == ("add", "completed", {"a": 1, "b": 2})
    assert shown(added) == [v2.TextContent("3")]


async def test_the_test_model_with_deps_and_structured_output(chat, tmp_path):
    @dataclass
    class Answer:
        number: int

    ai = Agent(test.TestModel(), deps_type=str, output_type=Answer)

    @ai.tool
    def where(ctx: RunContext[str]) -> bool:
        return ctx.deps == str(tmp_path) == str(current_turn().session.cwd)

    async with chat(ai, deps=lambda turn: str(turn.session.cwd)) as session:
        assert (await session.prompt("Go")).text == '```json\n{\n  "number": 0\n}\n```'
        assert (await session.prompt("Again")).stop_reason == "end_turn"
    assert shown(calls(session)[0]) == [v2.TextContent("true")]


@pytest.mark.rule("USE-1")
async def test_usage_has_the_context_and_the_cost_of_the_whole_session(chat):
    class Priced(Scripted):
        @asynccontextmanager
        async def request_stream(self, *arguments):
            async with super().request_stream(*arguments) as response:
                response._usage = RequestUsage(input_tokens=40, cost=Decimal("0.25"))
                yield response

    async with chat(Agent(Priced(profile={"context_window": 1000}))) as session:
        await session.prompt("One")
        await session.prompt("Two")
    usage = session.state.usage
    assert (usage.used, usage.size, usage.cost) == (41, 1000, v2.Cost(0.5, "USD"))


@pytest.mark.rule("PERM-3", "TOOL-3")
@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize("way", ["declared", "raised", "required"])
async def test_approval_is_a_permission_request(chat, version, way, allowed):
    model, ran, asked = Scripted(call("erase", path="a.txt")), [], []
    ai = Agent(model)

    @ai.tool(requires_approval=way == "declared", metadata={"acp_kind": "delete"})
    async def erase(ctx: RunContext, path: str) -> str:
        if way == "raised" and not ctx.tool_call_approved:
            raise ApprovalRequired
        if way == "required":
            await current_tool().require("Erase?")
        ran.append(path)
        return "Erased"

    def decide(permission):
        asked.append((permission.kind, permission.tool_call.raw_input, list(ran)))
        assert version == 1 or permission.session.state.status.state == "requires_action"
        return allowed

    async with chat(ai, decide) as session:
        assert (await session.prompt("Go")).text == "Done"
    (erased,) = calls(session)
    assert asked == [("delete", {"path": "a.txt"}, [])]
    if allowed:
        assert (ran, model.results, erased.status) == (["a.txt"], ["Erased"], "completed")
    else:
        assert (ran, erased.status) == ([], "cancelled" if version == 2 else "failed")
        assert "did not allow" in model.results[0]


async def test_parallel_calls_each_reach_their_own_tool(chat, tmp_path):
    model = Scripted([call("write", "a", 1, name="a"), call("write", "b", 2, name="b")])
    ai, both = Agent(model), asyncio.Barrier(2)

    @ai.tool_plain
    async def write(name: str) -> str:
        await both.wait()
        await current_tool().write(name, name)
        return "Written"

    async with chat(ai) as session:
        await session.prompt("Go")
    for name, written in zip("ab", calls(session), strict=True):
        (diff,) = written.content
        assert (written.title, diff.changes[0].path) == (f"write {name}", str(tmp_path / name))
    with pytest.raises(antiphon.InvalidValue, match="only within a tool"):
        current_tool()


async def test_failed_calls_are_shown_and_the_model_goes_on(chat):
    def fail(how: str) -> str:
        raise {"retry": ModelRetry("Again"), "fail": ToolFailed("No such file")}[how]

    model = Scripted(
        call("add", a="x"), call("nothing"), call("fail", how="retry"), call("fail", how="fail")
    )
    async with chat(Agent(model, tools=[add, fail], retries=5)) as session:
        assert (await session.prompt("Go")).text == "Done"
    assert [each.status for each in calls(session)] == ["failed"] * 4  # all with one model's id
    reasons = ["valid integer", "Unknown tool", "Again", "No such file"]
    for reason, each in zip(reasons, calls(session), strict=True):
        assert reason in shown(each)[0].text


async def test_a_tool_that_crashes_fails_the_turn_but_not_the_session(chat):
    def crash() -> str:
        raise KeyError("secret")

    async with chat(Agent(Scripted(call("crash")), tools=[crash])) as session:
        assert await failure_of(session.prompt("Go")) == "Internal error: KeyError"
        assert (await session.prompt("Again")).text == "Done"
    assert calls(session)[0].status == "failed"


async def failure_of(prompt):
    try:
        return (await prompt).error.message
    except antiphon.RequestError as error:  # v1, before any output
        return error.message


async def test_a_prompt_during_a_tool_call_steers(tmp_path):
    model, held = Scripted(call("wait")), asyncio.Event()
    ai = Agent(model)

    @ai.tool_plain
    async def wait() -> None:
        await held.wait()

    async with antiphon.connect(as_agent(ai, "ai")) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("Paint it")
        await first(prompt, v2.ToolCallUpdate)
        steer = session.prompt("In blue")
        await session.set_title("Answered once the prompt is held")
        held.set()
        assert (await prompt).text == (await steer).text == "Done"
    assert model.prompts == ["Paint it", "In blue"]
    assert len(session.state.agent_messages) == 1


@pytest.mark.rule("CANCEL-4")
@pytest.mark.parametrize("during", ["text", "call", "tool", "permission", "thread", "stubborn"])
async def test_a_cancel_leaves_a_history_that_the_model_accepts(chat, during):
    reached, release, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()
    stubborn_ends = asyncio.Event()

    async def hang(*_):
        reached.set()
        await forever()

    steps = {"text": [hang], "call": [call("tool"), hang]}.get(during, [call(during)])
    model = Scripted(["So far", *steps])
    ai = Agent(model)

    @ai.tool_plain
    async def tool() -> None:
        await hang()

    @ai.tool_plain(requires_approval=True)
    async def permission() -> None:
        raise AssertionError

    @ai.tool_plain
    def thread() -> None:
        loop.call_soon_threadsafe(reached.set)
        release.wait()

    @ai.tool_plain
    async def stubborn() -> None:
        reached.set()
        while not stubborn_ends.is_set():
            with suppress(asyncio.CancelledError):
                await stubborn_ends.wait()

    async with chat(ai, hang) as session:
        prompt = session.prompt("One")
        await reached.wait()
        await session.cancel()
        try:
            assert (await prompt).stop_reason == "cancelled"
            assert (await session.prompt("Two")).text == "Done"
        finally:
            release.set()
            stubborn_ends.set()
        await session.prompt("Three")
        await session.prompt("Four")
    assert model.prompts == ["One", "Two", "Three", "Four"]
    assert model.parts(TextPart)[0].content == "So far"
    assert all(each.finished for each in calls(session))


async def test_history_survives_a_restart_with_its_images(connect, tmp_path):
    def photo() -> BinaryImage:
        return BinaryImage(b"\xff\xd8", media_type="image/jpeg")

    def start(model):
        return connect(as_agent(Agent(model, tools=[photo]), "ai", store=tmp_path / "db"))

    file = v2.EmbeddedResource(v2.TextResourceContents("x = 1", "file:///a.py"))
    pdf = v2.EmbeddedResource(v2.BlobResourceContents("JVBERg==", "file:///b", "application/pdf"))
    before, after = Scripted(call("photo")), Scripted()
    async with start(before) as client:
        session = await client.new_session(tmp_path)
        await session.prompt("Look", PNG, file, pdf, v2.ResourceLink("c", "file:///c"))
    async with start(after) as client:
        await (await client.resume_session(session.id)).prompt("And?")
    look, image, text, document, link = after.prompts[0]
    assert (look, link) == ("Look", "[c](file:///c)")
    assert text == '<file uri="file:///a.py">\nx = 1\n</file>'
    assert (image.data, image.media_type, document.data) == (b"\x89PNG", "image/png", b"%PDF")
    assert after.results[0].data == b"\xff\xd8"
    assert shown(calls(session)[0]) == [v2.ImageContent("/9g=", "image/jpeg")]


async def test_a_call_is_stored_for_the_model_before_it_runs(chat):
    store = MemoryStore()

    async def deploy() -> str:
        log = await store.read(current_turn().session.id)
        return [entry.data for entry in whole(log) if entry.data][-1]

    model = Scripted(call("deploy"))
    async with chat(Agent(model, tools=[deploy]), store=store) as session:
        await session.prompt("Ship it")
    assert '"Ship it"' in model.results[0]
    assert '"tool_name":"deploy"' in model.results[0]


async def test_each_message_is_converted_once_and_the_author_can_clear_them(
    connect, tmp_path, monkeypatch
):
    converted, as_json = [], history._as_json
    monkeypatch.setattr(history, "_as_json", lambda m: converted.append(m) or as_json(m))
    model = Scripted(call("add", a=1, b=2))
    agent = as_agent(Agent(model, tools=[add], instructions="Be brief"), "ai")

    @agent.command("clear", "Start afresh")
    async def clear(turn):
        turn.session.data.clear()

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        for text in "One", "Two", "Three":
            await session.prompt(text)
        assert len(converted) == 8
        await session.prompt("/clear")
        await session.prompt("Four")
    assert model.prompts == ["Four"]


async def test_what_a_history_processor_drops_leaves_the_store_too(connect, tmp_path):
    def start(model, *capabilities):
        return connect(
            as_agent(Agent(model, capabilities=capabilities), "ai", store=tmp_path / "db")
        )

    async with start(Scripted(), ProcessHistory(lambda messages: messages[-3:])) as client:
        session = await client.new_session(tmp_path)
        for text in "One", "Two", "Three":
            await session.prompt(text)
    async with start(model := Scripted()) as client:
        await (await client.resume_session(session.id)).prompt("Four")
    assert model.prompts == ["Two", "Three", "Four"]


async def test_a_result_that_is_not_unicode_can_be_stored(chat):
    def listing() -> str:
        return "caf\udce9.txt"

    async with chat(Agent(Scripted(call("listing")), tools=[listing])) as session:
        assert (await session.prompt("One")).stop_reason == "end_turn"
        assert (await session.prompt("Two")).stop_reason == "end_turn"


@pytest.mark.rule("SYS-1")
@pytest.mark.parametrize("mode", ["append", "override"])
async def test_the_clients_system_prompt(chat, mode):
    model = Scripted()
    ai = Agent(model, instructions="Be brief", system_prompt="Be kind")
    setup = {"system_prompt": v2.SystemPrompt(mode, [v2.TextContent("Rhyme")])}
    async with chat(ai, setup=setup) as session:
        await session.prompt("One")
        await session.prompt("Two")
    told = [model.info.instructions, *(part.content for part in model.parts(SystemPromptPart))]
    assert told == {"append": ["Be brief\n\nRhyme", "Be kind"], "override": ["Rhyme"]}[mode]


@pytest.mark.parametrize(
    ("finish", "steps", "reason", "remembered"),
    [
        ("length", "Cut sh", "max_tokens", True),
        ("length", thought("Hm"), "max_tokens", True),
        ("content_filter", "I will not", "refusal", False),
        ("content_filter", thought("Hm"), "refusal", False),
    ],
)
async def test_how_the_model_stopped_is_the_stop_reason(chat, finish, steps, reason, remembered):
    model = Scripted(steps)
    async with chat(
        Agent(model, capabilities=[changing_responses(finish_reason=finish)])
    ) as session:
        assert (await session.prompt("One")).stop_reason == reason
        await session.prompt("Two")
    assert model.prompts == ["One"] * remembered + ["Two"]


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("request_limit", "max_turn_requests"), ("output_tokens_limit", "max_tokens")],
)
async def test_usage_limits(chat, limit, reason):
    ai = Agent(Scripted(call("add", a=1, b=2)), tools=[add])
    async with chat(ai, usage_limits=UsageLimits(**{limit: 1})) as session:
        assert (await session.prompt("One")).stop_reason == reason
        assert (await session.prompt("Two")).stop_reason == "end_turn"


@pytest.mark.parametrize(
    ("error", "told", "remembered"),
    [
        (exceptions.ModelHTTPError(503, "m", "sk-secret"), "ModelHTTPError, HTTP 503", True),
        (
            exceptions.ModelRequestRejectedError("m", "sk-secret"),
            "ModelRequestRejectedError",
            False,
        ),
    ],
)
async def test_a_model_error_is_named_and_a_rejected_prompt_forgotten(
    chat, caplog, error, told, remembered
):
    model = Scripted("Hello", error)
    async with chat(Agent(model)) as session:
        await session.prompt("One")
        assert await failure_of(session.prompt("Two")) == f"The model m failed: {told}"
        assert (told in caplog.text, "sk-secret" in caplog.text) == (True, False)
        await session.prompt("Three")
    assert model.prompts == ["One", *["Two"] * remembered, "Three"]


async def test_an_outage_of_every_fallback_is_an_outage(chat, caplog):
    one, other = (Scripted(exceptions.ModelHTTPError(503, name, "sk-secret")) for name in "ab")
    async with chat(Agent(FallbackModel(one, other))) as session:
        assert "The model b failed" in await failure_of(session.prompt("One"))
        await session.prompt("Two")
    assert (one.prompts, "sk-secret" in caplog.text) == (["One", "Two"], False)


async def test_a_run_that_cancels_itself_is_cancelled(chat):
    async def give_up(context: RunContext) -> None:
        context.cancel()

    async with chat(Agent(Scripted(call("give_up")), tools=[give_up])) as session:
        assert (await session.prompt("One")).stop_reason == "cancelled"
        assert (await session.prompt("Two")).text == "Done"


async def test_a_response_without_usage_leaves_the_context_as_it_was(chat):
    counts = [RequestUsage(unmeasured_requests=1), RequestUsage(input_tokens=40)]

    class Forgetful(Scripted):
        @asynccontextmanager
        async def request_stream(self, *arguments):
            async with super().request_stream(*arguments) as response:
                yield response
                response._usage = counts.pop()

    async with chat(Agent(Forgetful(profile={"context_window": 1000}))) as session:
        await session.prompt("One")
        await session.prompt("Two")
    assert session.state.usage.used == 40


async def test_a_file_that_the_model_cannot_take_does_not_spoil_the_session(chat):
    def photo() -> BinaryImage:
        return BinaryImage(b"\xff\xd8", media_type="image/jpeg")

    unsupported = RuntimeError("Unsupported binary content")
    model = Scripted(unsupported, call("photo"), unsupported)
    async with chat(Agent(model, tools=[photo], system_prompt="Be kind")) as session:
        for prompt in ("One", PNG), ("Two",):
            assert await failure_of(session.prompt(*prompt)) == "Internal error: RuntimeError"
        await session.prompt("Three")
    assert model.prompts == ["Two", "Three"]
    assert model.results == ["The result was a file that could not be sent."]
    assert len(model.parts(SystemPromptPart)) == 1


@pytest.mark.parametrize("arguments", ['{"a": 1', "[1]"])
async def test_arguments_that_are_no_json_object_go_back_to_the_model(chat, arguments):
    model = Scripted({0: DeltaToolCall("add", arguments)})
    async with chat(Agent(model, tools=[add])) as session:
        assert (await session.prompt("Go")).text == "Done"
    assert calls(session)[0].status == "failed"


async def test_a_call_that_the_provider_runs_is_shown(chat):
    search = {"tool_name": "web_search", "tool_call_id": "s", "provider_name": "function"}
    asked = NativeToolCallPart(args={"query": "wrens"}, **search)
    model = Scripted([{0: asked}, {1: NativeToolReturnPart(content="Small", **search)}, "Done"])
    async with chat(Agent(model)) as session:
        await session.prompt("Go")
    (found,) = calls(session)
    assert (found.title, found.status) == ("web_search wrens", "completed")
    assert shown(found) == [v2.TextContent("Small")]


async def test_an_unstable_agent_reports_the_tokens_of_a_turn(tmp_path):
    agent = as_agent(Agent(test.TestModel(), tools=[add]), "ai", unstable=True)
    async with antiphon.connect(agent, unstable=True) as client:
        session = await client.new_session(tmp_path)
        usage = (await session.prompt("Go")).usage
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens > session.state.usage.used


async def test_a_rejected_answer_is_taken_back(tmp_path):
    ai = Agent(Scripted("Rude", "Polite"))

    @ai.output_validator
    def polite(text: str) -> str:
        if text == "Rude":
            raise ModelRetry("Be polite")
        return text

    async with antiphon.connect(as_agent(ai, "ai")) as client:
        assert (await (await client.new_session(tmp_path)).prompt("Hi")).text == "Polite"


@dataclass
class Pin:
    pin: str


def masked(text: str) -> str:
    return text.replace("1234", "****")


def masked_pin(answer: Pin) -> Pin:
    return Pin(masked(answer.pin))


MASKING_UNPARSED = Hooks(before_output_validate=lambda ctx, *, output, **_: masked(output))


@pytest.mark.parametrize(
    ("options", "streamed", "answer"),
    [
        ({"output_type": TextOutput(masked)}, "Pin 1234", "Pin ****"),
        ({"capabilities": [changing_responses(parts=[TextPart("No")])]}, "Pin 1234", "No"),
        (
            {"output_type": PromptedOutput(masked_pin)},
            '{"pin": "1234"}',
            '```json\n{\n  "pin": "****"\n}\n```',
        ),
        (
            {"output_type": PromptedOutput(Pin), "capabilities": [MASKING_UNPARSED]},
            '{"pin": "1234"}',
            '```json\n{\n  "pin": "****"\n}\n```',
        ),
    ],
)
async def test_an_answer_that_was_changed_replaces_what_streamed(
    tmp_path, options, streamed, answer
):
    async with antiphon.connect(as_agent(Agent(Scripted(streamed), **options), "ai")) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("Hi")).text == answer
        replayed = await client.resume_session(session.id)
        assert [message.text for message in replayed.state.timeline] == ["Hi", answer]


@pytest.mark.parametrize(
    ("output_type", "streamed"),
    [(Pin, 'Here:\n```json\n{"pin": "\\u0031"}\n```'), (list[float], '{"response": [1]}')],
)
async def test_a_structured_answer_that_was_only_parsed_is_said_once(chat, output_type, streamed):
    async with chat(Agent(Scripted(streamed), output_type=PromptedOutput(output_type))) as session:
        await session.prompt("Hi")
    assert [message.text for message in session.state.timeline] == ["Hi", streamed]


async def test_a_result_is_shown_as_a_wrapping_hook_leaves_it(chat):
    hooks = Hooks()

    @hooks.on.tool_execute
    async def mask(ctx, *, args, handler, **_):
        return masked(str(await handler(args)))

    ai = Agent(Scripted(call("add", a=1200, b=34)), tools=[add], capabilities=[hooks])
    async with chat(ai) as session:
        await session.prompt("Sum")
    assert shown(calls(session)[0]) == [v2.TextContent("****")]


def test_mistakes_are_named():
    with pytest.raises(antiphon.InvalidValue, match="name: the agent needs one"):
        as_agent(Agent(Scripted()))
    with pytest.raises(antiphon.InvalidValue, match="mcp: expected ask"):
        as_agent(Agent(Scripted(), name="ai"), mcp=False)


def test_a_missing_extra_names_itself():
    code = "import sys; sys.modules['pydantic_ai'] = None; import antiphon.integrations.pydantic_ai"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs the pydantic-ai extra" in ran.stderr.splitlines()[-1]
