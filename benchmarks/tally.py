"""What the clients in Python share: taking orders from the runner, and reporting what arrived."""

import asyncio
import json
import os
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any


class Tally:
    """Text is only kept while the clock runs, and measured after it has stopped."""

    def __init__(self) -> None:
        self.workload: dict[str, Any] = json.loads(Path(os.environ["WORKLOAD"]).read_bytes())
        self.texts: list[str] = []
        self.counts: Counter[str] = Counter()
        self._start = 0.0

    async def orders(self) -> AsyncIterator[str]:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            yield line.strip()

    def start(self) -> None:
        self.texts.clear()
        self.counts.clear()
        self._start = time.perf_counter()

    def report(self, seconds: float | None = None) -> None:
        seconds = seconds or time.perf_counter() - self._start
        self.counts["chunks"] = len(self.texts)
        self.counts["text bytes"] = sum(len(text.encode()) for text in self.texts)
        print(json.dumps({"seconds": seconds, "counts": self.counts}), flush=True)
