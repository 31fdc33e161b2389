"""The demo agent's commands that touch files or run programs. Each asks permission first."""

from __future__ import annotations

import errno
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from antiphon import Agent, RequestError, Tool, Turn
from antiphon.demo.arguments import word_and_rest, words
from antiphon.protocol import v2
from antiphon.session import diff


def declare(agent: Agent) -> None:
    agent.command("run", "Run a program, as a terminal", "COMMAND")(run)
    agent.command("background", "Leave a program running after the turn", "COMMAND")(background)
    agent.command("write", "Write a file, ending it with a newline", "PATH TEXT")(write)
    agent.command("move", "Move a file or folder", "FROM TO")(move)
    agent.command("delete", "Delete a file, a link or an empty folder", "PATH")(delete)


async def run(turn: Turn) -> None:
    command = words(turn.text, "COMMAND")
    async with _tool(turn, f"Run {os.path.basename(command[0])}", "execute") as tool:
        await tool.require("Run this command?", command=command)
        await tool.run(command)


async def background(turn: Turn) -> None:
    command = words(turn.text, "COMMAND")
    async with _tool(turn, f"Start {os.path.basename(command[0])}", "execute") as tool:
        await tool.require("Start this command?", "It goes on after the turn.", command=command)
        await tool.start(command)


async def write(turn: Turn) -> None:
    name, text = word_and_rest(turn.text, "PATH TEXT")
    async with _tool(turn, f"Write {name}", "edit") as tool:
        path = turn.session.resolve(name)  # raises for a path that leaves the session's folders
        await tool.require(f"Write {name}?", remember="edits")
        await tool.write(path, text.removesuffix("\n") + "\n")


async def move(turn: Turn) -> None:
    old_name, name = words(turn.text, "FROM TO", 2)
    async with _tool(turn, f"Move {old_name} to {name}", "move") as tool:
        old_path, path = map(turn.session.resolve, (old_name, name))
        await tool.require(f"Move {old_name} to {name}?")
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "File exists", name)
        old_path.rename(path)
        kind: v2.DiffFileType | None = "directory" if path.is_dir() else None
        await tool.show(diff.move_diff(old_path, path, file_type=kind))


async def delete(turn: Turn) -> None:
    [name] = words(turn.text, "PATH", 1)
    async with _tool(turn, f"Delete {name}", "delete") as tool:
        path = turn.session.resolve(name)
        if path.samefile(turn.session.cwd):
            raise PermissionError(errno.EACCES, "This is the session's own folder", name)
        await tool.require(f"Delete {name}?", "This cannot be undone.")
        if path.is_symlink():
            change = diff.link_diff(path, path.readlink(), None)
            path.unlink()
        elif path.is_dir():
            change = diff.directory_diff(path, "delete")
            path.rmdir()
        else:
            change = diff.text_diff(path, path.read_bytes(), None)
            path.unlink()
        await tool.show(change)


@asynccontextmanager
async def _tool(turn: Turn, title: str, kind: v2.ToolKind) -> AsyncIterator[Tool]:
    """Antiphon keeps an exception's message from the client. These hold no secret, so pass them."""
    try:
        async with turn.tool(title, kind=kind) as tool:
            yield tool
    except OSError as error:
        raise RequestError.invalid_params(f"{error.strerror}: {error.filename}") from error
