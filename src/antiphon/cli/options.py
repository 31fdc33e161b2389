"""Arguments that several commands share."""

from typing import Annotated, Any, Final, TypeAlias

import typer
from typer.core import TyperCommand

_COMMAND: Final = "-- COMMAND..."

AgentCommand: TypeAlias = Annotated[
    list[str] | None,
    typer.Argument(metavar=_COMMAND, help="The agent's program and its arguments."),
]
V2: TypeAlias = Annotated[
    bool | None,
    typer.Option("--v2/--no-v2", help="Offer ACP v2, which is in preview. Default: ANTIPHON_V2."),
]


class TakesAgent(TyperCommand):
    """Gives what follows `--` to the parameter `command`, and never to an earlier one."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [_COMMAND if _COMMAND in piece else piece.strip("{}") for piece in pieces]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" not in args:
            return super().parse_args(ctx, args)
        split = args.index("--")
        rest = super().parse_args(ctx, args[:split])
        if stray := ctx.params["command"]:
            ctx.fail(f"Unexpected {stray[0]!r} before --. Quote an argument that has spaces.")
        ctx.params["command"] = args[split + 1 :]
        return rest
