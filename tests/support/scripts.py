"""A shorthand for scripted conversations. A step is `(sender, message)`, or a list of steps."""

from antiphon.check import Monitor

C, A = "client", "agent"
INFO = {"name": "peer", "version": "1"}
OVERDUE = object()
"""A step: everything that is owed has had ample time."""


def call(sender, method, **params):
    return sender, {"jsonrpc": "2.0", "method": method, "params": params}


def ask(sender, request_id, method, **params):
    return sender, {**call(sender, method, **params)[1], "id": request_id}


def answer(sender, request_id, **result):
    return sender, {"jsonrpc": "2.0", "id": request_id, "result": result}


def refuse(sender, request_id, code, **data):
    error = {"code": code, "message": "No", "data": data}
    return sender, {"jsonrpc": "2.0", "id": request_id, "error": error}


def at(time, step):
    return *step, time


def hello(version=2, agent=None, client=None, **result):
    if version == 1:
        return [
            ask(C, 0, "initialize", protocolVersion=1, clientCapabilities=client or {}),
            answer(A, 0, protocolVersion=1, agentCapabilities=agent or {}, **result),
        ]
    offers = {"session": agent or {}}
    return [
        ask(C, 0, "initialize", protocolVersion=2, info=INFO, capabilities=client or {}),
        answer(A, 0, protocolVersion=2, info=INFO, capabilities=offers, **result),
    ]


def new(request_id=1, **params):
    return ask(C, request_id, "session/new", **{"cwd": "/", "mcpServers": [], **params})


def opened(version=2, agent=None, client=None, **result):
    """A connection on which the session `s` has just been made."""
    return [hello(version, agent, client), new(), answer(A, 1, sessionId="s", **result)]


def about(request_id, method, session="s", **params):
    return ask(C, request_id, method, sessionId=session, **params)


def text(words="hi"):
    return {"type": "text", "text": words}


def prompt(request_id=2, session="s", **params):
    return about(request_id, "session/prompt", session, **{"prompt": [text()], **params})


def update(kind, session="s", /, **fields):
    return call(A, "session/update", sessionId=session, update={"sessionUpdate": kind, **fields})


def state(name, session="s", **fields):
    return update("state_update", session, state=name, **fields)


def idle(reason="end_turn", **fields):
    return state("idle", stopReason=reason, **fields)


def echo(message_id="u"):
    return update("user_message", messageId=message_id, content=[text()])


def chunk(message_id="m", kind="agent_message_chunk", words="hi"):
    return update(kind, messageId=message_id, content=text(words))


def tool(kind="tool_call_update", **fields):
    return update(kind, **{"toolCallId": "t", "title": "Look", **fields})


def inserted(request_id=2, message_id="u"):
    return [echo(message_id), answer(A, request_id, messageId=message_id)]


def working(**offers):
    """A v2 connection on which the session `s` is at work on a prompt."""
    return [opened(**offers), prompt(), inserted(), state("running")]


def flattened(steps):
    for step in steps:
        yield from flattened(step) if isinstance(step, list) else [step]


def judged(*steps):
    """Return the monitor's report on a whole conversation."""
    monitor = Monitor()
    for step in flattened(steps):
        if step is OVERDUE:
            monitor.overdue()
        else:
            monitor.see(step[0], step[1], time=step[2] if len(step) > 2 else None)
    return monitor.finish()
