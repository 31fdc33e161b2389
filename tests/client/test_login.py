import asyncio

from antiphon.client.login import log_in_on_terminal
from antiphon.client.targets import Program
from antiphon.protocol import v2
from antiphon.transport.process import environment
from tests.support.agents import gone
from tests.support.serving import eventually


async def test_a_login_that_is_given_up_ends_its_program(tmp_path):
    command = ["sh", "-c", "echo $$ > new && mv new pid && exec sleep 600"]
    program = Program(command, tmp_path, environment())
    login = asyncio.create_task(log_in_on_terminal(program, v2.TerminalLogin("key", "Enter a key")))
    await eventually((tmp_path / "pid").exists)
    login.cancel()

    await gone(int((tmp_path / "pid").read_text()))
