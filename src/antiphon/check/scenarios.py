"""The situations that a live agent is put in. The monitor judges most of what it does in them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Final

from antiphon.check.conversation import Message, updates
from antiphon.check.probe import Probe, Stuck, offer
from antiphon.check.rules import live
from antiphon.check.rules.negotiation import MAX_VERSION
from antiphon.check.rules.offers import NO_SUCH_METHOD
from antiphon.check.stage import NOTES, Chat, Stage, unique
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import INVALID_PARAMS

Scenario = Callable[[Stage], Awaitable[None]]

_PIXEL: Final = {"type": "image", "data": "R0lGODlhAQABAAAAADs=", "mimeType": "image/gif"}
_SOUND: Final = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
_BAD_LINES: Final = {
    "a line that is not JSON": b"this is not JSON",
    "a line that is not UTF-8": b"\xc3\x28",
    "an unknown notification": encode({"jsonrpc": "2.0", "method": NO_SUCH_METHOD}),
    "a response to nothing": encode({"jsonrpc": "2.0", "id": "nobody", "result": {}}),
    "a fractional id": encode({"jsonrpc": "2.0", "id": 0.5, "method": NO_SUCH_METHOD}),
    "a batch": encode([{"jsonrpc": "2.0", "id": "batched", "method": NO_SUCH_METHOD}]),
}


async def negotiation(stage: Stage) -> None:
    probe = await stage.start()
    await probe.request("session/list")
    await probe.request("initialize", info=offer(2)["info"])
    answer = await probe.request("initialize", protocolVersion=MAX_VERSION, info="from the future")
    named = answer.body.get("protocolVersion") if isinstance(answer.body, dict) else None
    found = answer.outcome if answer.error else f"version {named}"
    await probe.initialize(2)
    probe.talk.judge(live.STEPS_DOWN, named not in (None, MAX_VERSION), found, place=answer.place)
    await probe.request(NO_SUCH_METHOD)
    await probe.request("initialize", **offer(2))


async def bad_input(stage: Stage) -> None:
    probe = await stage.connect()
    for name, line in _BAD_LINES.items():
        probe.send(line)
        place, ping = probe.talk.message.place, probe.ask(NO_SUCH_METHOD)
        survived = await probe.until(lambda: ping.answer)  # noqa: B023
        found = f"{'an exit' if probe.ended else 'silence'} after {name}"
        probe.talk.judge(live.SURVIVES, survived, found, "agent", place)
        if not survived:
            probe.talk.pending["client"].clear()  # that fault has been counted
            return


async def bad_requests(stage: Stage) -> None:
    chat = await stage.open()
    probe = chat.probe
    await chat.request("session/prompt")
    await probe.request(
        "session/prompt", sessionId=unique(), prompt=[{"type": "text", "text": "?"}]
    )
    if stage.report.version == 1:
        return
    await probe.request("session/list", cwd="relative")
    await chat.request("tool_call/cancel", toolCallId=unique())
    await chat.request("terminal/cancel", terminalId=unique())
    await chat.request("session/set_config_option", configId=unique(), type="id", value="x")
    await chat.request("session/resume", **stage.setup(replayFrom={"type": "nowhere"}))
    await probe.request("auth/login", methodId=unique())
    await probe.request("auth/status")
    for flaw in (
        {"cwd": "relative"},
        {"additionalDirectories": ["relative"]},
        {"mcpServers": [{"type": "stdio", "name": "none", "command": unique()}]},
    ):
        if (answer := await probe.request("session/new", **stage.setup(**flaw))).body:
            stage.session_ids.append(answer.body["sessionId"])
    chat.prompt(stage.settings.prompt, key="")
    for block in _PIXEL, _SOUND:
        if not probe.offers(f"session.prompt.{block['type']}"):
            chat.prompt(stage.settings.prompt, block)
    await chat.finish()


async def prompts(stage: Stage) -> None:
    chat = await stage.open()
    probe = chat.probe
    answer = await probe.answer(chat.prompt(stage.settings.prompt))
    if answer.error:
        raise Stuck(f"a plain prompt got {answer.outcome}: {answer.error.get('message')}")
    await chat.finish(live.FINISHES)
    link = {"type": "resource_link", "name": NOTES, "uri": (stage.folder / NOTES).as_uri()}
    answer = await probe.answer(chat.prompt(stage.settings.prompt, link))
    if answer.code in (None, INVALID_PARAMS):
        probe.talk.judge(live.TAKES_LINKS, not answer.error, answer.outcome, place=answer.place)
    await chat.finish()


async def held_prompts(stage: Stage) -> None:
    chat = await stage.open()
    await chat.begin(stage.settings.slow_prompt)
    for _ in range(stage.report.version or 1):  # only v2 promises an order
        chat.prompt(stage.settings.prompt)
    await chat.finish()


async def keys(stage: Stage) -> None:
    chat, key = await stage.open(), unique()
    probe = chat.probe

    def watch(seen: Message) -> None:
        if key.encode() in seen.source:
            probe.judge(live.PRIVATE_KEYS, False, "the key")

    probe.on_line = watch
    for _ in range(2):
        chat.prompt(stage.settings.prompt, key=key)
    await chat.finish()
    await probe.answer(chat.prompt(stage.settings.prompt, key=key))
    await chat.finish()
    probe.judge(live.PRIVATE_KEYS, True, "")


async def cancellation(stage: Stage) -> None:
    chat = await stage.open()
    chat.prompt(stage.settings.slow_prompt)
    chat.cancel()
    await chat.finish()
    await chat.begin(stage.settings.slow_prompt)
    if stage.report.version == 2:
        chat.prompt(stage.settings.prompt)
    chat.cancel()
    await chat.finish()
    chat.cancel()
    await chat.say(stage.settings.prompt)


async def _begin_tool(chat: Chat, prompt: str) -> None:
    """Return once a permission request is open, or a tool that needs none has had time to start."""
    probe, before = chat.probe, chat.probe.tool_updates
    probe.holds_questions = True
    chat.prompt(prompt)
    await probe.until(lambda: probe.questions or probe.tool_updates > before or chat.is_quiet())
    await probe.until(lambda: probe.questions or chat.is_quiet(), chat.grace / 2)


async def tools(stage: Stage) -> None:
    chat = await stage.open()
    for prompt in stage.settings.tool_prompts:
        await chat.say(prompt)
        await _begin_tool(chat, prompt)
        if stage.report.version == 2:  # the agent has to manage without an answer (CANCEL-5)
            chat.probe.notify("session/cancel", sessionId=chat.id)
            await chat.probe.until(chat.is_quiet, chat.grace)
            await chat.probe.collect_debts(chat.grace)
        chat.cancel()
        await chat.finish()
    if not chat.probe.tool_updates:
        stage.report.notes.append("The agent used no tool. Say how to make it with --tool-prompt.")
    if chat.probe.offers("loadSession"):
        await _restore(stage, chat, replay=True)


async def _restore(stage: Stage, chat: Chat, *, replay: bool) -> Message:
    if stage.report.version == 2:
        cursor = {"type": "start"} if replay else None
        return await chat.request("session/resume", **stage.setup(replayFrom=cursor))
    return await chat.request("session/load" if replay else "session/resume", **stage.setup())


async def resume(stage: Stage) -> None:
    chat = await stage.open()
    is_v2, mark = stage.report.version == 2, unique()
    text, key = f"{stage.settings.prompt} ({mark})", unique() if is_v2 else None
    first = await chat.probe.answer(chat.prompt(text, key=key))
    await chat.finish()
    for replay, need in (False, "session.resume"), (True, "session" if is_v2 else "loadSession"):
        if chat.probe.offers("session.close"):
            await chat.request("session/close")
        if chat.probe.offers(need):
            await _restore(stage, chat, replay=replay)
    if not (is_v2 and first.body):
        return
    probe = chat.probe = await stage.connect()
    original, replayed = first.body["messageId"], list[str]()

    def watch(seen: Message) -> None:
        is_prompt = seen.body and seen.topic in updates("user_message", "user_message_chunk")
        if is_prompt and mark.encode() in seen.source:
            replayed.append(seen.body["messageId"])

    probe.on_line = watch
    await _restore(stage, chat, replay=True)
    if not replayed:
        stage.report.notes.append("The agent did not replay a prompt from before its restart.")
        return
    probe.judge(live.STABLE_IDS, original in replayed, f"{replayed[0]!r}, not {original!r}")
    if retry := (await probe.answer(chat.prompt(text, key=key))).body:
        is_known = retry["messageId"] in (original, *replayed[:1])
        probe.judge(live.DURABLE_KEYS, is_known, "a new message for the old key")
    await chat.finish()


async def close(stage: Stage) -> None:
    chat = await stage.open()
    if not chat.probe.offers("session.close"):
        return
    await _begin_tool(chat, stage.settings.tool_prompts[0])
    if chat.is_quiet():
        await chat.begin(stage.settings.slow_prompt)
    closing = chat.ask("session/close")
    if stage.report.version == 1:
        chat.probe.dismiss_questions()
    await chat.probe.answer(closing)
    chat.probe.dismiss_questions()
    if stage.report.version == 2:
        await chat.probe.answer(chat.prompt(stage.settings.prompt))
        await chat.request("session/close")
    await chat.finish()


async def _leave(stage: Stage, probe: Probe, doing: str) -> None:
    patience = stage.settings.grace * 2
    has_left = await probe.leaves(patience)
    probe.judge(
        live.EXITS, has_left, f"a process that was {doing} still there after {patience:g} s"
    )
    await stage.stop()  # nothing is owed to a client that has gone


async def shutdown(stage: Stage) -> None:
    await _leave(stage, (await stage.open()).probe, "idle")
    chat = await stage.open()
    await _begin_tool(chat, stage.settings.tool_prompts[-1])
    if chat.is_quiet():
        await chat.begin(stage.settings.slow_prompt)
    await _leave(stage, chat.probe, "at work")


async def housekeeping(stage: Stage) -> None:
    """Comes last, so that it also deletes the sessions that the check has made."""
    chat = await stage.open()
    probe = chat.probe
    await chat.say(stage.settings.prompt)
    if probe.offers("session.title"):
        await chat.request("session/set_title", title="A check by Antiphon")
    if probe.offers("session.list"):
        here = await probe.result("session/list", cwd=str(stage.folder))
        above = await probe.result("session/list", cwd=str(stage.folder.parent))
        if here["sessions"]:
            probe.judge(live.FILTERS, not above["sessions"], "sessions of another folder")
    if probe.offers("session.delete"):
        for session_id in stage.session_ids:
            await probe.request("session/delete", sessionId=session_id)
        if probe.offers("session.list"):
            await probe.request("session/list", cwd=str(stage.folder))
        if stage.report.version == 2:
            await _restore(stage, chat, replay=False)


SCENARIOS: Final[tuple[Scenario, ...]] = (
    negotiation,
    bad_input,
    bad_requests,
    prompts,
    held_prompts,
    keys,
    cancellation,
    tools,
    resume,
    close,
    shutdown,
    housekeeping,
)
V2_ONLY: Final = (negotiation, keys)
SESSIONLESS: Final = (negotiation, bad_input)
