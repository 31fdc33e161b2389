"""What an author declared on an `Agent`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from antiphon.agent.lifespan import Hook
from antiphon.protocol import v2
from antiphon.protocol.opt_in import advertising
from antiphon.rpc.extensions import Extensions

if TYPE_CHECKING:
    from antiphon.agent.turn import Handler


class DeclaredCommand(NamedTuple):
    advertised: v2.Command
    handler: Handler


class Declarations:
    handler: Handler

    def __init__(self, info: v2.Implementation, capabilities: v2.SessionCapabilities) -> None:
        self.info = info
        self.capabilities = capabilities
        self.unstable: list[str] = []  # the capabilities to advertise; empty unless opted in
        self.commands: dict[str, DeclaredCommand] = {}
        self.options: list[v2.SelectOption | v2.BooleanOption] = []
        self.auth_methods: list[v2.AgentLogin | v2.TerminalLogin] = []
        self.logins: dict[str, Hook] = {}
        self.auth_status: Hook | None = None
        self.extensions = Extensions()
        self.on_start: list[Hook] = []
        self.on_stop: list[Hook] = []
        self.on_open: list[Hook] = []
        self.on_close: list[Hook] = []
        self.on_config: list[Hook] = []
        self.on_logout: list[Hook] = []

    def advertise(self, *capabilities: str) -> None:
        advertising(v2.AgentCapabilities(), capabilities)  # to refuse a typo now
        self.unstable += capabilities

    @property
    def command_list(self) -> list[v2.AvailableCommand]:
        return [command.advertised for command in self.commands.values()]
