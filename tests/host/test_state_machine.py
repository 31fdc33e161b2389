"""Random sequences of prompt, steer, cancel, permission, close and resume, against a model."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import antiphon
from antiphon.protocol import v2


class Sessions(RuleBasedStateMachine):
    """Each turn says its prompt, then takes orders to steer, ask permission or finish."""

    in_a_file = False

    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.folder = tempfile.TemporaryDirectory()
        store = Path(self.folder.name, "sessions.db") if self.in_a_file else ":memory:"
        self.agent = antiphon.Agent("machine", store=store)
        self.agent.on_prompt(self.handle)
        self.orders, self.decisions = asyncio.Queue(), asyncio.Queue()
        self.changed = asyncio.Event()
        self.stack = AsyncExitStack()
        # The model.
        self.transcript, self.held, self.in_turn, self.keys = [], [], [], {}
        self.asking = False
        self.sent = 0
        self.run(self.open(None))

    async def handle(self, turn):
        await turn.say(f"re {turn.text}")
        while (order := await self.orders.get()) != "finish":
            if order == "steer":
                await turn.say(f"re {(await turn.take_prompt(wait=True)).text}")
            else:
                await turn.require("Go on?")

    async def open(self, session_id):
        client = antiphon.connect(
            self.agent,
            on_permission=self.decide,
            on_update=lambda session, update: self.changed.set(),
        )
        self.client = await self.stack.enter_async_context(client)
        self.session = await (
            self.client.resume_session(session_id) if session_id else client.new_session("/")
        )

    async def decide(self, permission):
        return await self.decisions.get()

    def run(self, step):
        return self.runner.run(asyncio.wait_for(step, 20))

    def insert(self):
        prompt = self.held.pop(0)
        text = prompt.request.prompt[0].text
        self.in_turn.append(prompt)
        self.keys[text] = prompt
        self.transcript += [text, f"re {text}"]

    def end_turn(self, reason):
        async def results():
            return [await prompt for prompt in self.in_turn]

        assert {result.stop_reason for result in self.run(results())} <= {reason}
        self.in_turn, self.asking = [], False
        if self.held:
            self.insert()

    def drop_held(self):
        self.in_turn, self.held = self.in_turn + self.held, []
        self.end_turn("cancelled")

    @rule()
    def prompt(self):
        async def send():
            self.sent += 1
            self.held.append(self.session.prompt(f"p{self.sent}", key=f"p{self.sent}"))

        self.run(send())
        if not self.in_turn:
            self.insert()

    @precondition(lambda self: self.keys)
    @rule(data=st.data())
    def retry(self, data):
        key = data.draw(st.sampled_from(sorted(self.keys)))
        request = v2.PromptRequest(self.session.id, [v2.TextContent(key)], key)
        response = self.run(self.client.request(v2.SESSION_PROMPT, request))
        assert response.message_id == self.keys[key].message_id

    @precondition(lambda self: self.in_turn and self.held and not self.asking)
    @rule()
    def steer(self):
        self.orders.put_nowait("steer")
        self.insert()

    @precondition(lambda self: self.in_turn and not self.asking)
    @rule()
    def finish(self):
        self.orders.put_nowait("finish")
        self.end_turn("end_turn")

    @precondition(lambda self: self.in_turn and not self.asking)
    @rule()
    def ask(self):
        self.orders.put_nowait("ask")
        self.asking = True

    @precondition(lambda self: self.asking)
    @rule(allowed=st.booleans())
    def answer(self, allowed):
        self.decisions.put_nowait(allowed)
        self.asking = False
        if not allowed:
            self.end_turn("end_turn")

    @rule()
    def cancel(self):
        async def send():
            await self.session.cancel()

        self.run(send())
        self.drop_held()

    @rule(restart=st.booleans())
    def close_and_resume(self, restart):
        self.run(self.session.close())
        self.drop_held()
        before = self.session.state
        if restart:
            self.run(self.stack.aclose())
            self.run(self.open(self.session.id))
        else:
            self.session = self.run(self.client.resume_session(self.session.id))
        assert self.session.state.timeline == before.timeline

    @invariant()
    def the_client_comes_to_agree_with_the_model(self):
        state = "requires_action" if self.asking else "running" if self.in_turn else "idle"

        def seen():
            folded = self.session.state
            return folded.status.state, [message.text for message in folded.messages]

        async def agree():
            while seen() != (state, self.transcript):
                self.changed.clear()
                await self.changed.wait()
            await self.client.request(v2.SESSION_LIST, v2.ListSessionsRequest())

        self.run(agree())
        assert seen() == (state, self.transcript)
        assert not any(prompt.message_id for prompt in self.held)

    def teardown(self):
        with self.runner, self.folder:
            self.run(self.stack.aclose())


class StoredSessions(Sessions):
    in_a_file = True


@pytest.mark.parametrize("machine", [Sessions, StoredSessions], ids=["memory", "sqlite"])
def test_sessions_follow_the_model(machine):
    run_state_machine_as_test(machine, settings=settings(max_examples=40, stateful_step_count=25))
