"""An agent with none of Antiphon in it, run as `plain_agent.py VERSION FOLDER [TRAIT...]`.

It adds each message that it gets to FOLDER/heard, and a prompt's first word picks what it does.
Traits: `forgetful` keeps no sessions and counts ids from 1, `locked` needs a login, `curious`
asks before it makes a session, `stuck` hangs on resume, `stubborn` has a child and outlives its
input, `counting` reports tokens, and `halting` can resume but fails halfway through a replay.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path

V2, FOLDER, TRAITS = sys.argv[1] == "2", Path(sys.argv[2]), sys.argv[3:]
KEEPS, META = "forgetful" not in TRAITS, {"example.com/mark": 1}
FILE = FOLDER / "sessions.json"
sessions = json.loads(FILE.read_text()) if KEEPS and FILE.exists() else {}
status = {"mode": "edit", "locked": "locked" in TRAITS}
numbers = count(1)


class Failure(Exception):
    pass


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode())


def write(line):
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.flush()


def receive():
    line = sys.stdin.readline()
    with (FOLDER / "heard").open("a") as heard:
        heard.write(line)
    return json.loads(line) if line else None


def ask(method, **params):
    send(id=f"q{next(numbers)}", method=method, params=params)
    while "method" in (answer := receive()):
        pass
    return answer.get("result", answer.get("error"))


def update(session_id, kind, **fields):
    params = {"sessionId": session_id, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(session_id, text, role="agent", message_id=None):
    message_id = message_id or f"{role}-{os.getpid()}-{len(sessions[session_id]['prompts'])}"
    content = {"type": "text", "text": text}
    update(session_id, f"{role}_message_chunk", messageId=message_id, content=content)


def options():
    values = [{"value": mode, "name": mode} for mode in ("edit", "plan")]
    option = {"name": "Mode", "type": "select", "currentValue": status["mode"], "options": values}
    return {"configOptions": [option | {"configId" if V2 else "id": "mode"}], "_meta": META}


def initialize(params):
    login = {"type": "agent", "methodId": "key"} if V2 else {"id": "key"}
    common = {"authMethods": [login | {"name": "Key"}], "_meta": META}
    if V2:
        session = {"delete": {}, "title": {}, "fork": {}, "mcp": {"stdio": {}}, "_meta": META}
        capabilities = {"session": session, "providers": {}, "_meta": META}
        info = {"name": "plain", "version": "1"}
        return {"protocolVersion": 2, "info": info, "capabilities": capabilities, **common}
    session = {"list": {}, "delete": {}, "fork": {}} if KEEPS else {}
    session |= {"resume": {}} if "halting" in TRAITS else {}
    capabilities = {"loadSession": KEEPS, "sessionCapabilities": session, "_meta": META}
    return {"protocolVersion": 1, "agentCapabilities": capabilities, **common}


def new(params, request_id):
    if status["locked"]:
        raise Failure(-32000, "Log in first")
    if "curious" in TRAITS and not agreed(request_id):
        raise Failure(-32603, "Nobody agreed")
    session_id = os.urandom(4).hex() if KEEPS else str(len(sessions) + 1)
    sessions[session_id] = {"cwd": params["cwd"], "prompts": []}
    return {"sessionId": session_id, **options()}


def resume(params, load=False):
    session_id = params["sessionId"]
    if session_id not in sessions:
        raise Failure(-32002, "No such session")
    if "stuck" in TRAITS:
        (FOLDER / "stuck").touch()
        time.sleep(100)
    if load or params.get("replayFrom"):
        for at, text in enumerate(sessions[session_id]["prompts"]):
            say(session_id, text, "user", f"asked-{at}")
            if "halting" in TRAITS:
                raise Failure(-32603, "Cannot show that")
            say(session_id, "as I recall", "agent", f"recalled-{at}")
        if V2:
            update(session_id, "replay_complete")
    if V2:
        update(session_id, "state_update", state="idle")
    return options()


def listing(params):
    start = int(params.get("cursor", 0))
    infos = [{"sessionId": key, "cwd": session["cwd"]} for key, session in sessions.items()]
    more = {"nextCursor": str(start + 40)} if len(infos) > start + 40 else {}
    return {"sessions": infos[start : start + 40], **more}


def prompt(request):
    session_id, text = request["params"]["sessionId"], request["params"]["prompt"][0]["text"]
    prompts = sessions[session_id]["prompts"]
    prompts.append(text)
    save()
    if V2:
        message_id = f"asked-{len(prompts) - 1}"
        update(
            session_id, "user_message", messageId=message_id, content=request["params"]["prompt"]
        )
        if text != "die early":
            send(id=request["id"], result={"messageId": message_id})
            update(session_id, "state_update", state="running")
    if text == "linger":  # and never end the turn
        return
    work(session_id, *text.split(" ", 1))
    if V2:
        future = {"future": "kept"} if text.startswith("raw") else {}
        update(session_id, "state_update", state="idle", stopReason="end_turn", **future)
    else:
        usage = {"usage": {"totalTokens": 3, "inputTokens": 1, "outputTokens": 2}}
        counted = usage if "counting" in TRAITS else {}
        send(id=request["id"], result={"stopReason": "end_turn", **counted})


def work(session_id, order, rest=""):
    if order == "die":
        if not rest:
            update(
                session_id, "tool_call_update" if V2 else "tool_call", toolCallId="t", title="Go"
            )
        print("out of cheese", file=sys.stderr)
        sys.exit(3)
    elif order == "recall":
        say(session_id, " / ".join(sessions[session_id]["prompts"]))
    elif order == "settings":
        say(session_id, " ".join(name for name in os.environ if name.startswith("ANTIPHON_")))
    elif order == "grumble":
        print("grumble " * int(rest), file=sys.stderr, flush=True)
    elif order == "mode":
        say(session_id, status["mode"])
    elif order == "raw":
        write(bytes.fromhex(rest).replace(b"SESSION", session_id.encode()))
    elif order == "ask":
        method, params = json.loads(rest)
        say(session_id, json.dumps(ask(method, sessionId=session_id, **params)))
    elif order == "flood":
        for sent in range(int(rest)):
            say(session_id, "x" * 100_000)
            (FOLDER / "sent").write_text(str(sent + 1))
    else:
        say(session_id, order)


def agreed(request_id):
    form = {"mode": "form", "requestedSchema": {"type": "object", "properties": {}}}
    answer = ask("elicitation/create", message="Go on?", requestId=request_id, **form)
    return answer == {"action": "accept"}


def save():
    FILE.write_text(json.dumps({key: s for key, s in sessions.items() if s["prompts"]}))


def answer(method, params, request_id):
    if method in ("auth/login", "authenticate"):
        status["locked"] = not agreed(request_id)
    if method == "session/set_config_option":
        status["mode"] = params["value"]
        return options()
    if method == "session/set_title":
        return {"title": params["title"].title()}
    if method == "session/delete":
        sessions.pop(params["sessionId"], None)
        save()
    if method == "_example/echo":
        send(method="_example/echoed", params=params)
        return {"pid": os.getpid(), **params}
    if method == "session/new":
        return new(params, request_id)
    handlers = {"initialize": initialize, "session/list": listing}
    handlers |= {"session/resume": resume, "session/load": partial(resume, load=True)}
    return handlers[method](params) if method in handlers else {}


if "stubborn" in TRAITS:
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
while message := receive():
    if message.get("method") == "session/prompt":
        prompt(message)
    elif "method" in message and "id" in message:
        try:
            send(
                id=message["id"], result=answer(message["method"], message["params"], message["id"])
            )
        except Failure as failure:
            send(id=message["id"], error=dict(zip(("code", "message"), failure.args, strict=True)))
time.sleep(100 if "stubborn" in TRAITS else 0)
