"""Checks that only a live scenario can make: they span processes, or depend on what was asked."""

from antiphon.check.report import MUST, SHOULD, Check

SURVIVES = Check(
    "FRAME-5", "agent", "the agent goes on serving after bad input", v2=SHOULD, v1=SHOULD
)
EXITS = Check("FRAME-7", "agent", "the agent exits at the end of its input", v2=SHOULD, v1=SHOULD)
STEPS_DOWN = Check("INIT-4", "agent", "a far later version gets a lower one, whatever its params")
TAKES_LINKS = Check("PROMPT-1", "agent", "text and resource links are accepted", v1=MUST)
FINISHES = Check("STATE-1", "agent", "the work of a simple prompt ends", v1=MUST)
FILTERS = Check(
    "LIST-1", "agent", "a cwd filter matches that folder alone", v1=MUST, needs="session.list"
)
STABLE_IDS = Check("RES-9", "agent", "a prompt is replayed under its id, even after a restart")
DURABLE_KEYS = Check("KEY-3", "agent", "a key lasts as long as its message, even across a restart")
PRIVATE_KEYS = Check("KEY-5", "agent", "a key is never echoed")
