"""Arguments that several commands share."""

from contextlib import suppress
from typing import Annotated, Any, Final, TypeAlias

import typer
from typer.core import TyperCommand

from antiphon.cli.exits import reported

_COMMAND: Final = "-- COMMAND..."

AgentCommand: TypeAlias = Annotated[
    list[str] | None,
    typer.Argument(metavar=_COMMAND, help="The agent's program and its arguments."),
]
Url: TypeAlias = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="A served agent, in place of COMMAND.")
]
V2: TypeAlias = Annotated[
    bool | None,
    typer.Option("--v2/--no-v2", help="Offer ACP v2, which is in preview. Default: ANTIPHON_V2."),
]


def need_one_agent(ctx: typer.Context, command: list[str] | None, **options: object) -> None:
    """Fail unless just one agent was named, by its command or by one of these `options`."""
    if sum(map(bool, [command, *options.values()])) != 1:
        flags = " or ".join(f"--{name}" for name in ["agent", *options])
        ctx.fail(f"Name one agent: with {flags}, or by its command after --.")
    if (url := options.get("url")) and "://" not in str(url):
        ctx.fail("--url must start with ws://, wss://, http:// or https://.")


def comma_separated(values: list[str] | None) -> list[str]:
    return [each.strip() for listed in values or () for each in listed.split(",")]


def _names(incomplete: str) -> list[str]:
    from antiphon.console.names import WELL_KNOWN, named_agents

    names = WELL_KNOWN
    with suppress(ValueError):  # a mistake in the file is reported when a command runs
        names = named_agents()
    return sorted(name for name in names if name.startswith(incomplete))


_shared = typer.Typer(add_completion=False, rich_markup_mode=None)


@_shared.command()
def _by_name(
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="An agent by its short name, such as gemini. See `antiphon agents`.",
            autocompletion=_names,
        ),
    ] = None,
) -> None: ...


def _bare(piece: str) -> str:
    return piece[1:-1] if piece.startswith(("{", "[[")) else piece


class TakesAgent(TyperCommand):
    """Fills the parameter `command` from `--agent` and from what follows `--`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params[:0] = typer.main.get_command(_shared).params

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [_COMMAND if _COMMAND in piece else _bare(piece) for piece in pieces]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        name = ctx.params.pop("agent", None)
        if ctx.resilient_parsing or (name is None and "--" not in args):
            return rest
        if stray := ctx.params["command"]:
            where = " before --" if "--" in args else ""
            ctx.fail(f"Unexpected {stray[0]!r}{where}. Quote an argument that has spaces.")
        ctx.params["command"] = args[split + 1 :]
        if name is not None:
            from antiphon.console.names import prepare

            with reported():
                ctx.params["command"][:0] = prepare(name)
        return rest
