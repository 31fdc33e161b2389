"""Questions to the user, by form or by URL, within a session or within a request."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from antiphon.protocol import v2
from antiphon.protocol.errors import REQUEST_CANCELLED, Refused, RequestError
from antiphon.session.ids import new_id

T = TypeVar("T")


class Asker(ABC):
    """Each question raises `Refused` if the user declines, `NotSupported` if the client cannot."""

    async def ask(self, message: str, form: type[T]) -> T:
        """Have the user fill in the dataclass or struct `form`. Never ask for secrets this way."""
        from antiphon.agent import forms

        accepted = await self._accepted(v2.FormElicitation(message, forms.schema_of(form)))
        return forms.read_answer(form, accepted.content)

    @asynccontextmanager
    async def visit(self, message: str, url: str) -> AsyncIterator[None]:
        """Get the user's consent to open `url`. Wait in the block for your flow there to finish."""
        request = v2.UrlElicitation(message, new_id(), url)
        await self._accepted(request)
        try:
            yield
        finally:
            done = v2.CompleteElicitationNotification(request.elicitation_id)
            self._notify(v2.ELICITATION_COMPLETE.name, done)

    async def _accepted(
        self, request: v2.FormElicitation | v2.UrlElicitation
    ) -> v2.ElicitationAccepted:
        try:
            response = await self._elicit(request)
        except RequestError as error:
            if error.code != REQUEST_CANCELLED:
                raise
            response = None
        if not isinstance(response, v2.ElicitationAccepted):  # ELI-5
            raise Refused(request.message)
        return response

    @abstractmethod
    async def _elicit(self, request: v2.FormElicitation | v2.UrlElicitation) -> Any:
        """Give `request` its scope (ELI-2), check it and send it."""

    @abstractmethod
    def _notify(self, method: str, params: Any) -> None: ...
