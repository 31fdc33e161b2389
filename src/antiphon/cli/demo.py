"""`antiphon demo` and `antiphon demo-agent`."""

from antiphon.cli.exits import execute


def demo() -> None:
    """Play a v2 conversation with the built-in agent.

    It works in a scratch folder, and needs no model or key.
    """
    from antiphon.demo.tour import play

    execute(play())


def demo_agent() -> None:
    """Serve the built-in agent on stdin and stdout.

    It echoes what you say. Send it /help for its commands.
    """
    from antiphon.demo.agent import agent

    agent.run()
