"""`antiphon run` and `antiphon chat`."""

import sys
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import typer

from antiphon.cli.exits import execute, reported
from antiphon.cli.options import V2, AgentCommand, Url, comma_separated, need_one_agent

Allow: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KIND,...|all",
        help="Allow these kinds of tool, such as read,edit,execute. "
        "The rest are asked about on a terminal, and refused without one.",
    ),
]
Resume: TypeAlias = Annotated[
    str | None, typer.Option(metavar="ID", help="Go on with an earlier session.")
]
Login: TypeAlias = Annotated[
    str | None, typer.Option(metavar="METHOD", help="First log in by one of the agent's methods.")
]
Cwd: TypeAlias = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", help="The session's folder. Default: this one, or the resumed one's."
    ),
]


def run(
    ctx: typer.Context,
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="What to ask. Default: stdin.")
    ] = None,
    command: AgentCommand = None,
    url: Url = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Read the prompt from here.")
    ] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(
            "--attach",
            "-a",
            metavar="FILE",
            help="Send a file or an image along, or with - the text on stdin. May be repeated.",
            exists=True,
            allow_dash=True,
        ),
    ] = None,
    output: Annotated[
        Literal["text", "json", "jsonl"],
        typer.Option("--format", help="A transcript, one object at the end, or each update."),
    ] = "text",
    allow: Allow = None,
    resume: Resume = None,
    login: Login = None,
    cwd: Cwd = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Cancel the turn after this long.")
    ] = None,
    v2: V2 = None,
) -> None:
    """Send one prompt to an agent and show what it does.

    \b
    For example:
      antiphon run "Fix the failing test" --allow edit --agent gemini
      git diff | antiphon run "Review this" --attach - -- python my_agent.py

    Ctrl-C cancels the turn. The exit status is 0 if the turn ended normally, 1 for any other end,
    2 for a mistake in the arguments and 130 for an interrupt.
    """
    target = _target(ctx, command, url, cwd)
    if timeout is not None and not timeout > 0:
        ctx.fail("--timeout must be more than 0.")
    if prompt is not None and file:
        ctx.fail("Give the prompt as an argument or with --file, not both.")
    if prompt is None and not file and sys.stdin.isatty():
        ctx.fail("Give a prompt: as an argument, with --file or on stdin. Or try `antiphon chat`.")

    from antiphon.console.files import read_text
    from antiphon.console.run import Run

    with reported():
        if prompt is None or prompt == "-":
            prompt = read_text(file or "-").rstrip()
        attached = [f"\n\n{read_text('-')}" if str(p) == "-" else p for p in attach or ()]
    if not prompt.strip():
        ctx.fail("The prompt is empty.")
    content = [prompt, *attached]
    allowed = comma_separated(allow)
    execute(Run(target, content, output, allowed, resume, login, cwd, timeout, v2).perform())


def chat(
    ctx: typer.Context,
    command: AgentCommand = None,
    url: Url = None,
    allow: Allow = None,
    resume: Resume = None,
    pick: Annotated[
        bool, typer.Option("--pick", help="Choose a session from a list. Implied by --url.")
    ] = False,
    login: Login = None,
    cwd: Cwd = None,
    v2: V2 = None,
) -> None:
    """Talk with an agent on this terminal.

    For example: antiphon chat --agent claude

    Type / for commands and @ to attach a file. Ctrl-C cancels the turn, and Ctrl-D leaves.
    """
    target = _target(ctx, command, url, cwd)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        ctx.fail("chat needs a terminal. In a script or a pipe, use `antiphon run`.")

    from antiphon.console.chat.conversation import Chat

    conversation = Chat(target, comma_separated(allow), cwd, v2)
    execute(conversation.perform(resume, login, pick=pick or bool(url)))


def _target(
    ctx: typer.Context, command: list[str] | None, url: str | None, cwd: Path | None
) -> list[str] | str:
    need_one_agent(ctx, command, url=url)
    if cwd and not url and not cwd.is_dir():
        ctx.fail(f"--cwd: {cwd} is not a folder.")
    return url or command or []
