"""The `antiphon` command, which on SIGUSR1 also prints what only its own process can count."""

import asyncio
import gc
import json
import signal
import sys
from collections import Counter

from antiphon.cli import main


def count(*_):
    gc.collect()
    kinds = Counter(type(each).__name__ for each in gc.get_objects())
    tasks = Counter(task.get_coro().__qualname__ for task in asyncio.all_tasks())
    census = {"blocks": sys.getallocatedblocks(), "kinds": kinds, "tasks": tasks}
    print(json.dumps(census), file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, count)
    main()
