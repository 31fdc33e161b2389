"""Every example, and every Python block of the manual, runs as a program of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import antiphon
from tests.support.conversations import Conversation

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(
        re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8"))
    )
]


def run(program, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, program],
        cwd=folder,
        env=os.environ | {"PATH": path},
        input="",
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("block", BLOCKS)
async def test_a_block_of_the_manual(block, tmp_path, monkeypatch):
    if "unstable=" in block:
        monkeypatch.setattr(Conversation, "v2_schema", "unstable")
    (tmp_path / "block.py").write_text(block, "utf-8")
    ran = run("block.py", tmp_path)
    assert (ran.returncode, ran.stderr) == (0, "")
    if block.endswith("agent.run()\n") and "@agent.on_prompt" in block:
        await hold_a_turn(tmp_path / "block.py", tmp_path)


async def hold_a_turn(program, folder):
    """Log in if need be, agree to everything, and see the turn end well."""
    (folder / "notes.txt").write_text("hello\n")
    async with antiphon.connect(
        [sys.executable, program],
        v2=True,
        on_permission=antiphon.allow("edit"),
        on_question=lambda question: dict.fromkeys(question.required, "1.0") or True,
    ) as agent:
        for method in agent.auth_methods:
            await agent.login(method.method_id)
        result = await (await agent.new_session(folder)).prompt("Hello")
    assert (result.stop_reason, result.error, bool(result.items)) == ("end_turn", None, True)


async def test_the_agent_example(tmp_path):
    await hold_a_turn(ROOT / "examples/agent.py", tmp_path)


def test_the_client_example(tmp_path):
    ran = run(ROOT / "examples/client.py", tmp_path)
    assert ran.stdout.split("\n") == ["What is in this folder?", "Now sum it up (end_turn)", ""]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
