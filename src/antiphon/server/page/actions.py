"""What the page's script sends. Most are a control's `data-` attributes, just as they stand."""

from __future__ import annotations

from typing import TypeAlias

from msgspec import Struct


class Hello(Struct):
    """The first message."""

    token: str | None = None
    session: str | None = None


class _Action(Struct, tag_field="do", tag=str.lower, rename="camel"):
    pass


class Shown(_Action):
    """The last frame is on the screen."""


class Follow(_Action):
    """The reader has reached the transcript's end, or left it."""

    following: bool


class More(_Action):
    part_id: str


class Open(_Action):
    session: str | None


class List(_Action):
    turn: str = ""  # "older", "newer", or neither to refresh the page in view


class New(_Action):
    values: dict[str, list[str]]


class Prompt(_Action):
    """Sent again after each reconnect, until a frame names its key as settled."""

    session: str
    text: str
    key: str


class Stop(_Action):
    """Stop the foreground work, or else the item at `index` of that session's timeline."""

    session: str
    index: str | None = None


class Configure(_Action):
    session: str
    option: str
    value: str | bool


class Answer(_Action):
    ask: str
    choice: str
    values: dict[str, list[str]] = {}


class Login(_Action):
    method: str


class Dismiss(_Action):
    notice: str


Request: TypeAlias = Open | List | New | Prompt | Stop | Configure | Answer | Login | Dismiss
Action: TypeAlias = Shown | Follow | More | Request
