"""`antiphon check` and `antiphon tap`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from antiphon.cli.exits import FAILURE, SUCCESS, complete, fail, reported
from antiphon.cli.options import AgentCommand, comma_separated, need_one_agent


def _text(explanation: str) -> Any:
    return typer.Option(metavar="TEXT", help=explanation)


def check(
    ctx: typer.Context,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A recording, in place of COMMAND.", dir_okay=False),
    ] = None,
    command: AgentCommand = None,
    output: Annotated[Literal["text", "json", "junit"], typer.Option("--format")] = "text",
    junit: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write JUnit XML to this file.", dir_okay=False),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a broken SHOULD too.")] = False,
    prompt: Annotated[str | None, _text("A prompt that the agent answers at once.")] = None,
    slow_prompt: Annotated[str | None, _text("One that keeps it busy for some seconds.")] = None,
    tool_prompt: Annotated[
        list[str] | None, _text("One that makes it use a tool. May be repeated.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="SCENARIO,...", help="Play only these scenarios.")
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Keep a recording of each scenario here.", file_okay=False
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest wait for an answer or a turn.")
    ] = 60,
    v2: Annotated[
        bool | None, typer.Option("--v2/--no-v2", help="Offer ACP v2. Default: ANTIPHON_V2, or on.")
    ] = None,
) -> None:
    """Check a live agent, or a recording, against ACP's rules.

    For example: antiphon check -- python my_agent.py

    The agent gets about twenty short prompts, in sessions in a scratch folder, and is refused every
    permission. The exit status is 1 if a MUST was broken or a scenario could not be played.
    """
    if bool(file) == bool(command):
        ctx.fail("Name one thing to check: a recording, --agent, or a command after --.")
    if file and not file.exists():
        ctx.fail(f"There is no recording at {file}. An agent's command goes after --.")
    if junit and not junit.parent.is_dir():  # now, since a check may take minutes
        ctx.fail(f"There is no folder {junit.parent} for --junit.")
    if not timeout > 0:
        ctx.fail("--timeout must be more than 0.")
    texts = {"prompt": prompt, "slow_prompt": slow_prompt, "tool_prompts": tool_prompt}
    prompts: dict[str, Any] = {name: text for name, text in texts.items() if text}

    from antiphon.check.run import check_agent, check_recording
    from antiphon.check.stage import Settings
    from antiphon.console.check import print_report, progress_bar
    from antiphon.settings import v2_flag

    with reported():
        with progress_bar() as progress:
            if file:
                report = check_recording(file, progress)
            else:
                offer_v2, chosen = v2_flag(v2, default=True), comma_separated(only)
                settings = Settings(offer_v2, timeout=timeout, record=record, **prompts)
                work = check_agent(command or [], settings, only=chosen, progress=progress)
                report = complete(work)
        print_report(report, output, junit, strict=strict)
    sys.exit(SUCCESS if report.is_clean(strict=strict) else FAILURE)


def tap(
    ctx: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the recording.")],
    command: AgentCommand = None,
) -> None:
    """Record an agent's stdio, and pass it through untouched.

    Give this to a client as the agent's command: antiphon tap --out run.jsonl -- gemini --acp

    It ends as the agent does. Read the recording with `check` or `sessions show`.
    """
    need_one_agent(ctx, command)
    assert command

    from antiphon.check import tap

    try:
        status = tap.tap(command, out)
    except OSError as error:
        fail(f"{error.strerror}: {error.filename}")
    if status < 0:  # die of the same signal, so that the client sees what it would have seen
        if sys.platform != "win32" and -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
