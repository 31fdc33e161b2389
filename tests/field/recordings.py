"""Plays the agent's side of each recording in a folder to our client, and checks the state.

    python -m tests.field.recordings FOLDER

What is expected is worked out from the plain JSON, without any of Antiphon's code.
"""

import asyncio
import sys
from base64 import b64decode
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import antiphon
from antiphon.check.recording import Recording
from antiphon.protocol.codec import to_json
from antiphon.transport.memory import MemoryTransport
from tests.support import schema
from tests.support.wire import Wire, update_in

FINAL = ("completed", "failed", "cancelled")


class Expected:
    """What one session's recorded updates add up to."""

    def __init__(self, title=None):
        self.texts = {"agent_message": {}, "agent_thought": {}}
        self.calls, self.call_of_id = [], {}
        self.output = defaultdict(bytes)
        self.plan, self.title = None, title

    def add(self, update):
        kind = update["sessionUpdate"]
        if (texts := self.texts.get(kind.removesuffix("_chunk"))) is not None:
            key, content = update.get("messageId") or len(texts), update.get("content")
            if kind.endswith("_chunk"):
                texts[key] = texts.get(key, "") + content.get("text", "")
            elif content is not None:
                texts[key] = "".join(block.get("text", "") for block in content)
        elif kind in ("tool_call", "tool_call_update"):
            self.add_call(update, announced=kind == "tool_call")
        elif kind == "terminal_output_chunk":
            self.output[update["terminalId"]] += b64decode(update["data"])
        elif kind == "terminal_update" and update.get("output"):
            self.output[update["terminalId"]] = b64decode(update["output"]["data"])
        elif kind in ("plan", "plan_update"):
            self.plan = [(e["content"], e["status"]) for e in update.get("plan", update)["entries"]]
        elif kind == "session_info_update":
            self.title = update.get("title", self.title)

    def add_call(self, update, announced=False):
        call = self.call_of_id.get(update["toolCallId"])
        if call is None or (announced and call["status"]):
            call = self.call_of_id[update["toolCallId"]] = {"status": None, "title": None}
            self.calls.append(call)
        call["title"] = update.get("title") or call["title"]
        if update.get("status") in FINAL:
            call["status"] = update["status"]
        if output := (update.get("_meta") or {}).get("terminal_output"):
            self.output[output["terminal_id"]] += output["data"].encode()

    def facts(self):
        return {
            **{kind: "".join(texts.values()) for kind, texts in self.texts.items()},
            "calls": [(call["title"], call["status"] or "cancelled") for call in self.calls],
            "output": [output for output in self.output.values() if output],
            "plans": [self.plan] if self.plan is not None else [],
            "title": self.title,
            "busy": False,
        }


def facts_of(state):
    return {
        "agent_message": "".join(message.text for message in state.agent_messages.values()),
        "agent_thought": "".join(message.text for message in state.thoughts.values()),
        "calls": [(call.title, call.status) for call in state.tool_calls.values()],
        "output": [terminal.output for terminal in state.terminals.values() if terminal.output],
        "plans": [[(e.content, e.status) for e in plan.entries] for plan in state.plans.values()],
        "title": state.title,
        "busy": state.busy,
    }


class Playback:
    """Has our client do what the recorded one did, and answers as the recorded agent did."""

    def __init__(self, entries):
        self.entries = entries
        self.problems, self.compared = [], Counter()
        self.sessions, self.expected = {}, {}
        self.prompts = {}  # by recorded id: our prompt, and whether it was cancelled
        self.recorded = {}  # the recorded client's open requests
        self.answered = set()
        self.tasks = []

    @asynccontextmanager
    async def open_transport(self):
        ours, theirs = MemoryTransport.pair()
        self.wire = Wire(ours)
        greeting = asyncio.create_task(self.greet())
        yield theirs
        await greeting

    async def greet(self):
        result = next(e.message["result"] for e in self.entries if "result" in e.message)
        self.wire.reply(request := await self.wire.expect("initialize"), **result)
        self.answered.add(request["id"])

    async def run(self):
        v2 = self.entries[0].message["params"]["protocolVersion"] == 2
        options = {"on_permission": antiphon.allow_all, "on_update": self.validate}
        async with antiphon.connect(self, v2=v2, **options) as self.agent:
            for entry in self.entries[1:]:
                await (self.act if entry.sender == "client" else self.play)(entry.message)
                await settle()
            for session_id in list(self.sessions):
                self.compare(session_id)
        await asyncio.gather(*self.tasks, return_exceptions=True)
        return self.problems

    def validate(self, session, update):
        if schema.AVAILABLE:
            self.problems += schema.problems(2, "SessionUpdate", to_json(update))

    def compare(self, session_id):
        if session := self.sessions.pop(session_id, None):
            found = facts_of(session.state)
            self.compared.update(characters=len(found["agent_message"]), calls=len(found["calls"]))
            for name, expected in self.expected[session_id].facts().items():
                if found[name] != expected:
                    self.problems.append(f"{name}: expected {expected!r}, found {found[name]!r}")

    async def act(self, message):
        method, params = message.get("method"), message.get("params", {})
        session_id = params.get("sessionId")
        session = self.sessions.get(session_id)
        if method and "id" in message:
            self.recorded[message["id"]] = message
        if method == "session/new":
            self.start(self.open(self.agent.new_session(params["cwd"])))
        elif method in ("session/load", "session/resume"):
            self.compare(session_id)
            replay = method == "session/load" or "replayFrom" in params
            resuming = self.agent.resume_session(session_id, params["cwd"], replay=replay)
            self.start(self.open(resuming))
            await settle()
            message["replay"] = replay
            if self.waiting(message) or not replay:
                earlier = self.expected.get(session_id, Expected())
                self.expected[session_id] = Expected(earlier.title)
        elif session and method == "session/prompt" and params.get("prompt"):
            self.prompts[message["id"]] = [session.prompt(params["prompt"][0]["text"]), False]
        elif session and method == "session/cancel":
            for prompt in self.prompts.values():
                prompt[1] = prompt[1] or not prompt[0].done
            session.cancel()
        elif session and method == "session/close":
            self.compare(session_id)
            self.start(session.close())

    async def play(self, message):
        if "method" not in message:
            await self.respond(message)
            return
        update, params = update_in(message), message.get("params", {})
        resumes = [request for request in self.recorded.values() if "replay" in request]
        if update and resumes and not self.waiting(resumes[0]):
            return  # history for a request that our client had no need of
        expected = self.expected.setdefault(params.get("sessionId"), Expected())
        unasked_history = resumes and not resumes[0]["replay"] and "content" in update
        if update and not unasked_history:
            expected.add(update)
        elif call := params.get("toolCall") or params.get("subject", {}).get("toolCall"):
            expected.add_call(call)
        self.wire.send(**message)

    async def respond(self, message):
        request = self.recorded.pop(message["id"], None)
        prompt, cancelled = self.prompts.pop(message["id"], (None, False))
        if request and request["method"] == "session/prompt" and not prompt:
            return
        if ours := request and self.waiting(request):
            self.answered.add(ours["id"])
            self.wire.send(**message | {"id": ours["id"]})
            await settle()
        if prompt and self.agent.protocol_version == 1:
            reason = message.get("result", {}).get("stopReason", "error")
            found = (await prompt).stop_reason if prompt.done else None
            if found != ("cancelled" if cancelled else reason):
                self.problems.append(f"prompt {message['id']}: recorded {reason}, found {found}")

    def waiting(self, request):
        """Return our client's open request that stands for a recorded one."""
        resumes = ("session/load", "session/resume")
        methods = resumes if request["method"] in resumes else (request["method"],)
        ours = (m for m in self.wire.seen if m.get("method") in methods)
        return next((m for m in ours if m["id"] not in self.answered), None)

    async def open(self, opening):
        session = await opening
        self.sessions[session.id] = session
        self.expected.setdefault(session.id, Expected())

    def start(self, work):
        self.tasks.append(asyncio.ensure_future(work))


async def settle():
    """Let the loop run dry. Both ends are in memory, so that takes a few passes and no time."""
    for _ in range(12):
        await asyncio.sleep(0)


async def main(folder):
    paths, failed = sorted(Path(folder).glob("*.jsonl")), 0
    for path in paths:
        playback = Playback(list(Recording(path)))
        problems = await playback.run()
        counts = "{characters} characters, {calls} tool calls".format_map(playback.compared)
        print(f"{'FAIL' if problems else 'ok  '} {path.name}: {counts}")
        for problem in problems:
            print(f"     {problem[:600]}")
        failed += bool(problems)
    print(f"{len(paths) - failed} of {len(paths)} recordings read to the right state")
    return 1 if failed or not paths else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
