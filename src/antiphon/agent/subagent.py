"""A turn in a child session."""

from __future__ import annotations

from antiphon.agent.foreground import Foreground
from antiphon.agent.jobs import Job
from antiphon.agent.lane import RUNNING, Lane
from antiphon.agent.scope import Activity, Scope
from antiphon.agent.turn import Handler, Turn, UserPrompt
from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.session.ids import new_id


def start_subagent(
    scope: Scope,
    title: str,
    handler: Handler,
    instructions: list[v2.ContentBlock],
    background: bool,
) -> Job[str]:
    parent, worker, child_id = scope.lane, scope.lane.worker, new_id()
    stoppable = v2.SubagentSessionCapabilities(cancel=v2.Supported())
    # SUB-2. With its state, so that it is ended on resume even if a crash follows at once.
    scope.emit(checked(v2.SubagentUpdate(child_id, title, capabilities=stoppable, state=RUNNING)))
    scope.open_stream = None
    lane = Lane(worker, child_id, parent)
    lane.detached = background or not isinstance(scope, Activity) or scope.concluding
    prompt = UserPrompt(new_id(), instructions)
    if instructions:  # SUB-8
        lane.emit(v2.SessionMessage(prompt.message_id, parent.id, child_id, content=instructions))
    lane.report(RUNNING)

    async def end(status: v2.StateUpdate) -> None:
        del worker.stoppers[child_id]
        lane.report(status)
        await worker.hosted.published()

    work = Foreground(lane, end)
    worker.stoppers[child_id] = work.cancel
    if isinstance(scope, Activity) and not lane.detached:
        scope.children.append(work)
    turn = Turn(work, prompt)
    work.launch(work.run(prompt, handler, turn))
    tied = lane.detached and not background  # no turn would stop it
    return Job(child_id, work, lambda: "\n\n".join(m.text for m in lane.state.messages), tied=tied)
