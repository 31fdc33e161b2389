"""Probes of the command and the web page, each on one turn of some rounds of the mix.

Start-up is left out, since it would hide how the time grows.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, redirect_stdout, suppress
from pathlib import Path

from websockets.asyncio.client import connect

import antiphon
from antiphon.check.run import check_recording
from antiphon.console import history
from benchmarks.probes import Probe, Run, Sampler, environment, stopwatch
from benchmarks.sides import ANTIPHON, ON_SQLITE, OURS, ROOT, SERVED, environ, read_line, running
from benchmarks.workloads import MIX, Workload

CHROMIUM = shutil.which("chromium")
RUN, CHAT = ["run", "go"], ["chat"]

UntilShown = Callable[[str], Awaitable[None]]
Tab = Callable[[str, str], AbstractAsyncContextManager[UntilShown]]

_END = "Finished"
_TOKEN = SERVED.env["ANTIPHON_TOKEN"]


def _turn(rounds: int, run: Run) -> Workload:
    last = {"step": "say", "text": f"\n\n{_END}", "times": 1}
    return Workload([{"step": "clock"}, *MIX.steps * max(1, rounds // run.shrink), last])


def _converse(
    arguments: Sequence[str], env: dict[str, str], recording: str | None, *, terminal: bool = False
) -> tuple[bytes, float]:
    """Return the command's output, and the time at which that showed the end of the turn."""
    import termios

    ours, theirs = os.openpty() if terminal else os.pipe()
    if terminal:
        termios.tcsetwinsize(theirs, (40, 120))
    keys = {b"New session": b"go\r", _END.encode(): b"\x04"} if arguments == CHAT else {}
    tap = [ANTIPHON, "tap", "--out", recording, "--"] if recording else []
    process = subprocess.Popen(
        [ANTIPHON, *arguments, "--v2", "--allow", "all", "--", *tap, *OURS.agent],
        stdin=theirs if terminal else subprocess.DEVNULL,
        stdout=theirs,
        stderr=theirs if terminal else None,
        cwd=ROOT,
        env=environ({"TERM": "xterm-256color", **env}),
    )
    os.close(theirs)
    output, ended = bytearray(), 0.0
    with suppress(OSError):  # how Linux says that a terminal's other end has closed
        while data := os.read(ours, 1 << 20):
            output += data
            news = output[-len(data) - 20 :]
            ended = ended or (time.time() if _END.encode() in news else 0)
            for cue in [cue for cue in keys if cue in news]:
                os.write(ours, keys.pop(cue))
    os.close(ours)
    if process.wait() or not ended:
        raise ChildProcessError(f"status {process.returncode}, after {bytes(output[-300:])!r}")
    return bytes(output), ended


def conversing(
    label: str, rounds: int, arguments: Sequence[str], *, terminal: bool = False, tap: bool = False
) -> Probe:
    """The milliseconds from the start of the agent's turn until the command has shown its end."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        turn = _turn(rounds, run)
        env = environment(OURS, turn, run)
        recording = f"{env['WORKLOAD']}.jsonl" if tap else None
        reads = sum(step["step"] == "read" for step in turn.steps)

        async def sample() -> float:
            output, ended = _converse(arguments, env, recording, terminal=terminal)
            began = re.search(rb"The time is ([\d.]+)", output)
            if not began or output.count(b"Read /") < reads:
                raise ValueError("part of the turn was not shown")
            return (ended - float(began[1])) * 1e3

        yield sample

    return Probe(label, start)


def reading(label: str, rounds: int, command: str) -> Probe:
    """The milliseconds, in this process, to "check" the turn, or "show" or "export" it."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        env = environment(ON_SQLITE, _turn(rounds, run), run)
        recording, drawn = f"{env['WORKLOAD']}.jsonl", Path(f"{env['WORKLOAD']}.txt")
        output, _ = _converse([*RUN, "--format", "json"], env, recording)
        session_id = json.loads(output)["sessionId"]

        async def check() -> None:
            if not check_recording(recording).is_clean():
                raise ValueError("the recording breaks a rule")

        async def draw() -> None:
            stored = [await history.read_stored(env["ANTIPHON_STORE"], session_id)]
            with drawn.open("w", encoding="utf-8") as file, redirect_stdout(file):
                history.show(stored) if command == "show" else history.export(stored, "html")
            if _END not in drawn.read_text("utf-8"):
                raise ValueError("part of the turn was not shown")

        yield stopwatch(check if command == "check" else draw, run)

    return Probe(label, start)


def watching(label: str, rounds: int, tab: Tab) -> Probe:
    """The milliseconds from a client's prompt until a tab on its session shows the turn's end."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async def sample() -> float:
            session = await agent.new_session(ROOT)
            async with tab(url, session.id) as until_shown:
                began = time.perf_counter()
                await asyncio.gather(session.prompt("go"), until_shown(_END))
                seconds = time.perf_counter() - began
            await agent.delete_session(session.id)
            return seconds * 1e3

        env = environment(SERVED, _turn(rounds, run), run)
        async with running(SERVED.agent, env, server=True) as server:
            url = (await read_line(server)).partition("#")[0]
            async with antiphon.connect(url, token=_TOKEN, on_permission=lambda _: True) as agent:
                yield sample

    return Probe(label, start)


@asynccontextmanager
async def bare_socket(url: str, session_id: str) -> AsyncIterator[UntilShown]:
    """A tab that draws nothing, so that the server is what is measured."""

    async def until_shown(text: str) -> None:
        shown = ""
        while text not in shown:
            shown = str(await asyncio.wait_for(socket.recv(), 300))
            await socket.send('{"do": "shown"}')

    async with connect(f"ws{url.removeprefix('http')}page", proxy=None, max_size=None) as socket:
        await socket.send(json.dumps({"token": _TOKEN, "session": session_id}))
        await until_shown("composer")
        yield until_shown


@asynccontextmanager
async def chromium(url: str, session_id: str) -> AsyncIterator[UntilShown]:
    from playwright.async_api import async_playwright

    async def until_shown(text: str) -> None:
        await page.wait_for_function("text => root.textContent.includes(text)", arg=text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page = await browser.new_page()
        await page.goto(f"{url}#token={_TOKEN}&session={session_id}")
        await page.wait_for_selector("#composer")
        yield until_shown
        await browser.close()
