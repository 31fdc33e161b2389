"""The commands about agents that Antiphon knows or plays itself."""

from antiphon.cli.exits import reported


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
