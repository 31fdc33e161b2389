"""For each check of the monitor, a conversation with one step that is either right or wrong."""

from typing import NamedTuple

from antiphon.check import monitor, shapes
from antiphon.check.rules import (
    cancellation,
    negotiation,
    offers,
    prompts,
    questions,
    refusals,
    replay,
    sessions,
    settings,
    tools,
    work,
)
from tests.support.scripts import (
    INFO,
    OVERDUE,
    A,
    C,
    about,
    answer,
    ask,
    at,
    call,
    chunk,
    echo,
    hello,
    idle,
    inserted,
    new,
    opened,
    prompt,
    refuse,
    state,
    tool,
    update,
    working,
)


class Either(NamedTuple):
    right: object
    wrong: object


def only(step):
    return Either(right=step, wrong=[])


def never(step):
    return Either(right=[], wrong=step)


def vary(step, right, wrong):
    return Either(step(right), step(wrong))


def refused(request_id, code, **data):
    return Either(refuse(A, request_id, code, **data), refuse(A, request_id, -32603))


def resume(cursor="start"):
    replay_from = cursor and {"type": cursor}
    return about(3, "session/resume", cwd="/", replayFrom=replay_from)


def permission(*ids):
    options = [{"optionId": name, "name": name, "kind": "allow_once"} for name in ids or "y"]
    return ask(A, 0, "session/request_permission", sessionId="s", title="May I?", options=options)


def elicit(**scope):
    form = {"type": "object", "properties": {}}
    return ask(A, 0, "elicitation/create", mode="form", message="?", requestedSchema=form, **scope)


def login(*ids, kind="agent"):
    return [{"type": kind, "methodId": name, "name": name} for name in ids]


def select(current):
    choices = [{"value": "a", "name": "A"}]
    option = {"type": "select", "configId": "c", "name": "C", "options": choices}
    return [{**option, "currentValue": current}]


def diff(*paths, **fields):
    changes = [{"operation": "modify", "path": path} for path in paths]
    return tool(content=[{"type": "diff", "changes": changes, **fields}])


def listing(*ids):
    infos = [{"sessionId": name, "cwd": "/"} for name in ids]
    return [ask(C, 9, "session/list"), answer(A, 9, sessions=infos)]


def child(parent="s"):
    return update("subagent_update", parent, sessionId="kid")


def commands(name):
    command = {"type": "command", "name": name, "description": ""}
    return update("available_commands_update", availableCommands=[command])


FORMS = {"elicitation": {"form": {}}}
IMAGE = {"type": "image", "data": "", "mimeType": "image/png"}
CALL = [{"type": "tool_call", "toolCallId": "t"}]
CANCEL = call(C, "session/cancel", sessionId="s")
WITHDRAW = call(A, "$/cancel_request", requestId=0)
MARKER = update("replay_complete")
RESUMED = [state("idle"), answer(A, 3)]
CLOSE = about(5, "session/close")
DELETED = [opened(agent={"delete": {}}), about(5, "session/delete"), answer(A, 5)]
V1_TURN = [opened(1, client={"terminal": True}), prompt()]
V1_END = answer(A, 2, stopReason="end_turn")
TERMINAL = [ask(A, 0, "terminal/create", sessionId="s", command="ls"), answer(C, 0, terminalId="x")]
PING = ask(C, 7, "_x/ping")

# fmt: off
CASES = {
    monitor.JSON_RPC: [hello(), never((A, b"starting up"))],
    monitor.NO_BATCHES: [hello(), never((A, [call(A, "_x/note")[1]]))],
    monitor.BATCH_REFUSED: [
        hello(), (C, [PING[1]]), Either(refuse(A, None, -32600), answer(A, 7)), OVERDUE
    ],
    monitor.GOOD_ID: [hello(), vary(lambda name: ask(A, name, "_x/ping"), "a", 1.5)],
    monitor.FREE_ID: [hello(), PING, only(answer(A, 7)), PING],
    monitor.BAD_ID_REFUSED: [
        hello(), ask(C, None, "_x/ping"), Either(refuse(A, None, -32600), answer(A, None)), OVERDUE
    ],
    monitor.SOLICITED: [hello(), PING, answer(A, 7), never(answer(A, 7))],
    monitor.ANSWERED: [hello(), PING, only(answer(A, 7)), OVERDUE],
    monitor.NOISE_REFUSED: [hello(), (C, b"\xc3\x28"), only(refuse(A, None, -32700)), OVERDUE],
    monitor.CUSTOM_METHODS: [hello(), vary(lambda name: call(A, name), "_x/note", "x/note")],
    shapes.VALID: [opened(), vary(chunk, "m", 5)],
    shapes.ABSOLUTE: [
        V1_TURN, vary(lambda path: tool("tool_call", locations=[{"path": path}]), "/a", "a")
    ],
    shapes.CUSTOM_VALUES: [opened(), vary(update, "_weather", "weather")],
    shapes.OWN_FIELDS: [opened(), Either(tool(_meta={"color": 1}), tool(color=1))],
    refusals.MALFORMED: [opened(), about(2, "session/prompt"), refused(2, -32602)],
    refusals.BAD_KEY: [opened(), prompt(idempotencyKey=""), refused(2, -32602)],
    refusals.NOT_ACTIVE: [hello(), prompt(), refused(2, -32002, sessionId="s")],
    refusals.NAMES_SESSION: [
        hello(), prompt(), Either(refuse(A, 2, -32002, sessionId="s"), refuse(A, 2, -32002))
    ],
    refusals.PRIVATE_CODES: [hello(), PING, vary(lambda code: refuse(A, 7, code), 400, -32050)],
    negotiation.FIRST: [never([PING, refuse(A, 7, -32600)]), hello()],
    negotiation.BAD_VERSION: [ask(C, 7, "initialize", info=INFO), refused(7, -32602), hello()],
    negotiation.NOT_HIGHER: [Either(hello()[0], hello(1)[0]), hello()[1]],
    negotiation.IN_SHAPE: [
        hello()[0], vary(lambda n: answer(A, 0, protocolVersion=n, agentCapabilities={}), 1, 2)
    ],
    negotiation.EARLY: [PING, refused(7, -32600), hello()],
    negotiation.SILENT: [hello()[0], never(call(A, "_x/note")), hello()[1]],
    negotiation.LATE_REPEAT: [opened(), hello()[0], Either(refuse(A, 0, -32600), hello()[1])],
    negotiation.LOGIN_IDS: [vary(lambda name: hello(authMethods=login("a", name)), "b", "a")],
    negotiation.BAD_LOGIN: [
        hello(authMethods=login("a")), ask(C, 7, "auth/login", methodId="b"), refused(7, -32602)
    ],
    negotiation.TERMINAL_LOGIN: [
        vary(
            lambda auth: hello(client={"auth": auth}, authMethods=login("a", kind="terminal")),
            {"terminal": {}}, {},
        )
    ],
    offers.ADVERTISED: [
        vary(lambda flag: opened(1, client={"fs": {"readTextFile": flag}}), True, False),
        ask(A, 0, "fs/read_text_file", sessionId="s", path="/a"),
    ],
    offers.SERVED: [hello(), listing()[0], Either(listing()[1], refuse(A, 9, -32601))],
    offers.NOT_SERVED: [hello(), ask(C, 7, offers.NO_SUCH_METHOD), refused(7, -32601)],
    offers.BAD_BLOCK: [opened(), prompt(prompt=[IMAGE]), refused(2, -32602)],
    offers.RELATIVE_CWD: [hello(), new(cwd="a"), refused(1, -32602)],
    offers.RELATIVE_ROOT: [
        hello(agent={"additionalDirectories": {}}), new(additionalDirectories=["a"]),
        refused(1, -32602),
    ],
    offers.BAD_SERVER: [
        hello(), new(mcpServers=[{"type": "sse", "name": "a"}]), refused(1, -32602)
    ],
    offers.RELATIVE_FILTER: [hello(), ask(C, 9, "session/list", cwd="a"), refused(9, -32602)],
    sessions.UNIQUE_ID: [opened(), new(2), vary(lambda s: answer(A, 2, sessionId=s), "t", "s")],
    sessions.RESPONSE_FIRST: [hello(), new(), never(commands("a")), answer(A, 1, sessionId="s")],
    sessions.KNOWN: [opened(), only(child()), state("running", "kid")],
    sessions.ONE_PARENT: [opened(), child(), vary(child, "s", "kid")],
    sessions.HANDS_OFF: [
        opened(), child(),
        update("terminal_update", "kid", terminalId="x", capabilities={"cancel": {}}),
        Either(about(2, "terminal/cancel", "kid", terminalId="x"), prompt(2, "kid")),
    ],
    sessions.CHILD_REFUSED: [opened(), child(), prompt(2, "kid"), refused(2, -32602)],
    sessions.CHILD_UNLISTED: [opened(), child(), vary(listing, "s", "kid")],
    sessions.IDLE_BEFORE_CLOSE: [working(), CLOSE, only(idle("cancelled")), answer(A, 5)],
    sessions.SILENT: [opened(), CLOSE, chunk(), answer(A, 5), never(chunk())],
    sessions.CLOSES_AGAIN: [hello(), CLOSE, Either(answer(A, 5), refuse(A, 5, -32002))],
    sessions.UNLISTED: [DELETED, vary(listing, "t", "s")],
    sessions.GONE: [DELETED, resume(), refused(3, -32002, sessionId="s")],
    sessions.TITLED: [
        opened(agent={"title": {}}), about(2, "session/set_title", title=" "),
        vary(lambda title: answer(A, 2, title=title), "Untitled", ""),
    ],
    replay.UNASKED: [hello(), resume(None), never(echo()), RESUMED],
    replay.BAD_CURSOR: [hello(), resume("middle"), refused(3, -32602)],
    replay.STATE_LAST: [hello(), resume(), MARKER, only(state("idle")), answer(A, 3)],
    replay.ONE_MARKER: [hello(), resume(), MARKER, never(MARKER), RESUMED],
    replay.NO_OLD_STATES: [hello(), resume(), never(state("running")), MARKER, RESUMED],
    replay.NO_OLD_NOTICES: [
        hello(), resume(), never(update("notice", severity="info", title="Hi")), MARKER, RESUMED
    ],
    replay.UPSERT_FIRST: [
        hello(), resume(), only(update("agent_message", messageId="m", content=[])), chunk()
    ],
    replay.CHILD_MARKER: [
        hello(), resume(), child(), MARKER, only(update("replay_complete", "kid")), RESUMED
    ],
    prompts.PROMPTLY: [
        opened(), prompt(), at(1, echo()), vary(lambda time: at(time, inserted()[1]), 1.1, 9)
    ],
    prompts.ECHOED: [
        opened(), prompt(), inserted()[1], state("running"), vary(echo, "u", "other"), idle()
    ],
    prompts.DISTINCT: [working(), prompt(3), vary(lambda name: inserted(3, name), "v", "u")],
    prompts.NOT_BUSY: [working(), prompt(3), Either(inserted(3, "v"), refuse(A, 3, -32603))],
    prompts.IN_ORDER: [
        working(), prompt(3), prompt(4), only(inserted(3, "v")), inserted(4, "w"),
        never(inserted(3, "v")),
    ],
    prompts.SAME_ID: [
        opened(), prompt(idempotencyKey="k"), inserted(), prompt(3, idempotencyKey="k"),
        vary(lambda name: answer(A, 3, messageId=name), "u", "v"),
    ],
    prompts.STARTS: [opened(), prompt(), inserted(), only(state("running")), chunk(), idle()],
    prompts.WITHDRAWN: [
        working(), prompt(3), CANCEL, idle("cancelled"),
        Either(refuse(A, 3, -32800), inserted(3, "v")),
    ],
    prompts.OWN_IDS: [V1_TURN, chunk("m", "agent_thought_chunk"), vary(chunk, "n", "m")],
    cancellation.ENDS_CANCELLED: [
        working(), at(1, CANCEL), vary(lambda reason: at(5, idle(reason)), "cancelled", "end_turn")
    ],
    cancellation.KEEPS_WORKING: [
        V1_TURN, prompt(3), Either(V1_END, answer(A, 2, stopReason="cancelled"))
    ],
    work.STOP_REASON: [working(), Either(idle(), state("idle"))],
    work.ERROR_OBJECT: [
        working(), Either(idle("error", error={"code": 1, "message": "No"}), idle("error"))
    ],
    work.ALWAYS_LISTED: [
        opened(), state("running", background=[]), Either(idle(background=[]), idle())
    ],
    tools.TITLED: [working(), vary(lambda title: tool(title=title), "Look", None)],
    tools.FORWARD: [
        opened(), vary(lambda s: tool(status=s), "paused", "failed"), tool(status="in_progress")
    ],
    tools.FINALIZED: [working(), tool(), only(tool(status="failed")), idle(background=[])],
    tools.FRESH_ID: [
        V1_TURN, tool("tool_call"), vary(lambda name: tool("tool_call", toolCallId=name), "u", "t")
    ],
    tools.CALLED_FIRST: [V1_TURN, only(tool("tool_call")), tool()],
    tools.OUTPUT_FIRST: [
        opened(), never(update("terminal_update", terminalId="x", exitStatus={})),
        update("terminal_output_chunk", terminalId="x", data="aGk="),
    ],
    tools.ONE_CHANGE: [opened(), vary(lambda path: diff("/a", path), "/b", "/a")],
    tools.GIT_PATCH: [
        opened(),
        vary(
            lambda pair: diff("/a", patch={"format": "git_patch", "text": f"diff --git {pair}\n"}),
            "/a /a", "a/a b/a",
        ),
    ],
    tools.ANNOUNCED: [opened(), only(tool()), state("idle", background=CALL)],
    tools.ENDED: [
        opened(), tool(), state("idle", background=CALL), only(tool(status="completed")),
        state("idle", background=[]),
    ],
    tools.OFFERED: [
        opened(), Either(tool(capabilities={"cancel": {}}), tool()),
        about(2, "tool_call/cancel", toolCallId="t"),
    ],
    tools.REFUSED: [opened(), about(2, "terminal/cancel", terminalId="x"), refused(2, -32602)],
    tools.CREATED: [
        V1_TURN, only(TERMINAL),
        tool("tool_call", content=[{"type": "terminal", "terminalId": "x"}])
    ],
    tools.RELEASED: [
        V1_TURN, TERMINAL, V1_END,
        only(ask(A, 1, "terminal/release", sessionId="s", terminalId="x"))
    ],
    questions.DISTINCT_OPTIONS: [working(), vary(lambda name: permission("y", name), "n", "y")],
    questions.OFFERED_OPTION: [
        working(), permission(),
        vary(lambda o: answer(C, 0, outcome={"outcome": "selected", "optionId": o}), "y", "z"),
    ],
    questions.PERMISSION_WITHDRAWN: [
        working(), permission(), CANCEL, idle("cancelled"), only(WITHDRAW), state("running")
    ],
    questions.CANCELLED_OUTCOME: [
        working(), permission(), WITHDRAW,
        Either(answer(C, 0, outcome={"outcome": "cancelled"}), refuse(C, 0, -32800)),
    ],
    questions.OFFERED_MODE: [Either(working(client=FORMS), working()), elicit(sessionId="s")],
    questions.ONE_SCOPE: [hello(client=FORMS), PING, vary(lambda n: elicit(requestId=n), 7, 8)],
    questions.ELICITATION_WITHDRAWN: [
        working(client=FORMS), elicit(sessionId="s"), CANCEL, only(WITHDRAW), idle("cancelled"),
        state("running"),
    ],
    questions.CLOSE_WITHDRAWS: [
        working(), permission(), CLOSE, only(WITHDRAW), idle("cancelled"), answer(A, 5)
    ],
    settings.SOUND_OPTIONS: [vary(lambda value: opened(configOptions=select(value)), "a", "b")],
    settings.BAD_SETTING: [
        opened(configOptions=select("a")),
        about(2, "session/set_config_option", configId="c", type="id", value="b"),
        refused(2, -32602),
    ],
    settings.COMMAND_NAMES: [opened(), vary(commands, "plan", "/plan")],
}
# fmt: on


def story(check, way):
    return [getattr(step, way) if isinstance(step, Either) else step for step in CASES[check]]
