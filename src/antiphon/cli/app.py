"""The list of commands."""

import sys
from typing import Annotated, Any, NoReturn

import typer

from antiphon import __version__
from antiphon.cli import agents, bridge, check, demo, run, serve, sessions
from antiphon.cli.exits import USAGE, fail
from antiphon.cli.options import TakesAgent

# Help is drawn without Rich, which takes longer to load than all the rest.
app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command(cls=TakesAgent)(run.run)
app.command(cls=TakesAgent)(run.chat)
app.command(cls=TakesAgent)(bridge.bridge)
app.command(cls=TakesAgent)(serve.serve)
app.add_typer(sessions.app, name="sessions")
app.command(cls=TakesAgent)(check.check)
app.command(cls=TakesAgent)(check.tap)
app.command()(agents.agents)
app.command()(demo.demo)
app.command()(demo.demo_agent)
app.command()(agents.scripted_agent)
app.command()(agents.recorded_agent)


def dispatch() -> NoReturn:
    """Run the command that the arguments name. A mistake in them gets one line."""
    try:
        sys.exit(app(prog_name="antiphon", windows_expand_args=False, standalone_mode=False))
    except typer.TyperException as error:
        usage: Any = error
        if (message := usage.format_message()).startswith("Usage:"):  # no arguments at all
            print(message, file=sys.stderr)
            sys.exit(USAGE)
        where = usage.ctx.command_path if getattr(usage, "ctx", None) else "antiphon"
        fail(f"{message} (See `{where} --help`.)", USAGE)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"antiphon {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _antiphon(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Work with agents that speak the Agent Client Protocol (ACP), v2 or v1."""
