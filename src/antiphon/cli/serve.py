"""`antiphon serve`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from antiphon.cli.exits import execute
from antiphon.cli.options import V2, AgentCommand, need_one_agent

if TYPE_CHECKING:
    import asyncio

    from antiphon.host.host import Host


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
    """Serve an agent to many clients: at /acp over WebSocket and HTTP, and as a web page.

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

    async def run() -> None:
        import asyncio
        from contextlib import redirect_stdout

        from antiphon.server import Server, create_app, page
        from antiphon.transport.network.address import is_loopback
        from antiphon.transport.network.base import until_first

        _allow_many_sockets()
        stdout = sys.stdout
        with redirect_stdout(sys.stderr):  # what an agent prints must not come ahead of the URL
            application = create_app(
                _host(command, app, store, v2),
                token=token,
                watch_token=watch_token,
                root=root,
                allow_stdio_mcp=allow_stdio_mcp,
                hosts=[host, *(allow_host or ())],
                origins=allow_origin or (),
            )
            async with Server(application, host, port, certificate=tls_cert, key=tls_key) as server:
                signalled = _signals()
                url = page.address(server.url, application.access.token, conceal=bool(token))
                print(url, file=stdout, flush=True)
                if not tls_cert and not is_loopback(host):
                    print("antiphon: without TLS, the network can read the token")
                await signalled.get()
                if application.access.host.busy:
                    print(f"antiphon: turns get {grace:g} s to end. Ctrl-C stops them at once.")
                turns = application.access.host.finish_turns()
                await until_first(turns, signalled.get(), asyncio.sleep(grace))

    execute(run())


def _allow_many_sockets() -> None:
    """The usual limit of 1,024 or 256 open files would be met long before ours on connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 8192:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < 8192 else 8192, hard))


def _signals() -> "asyncio.Queue[int]":
    """Return a queue of the signals that ask for a stop, which from now on do nothing else."""
    import asyncio
    import signal

    received: asyncio.Queue[int] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    for number in signal.SIGINT, signal.SIGTERM:
        if sys.platform == "win32":
            signal.signal(number, lambda n, _: loop.call_soon_threadsafe(received.put_nowait, n))
        else:
            loop.add_signal_handler(number, received.put_nowait, number)
    # Dying with the terminal would orphan the tools. Under nohup, the signal stays ignored.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        loop.add_signal_handler(signal.SIGHUP, received.put_nowait, signal.SIGHUP)
    return received


def _host(command: list[str] | None, app: str | None, store: str | None, v2: bool | None) -> "Host":
    if command:
        from antiphon.relay import relay_host
        from antiphon.transport.process import launchable

        launchable(command, os.environ)  # or only the first client would hear of a wrong name
        return relay_host(command, store=store, shared=True, offer_v2=v2)
    from pkgutil import resolve_name

    from antiphon.agent.app import Agent
    from antiphon.protocol.errors import InvalidValue

    sys.path.insert(0, os.getcwd())
    try:
        agent = resolve_name(str(app))
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidValue(str(error), "--app") from error
    if not isinstance(agent, Agent):
        raise InvalidValue(f"expected MODULE:NAME of an antiphon.Agent, got {app!r}", "--app")
    served = agent.host(store)
    os.environ.pop("ANTIPHON_STORE", None)  # a tool has no business in it
    return served
