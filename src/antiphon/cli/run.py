"""`antiphon run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from antiphon.cli.exits import execute
from antiphon.cli.options import V2, AgentCommand


def run(
    ctx: typer.Context,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask the agent.")],
    command: AgentCommand = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A served agent, in place of COMMAND."),
    ] = None,
    output: Annotated[
        Literal["text", "json", "jsonl"],
        typer.Option("--format", help="A transcript, one object at the end, or each update."),
    ] = "text",
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND,...|all",
            help="Allow these kinds of tool, such as read,edit,execute. "
            "The rest are asked about on a terminal, and refused without one.",
        ),
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="ID", help="Go on with an earlier session.")
    ] = None,
    login: Annotated[
        str | None,
        typer.Option(metavar="METHOD", help="First log in by one of the agent's methods."),
    ] = None,
    cwd: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="The session's folder. Default: this one, or the resumed one's."
        ),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Cancel the turn after this long.")
    ] = None,
    v2: V2 = None,
) -> None:
    """Send one prompt to an agent and show what it does.

    \b
    For example:
      antiphon run "Fix the failing test" --allow edit -- gemini --acp

    Ctrl-C cancels the turn. The exit status is 0 if the turn ended normally, 1 for any other end,
    2 for a mistake in the arguments and 130 for an interrupt.
    """
    target = url or command
    if not target or (url and command):
        ctx.fail("Name one agent: its command after --, or --url.")
    if timeout is not None and not timeout > 0:
        ctx.fail("--timeout must be more than 0.")
    if cwd and not url and not cwd.is_dir():
        ctx.fail(f"--cwd: {cwd} is not a folder.")
    kinds = [kind.strip() for listed in allow or () for kind in listed.split(",")]

    from antiphon.console.run import Run

    execute(Run(target, prompt, output, kinds, resume, login, cwd, timeout, v2).perform())
