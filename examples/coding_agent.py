"""A coding agent for any editor and any model: it reads, searches, edits and runs commands.

pip install '.[pydantic-ai]' 'pydantic-ai-slim[openai]'
antiphon chat -- python examples/coding_agent.py openai:gpt-5.2
"""

import asyncio
import os
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any, NoReturn

from pydantic_ai import Agent, RunContext, ToolFailed, UsageLimits, UserError
from pydantic_ai.capabilities import Hooks
from pydantic_ai.models import infer_model

from antiphon import RequestError, Turn
from antiphon.integrations.pydantic_ai import as_agent, current_tool, current_turn
from antiphon.protocol import v2
from antiphon.session.diff import text_diff

MAX_OUTPUT = 30_000  # characters of one result, to spare the model's context
SKIPPED = {"node_modules", "__pycache__", "venv", "target"}
SHELL = ["powershell", "-NoProfile", "-Command"] if os.name == "nt" else ["sh", "-c"]

hooks = Hooks[None]()
coder = Agent(name="coder", deps_type=type(None), capabilities=[hooks], retries=3)


@coder.instructions
def instructions() -> str:
    session = current_turn().session
    folders = ", ".join(map(str, [session.cwd, *session.additional_directories]))
    return (
        f"You are a careful programmer, at work in {folders}. Read a file before you change it, "
        "make the smallest change that does the job, and check it by running the project's tests. "
        "Follow AGENTS.md if there is one. Answer briefly, in Markdown."
    )


@hooks.on.tool_execute_error
async def tell_the_model(context: RunContext[None], *, error: Exception, **_: Any) -> NoReturn:
    """A missing file or a bad pattern is for the model to put right."""
    if isinstance(error, OSError | ValueError | re.error | RequestError):
        raise ToolFailed(str(error)) from error
    raise error


@coder.tool_plain(metadata={"acp_kind": "read"})
async def read_file(path: str, first_line: int = 1) -> str:
    """Read a text file."""
    tool = current_tool()
    file = tool.session.resolve(path)
    await tool.update(locations=[v2.ToolCallLocation(str(file))])
    lines = (await tool.session.read_text(file)).splitlines(keepends=True)
    text = "".join(lines[max(first_line - 1, 0) :])
    if len(text) <= MAX_OUTPUT:
        return text
    next_line = first_line + max(text.count("\n", 0, MAX_OUTPUT), 1)
    return f"{text[:MAX_OUTPUT]}\n[Cut short. Go on with first_line={next_line}]"


@coder.tool_plain(metadata={"acp_kind": "search"})
def search(pattern: str = "", path: str = ".", glob: str = "*") -> str:
    """Find lines by a regular expression, in files named like `glob`. Without one, list files."""
    session, wanted = current_tool().session, re.compile(pattern)

    def matches() -> Iterator[str]:
        for file in files_under(session.resolve(path)):
            name = file.relative_to(session.cwd) if file.is_relative_to(session.cwd) else file
            if not named_like(name, glob or "*"):
                continue
            if not pattern:
                yield str(name)
                continue
            try:
                lines = file.read_text("utf-8").splitlines()
            except (OSError, UnicodeError):
                continue
            found = ((number, line) for number, line in enumerate(lines, 1) if wanted.search(line))
            yield from (f"{name}:{number}: {line[:200]}" for number, line in found)

    first = list(islice(matches(), 201))
    return "\n".join(first[:200] + ["[There are more.]"] * (len(first) > 200)) or "Nothing found."


def named_like(file: Path, glob: str) -> bool:
    deep = "*/" + glob.removeprefix("./").replace("**/", "*")  # `Path.match` reads `**` as `*`
    return fnmatch(file.name, Path(glob).name) and fnmatch(f"/{file}", deep)


def files_under(root: Path) -> Iterator[Path]:
    """Leave out what is hidden or huge, and links, which could lead out of the project."""
    if root.is_file():
        yield root
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(n for n in subfolders if n not in SKIPPED and not n.startswith("."))
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if not file.is_symlink() and file.is_file() and file.stat().st_size < 2_000_000:
                yield file


@coder.tool_plain(metadata={"acp_kind": "edit"}, sequential=True)
async def edit_file(path: str, old_string: str, new_string: str) -> str:
    """Replace the one occurrence of `old_string`. To create a file, leave `old_string` empty."""
    tool = current_tool()
    file = tool.session.resolve(path)
    old = await text_of(file)
    if old and "\r\n" in old:  # models write \n
        old_string, new_string = (re.sub(r"\r?\n", "\r\n", s) for s in (old_string, new_string))
    if (count := (old or "").count(old_string)) != 1:
        raise ToolFailed(f"old_string must occur once in {path}, but occurs {count} times.")
    new = (old or "").replace(old_string, new_string)
    location = v2.ToolCallLocation(str(file))
    await tool.update(locations=[location], content=[text_diff(file, old, new)])
    await tool.require(f"Edit {path}?", remember="edits")
    if await text_of(file) != old:
        raise ToolFailed(f"{path} changed while the user was asked. Read it again.")
    await tool.session.write_text(file, new)
    return "Done."


async def text_of(file: Path) -> str | None:
    try:
        return await current_tool().session.read_text(file)
    except FileNotFoundError:
        return None


@coder.tool_plain(metadata={"acp_kind": "execute"}, sequential=True)
async def bash(command: str, seconds: float = 600) -> str:
    """Run a command with the system's shell, in the project's folder, for at most `seconds`."""
    tool = current_tool()
    await tool.require(f"Run {shorten(command, 80)}?", command=command)
    try:
        result = await asyncio.wait_for(tool.run([*SHELL, command]), seconds)
    except TimeoutError:
        raise ToolFailed(f"The command was stopped after {seconds:g} s.") from None
    return f"{result.output[-MAX_OUTPUT:]}\n[Exit status {result.returncode}]"


agent = as_agent(coder, title="Coder", usage_limits=UsageLimits(request_limit=200))


@agent.command("clear", "Have the model forget the conversation")
async def clear(turn: Turn) -> None:
    turn.session.data.clear()
    await turn.say("The model starts afresh.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name a model, as in: python coding_agent.py openai:gpt-5.2")
    try:
        coder.model = infer_model(sys.argv[1])
    except (UserError, ImportError) as error:  # no key, or no library for this provider
        sys.exit(str(error))
    agent.run()
