"""The dynamic engine: whole requests wait briefly for company, then run to completion as one batch."""

import logging
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from jitney_core.scheduling.batching import BatchRule, next_batch
from jitney_runtime.engine.engine import Clock, Device, Emit, Engine, is_out_of_memory
from jitney_runtime.engine.messages import Batch, Failed, Finished, Request, State
from jitney_runtime.engine.workloads import Piece, Workload

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    id: int
    arrived: float
    pieces: list[Piece]
    offered: int = 0  # how many of the pieces have been put in the queue
    results: list[Any] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Entry:
    job: _Job
    index: int
    rows: int
    tokens: int
    shape: Hashable
    arrived: float


class DynamicEngine(Engine):
    def __init__(
        self, workload: Workload, bounds: BatchRule, emit: Emit, device: Device, clock: Clock = time.monotonic
    ) -> None:
        super().__init__(emit, device, clock)
        self._workload = workload
        self._bounds = bounds
        self._queue: deque[_Entry] = deque()
        self._jobs: dict[int, _Job] = {}

    def step(self) -> bool:
        with self._lock:
            cut = next_batch(self._queue, self._rule, self._clock())
            if cut is None:
                self._mark_free()
                return False
            now = self._mark_busy()
            entries = [self._queue.popleft() for _ in range(cut.count)]
            for entry in entries:
                self._start(entry.job.id, now)
                if entry.index + 1 == entry.job.offered:
                    self._offer(entry.job)
            self._flush()
        self._run(entries, cut.trigger)
        return True

    def _run(self, entries: list[_Entry], trigger: str) -> bool:
        """Halves a batch that fails until the request at fault is alone, so that no other fails with it.

        Returns whether every entry got its result.
        """
        started = self._clock()
        try:
            results, padding = self._workload.run(
                [entry.job.pieces[entry.index].payload for entry in entries]
            )
        except Exception as error:
            self._device.check_alive()
            if len(entries) == 1:
                with self._lock:
                    self._blame(entries[0].job.id, error)
                return False
            out_of_memory = is_out_of_memory(error)
        else:
            rows, tokens = _totals(entries)
            with self._lock:
                self._outbox.append(
                    Batch(trigger, rows, tokens, self._clock() - started, padding_tokens=padding)
                )
                self._deliver(entries, results)
            return True
        # Outside the handler above, whose traceback holds the failed batch's memory.
        middle = len(entries) // 2
        served = [self._run_again(half, trigger) for half in (entries[:middle], entries[middle:])]
        # Only then was the size at fault: one request that never fits must not end batching for good.
        if out_of_memory and all(served):
            with self._lock:
                self._lower_bounds(*_totals(entries))
        return all(served)

    def _run_again(self, entries: list[_Entry], trigger: str) -> bool:
        with self._lock:
            alive = [entry for entry in entries if entry.job.id in self._jobs]
            self._mark_busy()  # or the parts' times would add up to a hang
        return bool(alive) and self._run(alive, trigger) and len(alive) == len(entries)

    def _blame(self, request_id: int, error: Exception) -> None:
        if request_id in self._jobs:
            self._drop(request_id)
            if isinstance(error, ValueError):
                self._fail(Failed(request_id, "invalid", str(error)))
            else:
                log.error("A request failed in the model", exc_info=error)
                self._fail(Failed(request_id, "error", f"{type(error).__name__}: {error}"))
            self._flush()

    def _lower_bounds(self, rows: int, tokens: int) -> None:
        if self._bounds.max_tokens:
            self._bounds = replace(self._bounds, max_tokens=min(self._bounds.max_tokens, max(1, tokens // 2)))
        else:
            self._bounds = replace(self._bounds, max_rows=min(self._bounds.max_rows, rows // 2))
        log.warning("A batch of %d rows ran out of memory, so batches are now half its size at most", rows)

    def _deliver(self, entries: list[_Entry], results: list[Any]) -> None:
        for entry, result in zip(entries, results, strict=True):
            job = entry.job
            job.results.append(result)
            if len(job.results) == len(job.pieces) and job.id in self._jobs:
                del self._jobs[job.id]
                self._outbox.append(Finished(job.id, self._close(job.id), self._workload.join(job.results)))
        self._flush()

    def _enqueue(self, request: Request) -> None:
        pieces = self._workload.split(request)
        job = self._jobs[request.id] = _Job(request.id, self._queued[request.id].time, pieces)
        self._offer(job)

    def _offer(self, job: _Job) -> None:
        """Queues one batch's worth of a job. The rest follows at the back, so a long list starves nobody."""
        rows = tokens = 0
        for index in range(job.offered, len(job.pieces)):
            piece = job.pieces[index]
            if rows and not self._bounds.holds(rows + piece.rows, tokens + piece.tokens):
                return
            rows, tokens = rows + piece.rows, tokens + piece.tokens
            self._queue.append(_Entry(job, index, piece.rows, piece.tokens, piece.shape, job.arrived))
            job.offered += 1

    def _drop(self, request_id: int) -> None:
        job = self._jobs.pop(request_id)
        self._queue = deque(entry for entry in self._queue if entry.job is not job)

    @property
    def _rule(self) -> BatchRule:
        bounds, tune = self._bounds, self._tune
        preferred = tuple(size for size in tune.preferred_batch_sizes if size <= bounds.max_rows)
        return BatchRule(bounds.max_rows, bounds.max_tokens, preferred, tune.queue_delay)

    def _time_to_next_batch(self) -> float | None:
        if not self._queue:
            return None
        now = self._clock()
        return (
            0
            if next_batch(self._queue, self._rule, now)
            else self._queue[0].arrived + self._tune.queue_delay - now
        )

    def _state(self, busy_for: float) -> State:
        return State(
            len(self._queued), self._bounds.max_rows, self._bounds.max_tokens, self._memory, busy_for=busy_for
        )


def _totals(entries: list[_Entry]) -> tuple[int, int]:
    return sum(entry.rows for entry in entries), sum(entry.tokens for entry in entries)
