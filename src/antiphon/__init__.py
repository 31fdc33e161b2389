"""The Agent Client Protocol (ACP) v2 for Python, with v1 beside it."""

from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name is imported on first use: an agent should not pay for the client, nor either for none.
_EXPORTS = {
    "agent.app": ["Agent"],
    "agent.context": ["Context"],
    "agent.jobs": ["Job"],
    "agent.session": ["AgentSession"],
    "agent.tool": ["Tool"],
    "agent.turn": ["Turn"],
    "client.connect": ["connect"],
    "client.connection": ["Connection"],
    "client.permissions": ["Permission", "allow", "allow_all", "refuse"],
    "client.prompt": ["Prompt", "PromptResult"],
    "client.questions": ["Question"],
    "client.session": ["Session"],
    "console.policy": ["ask"],
    "protocol.errors": [
        "AntiphonError",
        "CancelIgnored",
        "ConnectionClosed",
        "InvalidValue",
        "NotSupported",
        "Refused",
        "RequestError",
        "StoreError",
    ],
    "protocol.limits": ["Limits"],
    "protocol.model": ["Custom", "Method"],
    "session.catch_up": ["catch_up"],
    "session.state": ["SessionState"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from antiphon.agent.app import Agent as Agent
    from antiphon.agent.context import Context as Context
    from antiphon.agent.jobs import Job as Job
    from antiphon.agent.session import AgentSession as AgentSession
    from antiphon.agent.tool import Tool as Tool
    from antiphon.agent.turn import Turn as Turn
    from antiphon.client.connect import connect as connect
    from antiphon.client.connection import Connection as Connection
    from antiphon.client.permissions import Permission as Permission
    from antiphon.client.permissions import allow as allow
    from antiphon.client.permissions import allow_all as allow_all
    from antiphon.client.permissions import refuse as refuse
    from antiphon.client.prompt import Prompt as Prompt
    from antiphon.client.prompt import PromptResult as PromptResult
    from antiphon.client.questions import Question as Question
    from antiphon.client.session import Session as Session
    from antiphon.console.policy import ask as ask
    from antiphon.protocol.errors import AntiphonError as AntiphonError
    from antiphon.protocol.errors import CancelIgnored as CancelIgnored
    from antiphon.protocol.errors import ConnectionClosed as ConnectionClosed
    from antiphon.protocol.errors import InvalidValue as InvalidValue
    from antiphon.protocol.errors import NotSupported as NotSupported
    from antiphon.protocol.errors import Refused as Refused
    from antiphon.protocol.errors import RequestError as RequestError
    from antiphon.protocol.errors import StoreError as StoreError
    from antiphon.protocol.limits import Limits as Limits
    from antiphon.protocol.model import Custom as Custom
    from antiphon.protocol.model import Method as Method
    from antiphon.session.catch_up import catch_up as catch_up
    from antiphon.session.state import SessionState as SessionState
else:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'antiphon' has no attribute {name!r}")
        import gc

        # An import makes many objects and no garbage, so collecting meanwhile only delays start-up.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            module = __import__(f"antiphon.{_MODULE_OF[name]}", fromlist=[name])
        finally:
            if not gc.get_freeze_count():  # age them at once, or the next collection walks them all
                gc.freeze()
                gc.unfreeze()
            if was_collecting:
                gc.enable()
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
