"""A Pydantic AI model that follows a script, and records what it was sent."""

import json

from pydantic_ai.messages import ModelRequest, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel


def call(name, call_id="call", index=1, /, **arguments):
    return {index: DeltaToolCall(name, json.dumps(arguments), tool_call_id=call_id)}


def thought(text):
    return {0: DeltaThinkingPart(content=text)}


class Scripted(FunctionModel):
    """Each response is a list of steps, or just one. After the last, the model says "Done".

    A step is streamed, but an exception is raised and a function is awaited.
    """

    def __init__(self, *responses, **options):
        super().__init__(stream_function=self._respond, model_name="scripted", **options)
        self.responses = list(responses)

    async def _respond(self, messages, info):
        self.sent, self.info = list(messages), info
        calls, results = self.parts(ToolCallPart), self.parts(ToolReturnPart)
        assert sorted(c.tool_call_id for c in calls) == sorted(r.tool_call_id for r in results)
        assert isinstance(messages[-1], ModelRequest)
        steps = self.responses.pop(0) if self.responses else "Done"
        for step in steps if isinstance(steps, list) else [steps]:
            if isinstance(step, Exception):
                raise step
            if callable(step):
                await step()
            else:
                yield step

    def parts(self, kind):
        return [part for message in self.sent for part in message.parts if isinstance(part, kind)]

    @property
    def prompts(self):
        return [part.content for part in self.parts(UserPromptPart)]

    @property
    def results(self):
        return [part.content for part in self.parts(ToolReturnPart)]
