"""The commands about agents that Antiphon knows or plays itself."""

from pathlib import Path
from typing import Annotated

import typer

from antiphon.cli.exits import execute, reported


def agents() -> None:
    """List the short names that --agent takes."""
    import shlex
    import shutil

    from antiphon.console.names import config_path, named_agents

    with reported():
        named = named_agents()
    width = max(map(len, named))
    for name, agent in sorted(named.items()):
        missing = "" if shutil.which(agent.program) else "  (not installed)"
        print(f"{name:{width}}  {shlex.join(agent.command)}{missing}")
    print(f"\nAdd your own to {config_path()}")


def scripted_agent(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A TOML or JSON file.")],
    store: Annotated[
        str, typer.Option(metavar="PATH|URL", help="Keep sessions here, for tests that resume.")
    ] = ":memory:",
    v2: Annotated[
        bool | None, typer.Option("--v2/--no-v2", help="Serve ACP v2. Default: ANTIPHON_V2, or on.")
    ] = None,
) -> None:
    """Be an agent that plays a script, to test a client.

    It speaks ACP v2 or v1 on stdin and stdout, and keeps every rule.
    """
    from antiphon.testing.scripted import ScriptedAgent

    with reported():
        agent = ScriptedAgent(script, store=store, v2=v2)
    execute(agent.serve())


def recorded_agent(
    recording: Annotated[Path, typer.Argument(metavar="FILE", help="A recording from `tap`.")],
    pace: Annotated[bool, typer.Option("--pace", help="Keep the recorded timing.")] = False,
) -> None:
    """Be the agent of a recording, to test a client.

    It says on stdout what that agent said, faults and all, as the client's requests call for it.
    """

    async def serve() -> None:
        from antiphon.testing.recorded import RecordedAgent
        from antiphon.transport.pipes import PipeTransport, claim_stdio

        await RecordedAgent(recording, pace=pace).serve(PipeTransport(*claim_stdio()))

    execute(serve())
