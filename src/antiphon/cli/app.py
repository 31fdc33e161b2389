"""The list of commands."""

from typing import Annotated

import typer

from antiphon import __version__
from antiphon.cli import bridge, check, demo, run, serve, sessions
from antiphon.cli.options import TakesAgent

# Help is drawn without Rich, which takes longer to load than all the rest.
app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command(cls=TakesAgent)(run.run)
app.command(cls=TakesAgent)(bridge.bridge)
app.command(cls=TakesAgent)(serve.serve)
app.add_typer(sessions.app, name="sessions")
app.command(cls=TakesAgent)(check.check)
app.command(cls=TakesAgent)(check.tap)
app.command()(demo.demo)
app.command()(demo.demo_agent)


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
