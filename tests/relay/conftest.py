import json
import sys
from pathlib import Path

import pytest

from tests.support.command import ANTIPHON, DEMO_AGENT


class Setting:
    """Commands for agents of one version, and for a bridge whose store outlives it."""

    def __init__(self, folder, version):
        self.folder = folder
        self.version = version
        self.store = folder / "bridge.db"

    def plain(self, *traits):
        program = Path(__file__).with_name("plain_agent.py")
        return [sys.executable, str(program), str(self.version), str(self.folder), *traits]

    def bridge(self, *traits):
        return self.bridge_to(self.plain(*traits))

    def bridge_to(self, agent=DEMO_AGENT):
        flag = "--v2" if self.version == 2 else "--no-v2"
        return [*ANTIPHON, "bridge", flag, "--store", str(self.store), "--", *agent]

    def heard(self, *methods):
        """Return the params of what the plain agent was sent, by all of its clients."""
        messages = map(json.loads, (self.folder / "heard").read_text().splitlines())
        return [message["params"] for message in messages if message.get("method") in methods]


@pytest.fixture(params=[2, 1], ids=["agent-v2", "agent-v1"])
def behind(request, tmp_path):
    """With `connect`, this gives all four pairings."""
    return Setting(tmp_path, request.param)
