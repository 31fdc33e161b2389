"""An agent for both versions of ACP, with stored sessions, replay and cancellation."""

from antiphon import Agent, Turn

agent = Agent("tester")


@agent.on_prompt
async def reply(turn: Turn) -> None:
    await turn.say(f"You asked: {turn.text}")
    async with turn.tool("Look at the repository", kind="execute") as tool:
        await tool.require("Run git?")  # raises antiphon.Refused unless allowed
        await tool.run(["git", "status", "--short"])  # streams as a terminal


if __name__ == "__main__":
    agent.run()
