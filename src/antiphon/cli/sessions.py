"""`antiphon sessions`."""

import os
import re
from typing import TYPE_CHECKING, Annotated, Final, Literal, TypeAlias

import typer

from antiphon.cli.exits import complete, execute, reported

if TYPE_CHECKING:
    from antiphon.console.history import History

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="List, read, copy and delete stored sessions.\n\n"
    "These are the sessions of agents built on Antiphon. Other agents keep their own.",
)

SessionId: TypeAlias = Annotated[
    str, typer.Argument(metavar="ID|FILE", help="The session's id, or a recording from `tap`.")
]
StoreOption: TypeAlias = Annotated[
    str | None,
    typer.Option(
        metavar="PATH|URL",
        envvar="ANTIPHON_STORE",
        help="The store. Default: every agent's file in your state folder.",
    ),
]
_SECONDS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _read(name: str, store: str | None) -> "list[History]":
    """Return the stored session with that id, or each session of the recording at that path."""
    from antiphon.console.history import read_recorded, read_stored

    is_file = os.path.exists(name) and not os.path.isdir(name)  # or a pipe
    return read_recorded(name) if is_file else [complete(read_stored(store, name))]


def _seconds(age: str) -> float:
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw])", age)):
        raise typer.BadParameter("expected a number and one of s, m, h, d, w, such as 30d")
    return float(match[1]) * _SECONDS[match[2]]


@app.command("list")
def list_sessions(
    cwd: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Only the sessions of this folder.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show at most this many.")] = 50,
    output: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
    store: StoreOption = None,
) -> None:
    """List sessions, the latest first."""
    from antiphon.console import sessions

    execute(sessions.print_list(store, cwd, limit, as_json=output == "json"))


@app.command()
def show(session_id: SessionId, store: StoreOption = None) -> None:
    """Draw a session's transcript."""
    from antiphon.console import history

    with reported():
        history.show(_read(session_id, store))


@app.command()
def export(
    session_id: SessionId,
    output: Annotated[
        Literal["json", "jsonl", "html"],
        typer.Option("--format", help="Its state, the updates that rebuild it, or a web page."),
    ] = "json",
    store: StoreOption = None,
) -> None:
    """Print a session as JSON or HTML."""
    from antiphon.console import history

    with reported():
        history.export(_read(session_id, store), output)


@app.command()
def delete(
    session_ids: Annotated[list[str], typer.Argument(metavar="ID...")], store: StoreOption = None
) -> None:
    """Delete sessions for good."""
    from antiphon.console import sessions

    execute(sessions.delete(store, session_ids))


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A store's path or URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="Another, created if need be.")],
) -> None:
    """Copy the sessions that one store has and another lacks.

    A session that is open in an agent is skipped. Run this again to finish.
    """
    if not (source and target):  # as from an unset shell variable; it would mean the default store
        raise typer.BadParameter("FROM and TO must each name a store")

    from antiphon.console import sessions

    execute(sessions.copy(source, target))


@app.command()
def prune(
    older_than: Annotated[
        float, typer.Option(parser=_seconds, metavar="AGE", help="Such as 12h, 30d or 8w.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which would go.")] = False,
    store: StoreOption = None,
) -> None:
    """Delete the sessions last used longer ago than AGE.

    A session that is open in an agent stays.
    """
    from antiphon.console import sessions

    execute(sessions.prune(store, older_than, dry_run=dry_run))
