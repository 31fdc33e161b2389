"""`antiphon.ask`, in a program of the user's own."""

import os
import subprocess
import sys

from tests.support.command import Terminal

PROGRAM = """
import asyncio, antiphon

agent = antiphon.Agent("asker")

@agent.on_prompt
async def reply(turn):
    async with turn.tool("Clean") as tool:
        await tool.require(f"May I\\x1b[2J, {turn.text}?", command=["rm", turn.text])
        await turn.say("allowed")

async def main():
    async with antiphon.connect(agent, on_permission=antiphon.ask) as client:
        prompts = [(await client.new_session()).prompt(text) for text in ("one", "two")]
        print([(await prompt).text for prompt in prompts])

asyncio.run(main())
"""


def test_questions_come_one_at_a_time_and_show_the_command():
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **streams) as process:
        os.close(theirs)
        terminal = Terminal(process, ours)
        try:
            for name, reply in ("one", "y\n"), ("two", "\n"):
                terminal.expect(f"$ rm {name}")
                terminal.expect("Your choice")
                terminal.type(reply)
            terminal.expect("['allowed', '']")
        finally:
            process.kill()
            os.close(ours)
    assert b"\x1b[2J" not in terminal.raw


def test_with_no_terminal_it_refuses():
    done = subprocess.run([sys.executable, "-c", PROGRAM], input=b"y\ny\n", capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"['', '']", b"")
