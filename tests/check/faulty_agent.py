"""The demo agent behind a filter that gives it the fault named by the first argument."""

import json
import os
import signal
import subprocess
import sys
import threading

FAULT = sys.argv[1]
agent = subprocess.Popen(
    [sys.executable, "-m", "antiphon", "demo-agent"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
key = None


def inward(line):
    global key
    try:
        message = json.loads(line)
    except ValueError:
        if FAULT == "crashes":
            os._exit(1)
        return line
    params = message.get("params", {}) if isinstance(message, dict) else {}
    key = params.get("idempotencyKey")
    if FAULT == "chokes on the future" and params.get("protocolVersion", 0) > 2:
        params["protocolVersion"] = 2
    elif FAULT == "refuses links" and b"resource_link" in line:
        params["prompt"] = None
    elif FAULT == "ignores filters" and b"session/list" in line:
        params.clear()
    elif FAULT == "forgets keys" and key:
        params["idempotencyKey"] += str(os.getpid())
    elif FAULT == "makes no sessions" and b"session/new" in line:
        params.clear()
    elif FAULT == "ignores cancels" and b"session/cancel" in line:
        return b""
    return json.dumps(message).encode() + b"\n"


def outward(line):
    message = json.loads(line)
    update = message.get("params", {}).get("update", {})
    is_prompt = update.get("sessionUpdate") == "user_message"
    if FAULT == "never ends" and update.get("state") == "idle":
        return b""
    if FAULT == "wants a terminal" and "sessionId" in message.get("result", {}):
        params = {"sessionId": message["result"]["sessionId"], "command": "ls"}
        request = {"jsonrpc": "2.0", "id": "t", "method": "terminal/create", "params": params}
        return line + json.dumps(request).encode() + b"\n"
    if FAULT == "echoes keys" and is_prompt:
        update["_meta"] = {"key": key}
    elif FAULT == "renames prompts" and is_prompt and not key:
        update["messageId"] += "-replayed"
    elif FAULT == "shouts" and "info" in message.get("result", {}):
        message["result"]["info"]["name"] = "\x1b]0;owned\x07[bold]<agent>"
        message["result"]["\x1b[2J"] = True
    return json.dumps(message).encode() + b"\n"


def pump(source, change, sink):
    for line in source:
        sink.write(change(line))
        sink.flush()
    sink.close()


threading.Thread(target=pump, args=(sys.stdin.buffer, inward, agent.stdin), daemon=True).start()
pump(agent.stdout, outward, sys.stdout.buffer)
if FAULT == "lingers":
    signal.pause()
os._exit(0)
