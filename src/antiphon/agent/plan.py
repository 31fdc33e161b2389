"""A plan whose steps are ticked off one by one, and sent whole each time (PLAN-1)."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import structs

from antiphon.agent.scope import Scope
from antiphon.protocol import v2
from antiphon.protocol.codec import checked


class Plan:
    """A plan that is on show. Each change sends it whole."""

    def __init__(self, scope: Scope, plan_id: str) -> None:
        self.id = plan_id
        self._scope = scope
        self._entries: list[v2.PlanEntry] = []

    async def set(self, steps: str | Iterable[str | v2.PlanEntry]) -> None:
        """Replace the plan with a list of steps, or with one Markdown text."""
        if isinstance(steps, str):
            await self._send(v2.PlanMarkdown(self.id, steps))
        else:
            entries = [
                v2.PlanEntry(s, "medium", "pending") if isinstance(s, str) else s for s in steps
            ]
            await self._send(v2.PlanItems(self.id, entries))

    async def mark(self, step: int, status: v2.PlanEntryStatus) -> None:
        """Set the status of a step, counted from 0."""
        entries = self._entries.copy()
        entries[step] = structs.replace(entries[step], status=status)
        await self.set(entries)

    async def remove(self) -> None:
        """Take the plan off the client's screen."""
        await self._scope.send(v2.PlanRemoved(self.id))

    async def _send(self, plan: v2.AnyPlan) -> None:
        update = checked(v2.PlanUpdate(plan))
        self._entries = update.plan.entries if isinstance(update.plan, v2.PlanItems) else []
        await self._scope.send(update)
