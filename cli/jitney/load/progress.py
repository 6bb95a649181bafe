"""Shows on standard error how a run is going: one line redrawn on a terminal, and a rare one elsewhere."""

import asyncio
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from jitney.load.loads import Run
from jitney.terminal import printable

_REDRAW_SECONDS = 0.5
_LOG_SECONDS = 10.0
_CLEAR = "\r\x1b[K"


@contextmanager
def progress(run: Run) -> Iterator[None]:
    terminal = sys.stderr.isatty()
    showing = asyncio.create_task(_show(run, terminal))
    try:
        yield
    finally:
        showing.cancel()
        if terminal:
            print(_CLEAR, end="", file=sys.stderr, flush=True)


async def _show(run: Run, terminal: bool) -> None:
    while True:
        await asyncio.sleep(_REDRAW_SECONDS if terminal else _LOG_SECONDS)
        elapsed, in_flight = perf_counter() - run.started, len(run.results) - run.answered - run.failed
        line = (
            f"{elapsed:.0f}s of {run.planned_seconds:.0f}s: {run.answered:,} answered"
            f" ({run.answered / elapsed:,.1f}/s), {in_flight:,} in flight, {run.failed:,} failed;"
            f" {printable(run.label)}"
        )
        if terminal:
            print(
                _CLEAR + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True
            )
        else:
            print(line, file=sys.stderr)
