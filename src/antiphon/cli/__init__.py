"""The `antiphon` command: arguments and exit codes, nothing else.

Each command has a module here, listed in `app.py`. It imports its implementation only when it
runs, so that help stays quick.
"""

import sys


def main() -> None:
    if sys.argv[1:] == ["demo-agent"]:  # a client is waiting, and Typer takes as long as an agent
        from antiphon.demo.agent import agent

        agent.run()
    else:
        from antiphon.cli.app import dispatch

        dispatch()
