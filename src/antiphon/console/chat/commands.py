"""The chat's own slash commands. An agent's command wins its name, and `//name` is always ours."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import datetime
from typing import TYPE_CHECKING, Final

from antiphon.console.chat import settings
from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue, NotSupported
from antiphon.render import blocks

if TYPE_CHECKING:
    from antiphon.console.chat.conversation import Chat

MAX_LISTED: Final = 20

_KEYS: Final = """\
@file attaches a file, and Tab completes. Alt-Enter starts a new line.
Enter sends, also while the agent works. Ctrl-C cancels, and Ctrl-D leaves."""


async def show_help(chat: Chat, _: str) -> None:
    """List the commands and keys"""
    listed = next_words(chat, [])
    chat.tell("\n".join(f"{name:12} {description}" for name, description in listed.items()), "")
    chat.tell(_KEYS)


async def configure(chat: Chat, argument: str) -> None:
    """Change a setting of the session, such as its model"""
    options = settings.options_of(chat.session.state)
    config_id, _, value = argument.partition(" ")
    if not options:
        raise NotSupported("This agent has no settings.")
    if not config_id:
        labels = {key: f"{each.name}: {settings.current(each)}" for key, each in options.items()}
        if not (config_id := await chat.pick("Settings", labels)):
            return
    if config_id not in options:
        raise InvalidValue(f"There is no setting {config_id!r}, only {', '.join(options)}.")
    option = options[config_id]
    if value := value.strip() or await chat.pick(option.name, settings.values_of(option)):
        await chat.session.set_config(config_id, settings.parsed(option, value))
        option = settings.options_of(chat.session.state).get(config_id, option)  # CFG-3
        chat.tell(f"{option.name}: {settings.current(option)}")


async def new_session(chat: Chat, _: str) -> None:
    """Start a new session"""
    await chat.open(None)


async def resume(chat: Chat, session_id: str) -> None:
    """Go on with an earlier session"""
    if session_id := session_id or await pick_session(chat, "stay"):
        await chat.open(session_id)


async def pick_session(chat: Chat, otherwise: str) -> str:
    labels: dict[str, str] = {}
    async with aclosing(chat.agent.list_sessions(chat.listed_folder)) as sessions:
        async for info in sessions:
            if info.session_id != chat.session_id:
                labels[info.session_id] = _label(info)
            if len(labels) == MAX_LISTED:
                break
    if not labels:
        chat.tell("There are no other sessions.")
    return await chat.pick("Sessions", labels, otherwise) if labels else ""


def _label(info: v2.SessionInfo) -> str:
    try:
        when = f"{datetime.fromisoformat(info.updated_at or '').astimezone():%Y-%m-%d %H:%M}  "
    except (ValueError, OverflowError):
        when = ""
    return when + (info.title or info.session_id)[:200]


async def log_in(chat: Chat, method_id: str) -> None:
    """Log in to the agent"""
    await chat.log_in(method_id)


async def log_out(chat: Chat, _: str) -> None:
    """Log out"""
    await chat.agent.logout()
    chat.tell("Logged out.")


async def stop(chat: Chat, _: str) -> None:
    """Stop work that runs in the background"""
    session = chat.session
    jobs = {str(at): job for at, job in enumerate(session.state.status.background or ())}
    if not jobs:
        raise NotSupported("Nothing runs in the background.")
    labels = {key: blocks.name_of(job, session.state) for key, job in jobs.items()}
    match jobs.get(await chat.pick("In the background", labels)):
        case v2.BackgroundTerminal(terminal_id):
            await session.cancel_terminal(terminal_id)
        case v2.BackgroundToolCall(call_id):
            await session.cancel_tool_call(call_id)
        case v2.BackgroundSubagent(child_id) if child_id in session.children:
            session.children[child_id].cancel()
        case None:
            pass
        case _:
            raise NotSupported("That cannot be stopped from here.")


async def leave(chat: Chat, _: str) -> None:
    """Leave"""
    chat.leaving = True


COMMANDS: Final[dict[str, Callable[[Chat, str], Awaitable[None]]]] = {
    "config": configure,
    "help": show_help,
    "login": log_in,
    "logout": log_out,
    "new": new_session,
    "quit": leave,
    "resume": resume,
    "stop": stop,
}


def find(chat: Chat, word: str) -> Callable[[Chat, str], Awaitable[None]] | None:
    """Return the command of ours that a prompt's first word names, if it does."""
    if not word.startswith("/") or word in _of_agent(chat):
        return None
    return COMMANDS.get(word[1:].removeprefix("/"))


def next_words(chat: Chat, before: list[str]) -> dict[str, str]:
    if not before:
        theirs = _of_agent(chat)
        return theirs | {
            f"//{name}" if f"/{name}" in theirs else f"/{name}": command.__doc__ or ""
            for name, command in COMMANDS.items()
        }
    command, options = find(chat, before[0]), settings.options_of(chat.state)
    if command is configure and len(before) == 1:
        return {key: f"{each.name}: {settings.current(each)}" for key, each in options.items()}
    if command is configure and len(before) == 2 and before[1] in options:
        return settings.values_of(options[before[1]])
    return {}


def _of_agent(chat: Chat) -> dict[str, str]:
    def described(command: v2.Command) -> str:
        hint = command.input.hint if isinstance(command.input, v2.TextCommandInput) else ""
        return f"{command.description} ({hint})" if hint else command.description

    known = (each for each in chat.state.commands if isinstance(each, v2.Command))  # CMD-2
    return {f"/{command.name}": described(command) for command in known}
