"""Usage: sync_client COMMAND…. As `client`, without `await`, for workloads that only say things."""

import sys

import antiphon.sync
from antiphon.protocol import v2
from benchmarks.tally import Tally

tally = Tally()

with antiphon.sync.connect(sys.argv[1:], v2=True) as agent:
    print("ready", flush=True)
    for _ in sys.stdin:
        tally.start()
        session = agent.new_session()
        for _ in range(tally.workload["turns"]):
            prompt = session.prompt("go")
            for update in prompt:
                if type(update) is v2.AgentMessageChunk:
                    tally.texts.append(update.content.text)
            tally.counts[str(prompt.result().stop_reason)] += 1
        tally.report()
        agent.delete_session(session.id)
