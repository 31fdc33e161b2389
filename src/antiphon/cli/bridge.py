"""`antiphon bridge`."""

import sys
from typing import Annotated

import typer

from antiphon.cli.exits import execute, fail
from antiphon.cli.options import V2, AgentCommand, Url, need_one_agent


def bridge(
    ctx: typer.Context,
    command: AgentCommand = None,
    url: Url = None,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|URL",
            help="Where to keep sessions. Default: ANTIPHON_STORE, or a file for this COMMAND.",
        ),
    ] = None,
    v2: V2 = None,
) -> None:
    """Offer any agent on stdio in v2 and v1, and store sessions.

    This is a command for an editor to start. For example: antiphon bridge -- gemini --acp
    """
    need_one_agent(ctx, command, url=url)
    if url:
        if store:
            ctx.fail("--store does not go with --url, since the server keeps the sessions.")
        execute(_pass_through(url, v2))
    assert command
    if sys.stdin.isatty():
        _lend_terminal(command)
    execute(_serve(command, store, v2))


async def _serve(command: list[str], store: str | None, v2: bool | None) -> None:
    from antiphon.host.stdio import serve_stdio
    from antiphon.relay import relay_host

    await serve_stdio(relay_host(command, store=store, offer_v2=v2))


async def _pass_through(url: str, v2: bool | None) -> None:
    from antiphon.client.targets import Remote
    from antiphon.protocol.limits import Limits
    from antiphon.relay.passage import pass_through
    from antiphon.settings import v2_flag
    from antiphon.transport.pipes import PipeTransport, claim_stdio

    target, offer_v2 = Remote(url, None, Limits()), v2_flag(v2, default=True)
    await pass_through(PipeTransport(*claim_stdio()), target, offer_v2=offer_v2)


def _lend_terminal(command: list[str]) -> None:
    """For a terminal login, an editor runs our command line with more arguments (AUTH-3)."""
    import subprocess

    from antiphon.relay import agent_environment
    from antiphon.transport.process import launchable

    print("antiphon: stdin is a terminal, so the agent runs without the bridge", file=sys.stderr)
    env = agent_environment()
    try:
        sys.exit(subprocess.call(launchable(command, env), env=env))
    except OSError as error:
        fail(error)
