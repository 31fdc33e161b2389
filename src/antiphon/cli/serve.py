"""`antiphon serve`."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon.cli.exits import complete, reported
from antiphon.cli.options import V2, AgentCommand, need_one_agent


def _option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **more)


def serve(
    ctx: typer.Context,
    command: AgentCommand = None,
    app: Annotated[
        str | None, _option("MODULE:NAME", "An antiphon.Agent to serve, in place of COMMAND.")
    ] = None,
    host: Annotated[str, _option("ADDRESS", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _option("NUMBER", "0 picks a free one.", min=0, max=65535)] = 8765,
    root: Annotated[
        Path, _option("FOLDER", "Sessions work only within it.", exists=True, file_okay=False)
    ] = Path(),
    store: Annotated[
        str | None,
        _option(
            "PATH|URL", "Where to keep sessions. Default: ANTIPHON_STORE, or the agent's file."
        ),
    ] = None,
    token: Annotated[
        str | None,
        _option("SECRET", "Other programs can see arguments, so prefer ANTIPHON_TOKEN."),
    ] = None,
    watch_token: Annotated[
        str | None,
        _option("SECRET", "A second token, which may only watch. Default: ANTIPHON_WATCH_TOKEN."),
    ] = None,
    allow_stdio_mcp: Annotated[
        bool, typer.Option("--allow-stdio-mcp", help="Let clients name programs as MCP servers.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, _option("NAME", "A host name that this server goes by.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, _option("URL", "Another site whose scripts may connect.")
    ] = None,
    tls_cert: Annotated[str | None, _option("FILE", "Serve with TLS, by this PEM chain.")] = None,
    tls_key: Annotated[str | None, _option("FILE", "Its key, if that is a file apart.")] = None,
    grace: Annotated[float, _option("SECONDS", "How long turns get to end at a stop.", min=0)] = 10,
    v2: V2 = None,
) -> None:
    """Serve an agent over WebSocket and HTTP, with a web page.

    For example: antiphon serve -- gemini --acp

    The first line of output is the page's URL. It holds the token, or, if you chose one, a pass
    to the page that lasts until the server stops. Keep it secret.
    """
    need_one_agent(ctx, command, app=app)
    if tls_key and not tls_cert:
        ctx.fail("--tls-key needs --tls-cert.")
    # Out of the environment, where the agent and its tools would find them.
    inherited = [os.environ.pop(name, None) for name in ("ANTIPHON_TOKEN", "ANTIPHON_WATCH_TOKEN")]
    token, watch_token = token or inherited[0], watch_token or inherited[1]

    stdout = sys.stdout
    with reported(), redirect_stdout(sys.stderr):  # what an agent prints must not precede the URL
        from antiphon.console.serve import host_of_app, host_of_command, run_server
        from antiphon.server import Server, create_app
        from antiphon.transport.network.address import is_loopback

        application = create_app(
            host_of_command(command, store, v2) if command else host_of_app(str(app), store),
            token=token,
            watch_token=watch_token,
            root=root,
            allow_stdio_mcp=allow_stdio_mcp,
            hosts=[host, *(allow_host or ())],
            origins=allow_origin or (),
        )
        server = Server(application, host, port, certificate=tls_cert, key=tls_key)
        exposed = not tls_cert and not is_loopback(host)
        complete(run_server(server, stdout, grace, conceal=bool(token), exposed=exposed))
