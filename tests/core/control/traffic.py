"""Replicas on a virtual clock that fill in the runtime's own metrics page, and traffic for them."""

import heapq
import math
import random
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache

from jitney_core.control.cost import CostModel
from jitney_core.control.forecast import DelayForecast
from jitney_core.control.observation import Observer
from jitney_core.control.page import read_page
from jitney_core.control.policy import Change, Decision, State, decide
from jitney_core.scheduling.batching import BatchRule
from jitney_core.spec import Spec
from jitney_runtime.metrics import Metrics

RESNET = CostModel(fixed=0.004516, per_row=0.000484)  # 5 ms for 1 row, 20 ms for 32
TICK = 5.0

# Parsing is most of a test's time, and an idle replica's page repeats.
_read = lru_cache(maxsize=16)(read_page)


def spec_of(**sections: object) -> Spec:
    return Spec.model_validate({"model": {"uri": "hf://org/name"}, **sections})


def metrics_of(cost: CostModel, scheduler: str = "dynamic", rows: int = 32, tokens: int = 0) -> Metrics:
    metrics = Metrics()
    task = "generate" if scheduler == "continuous" else "embed"
    metrics.model_info.labels("model", "main", task, scheduler, "cpu", "float32").set(1)
    metrics.max_batch_size.set(rows)
    metrics.max_batch_tokens.set(tokens)
    for term, seconds in asdict(cost).items():
        metrics.cost.labels(term).set(seconds)
        metrics.warmup_cost.labels(term).set(seconds)
    return metrics


def poisson(rate: float, start: float, seconds: float, seed: int = 0) -> Iterator[float]:
    rng, now = random.Random(seed), start
    while (now := now + rng.expovariate(rate)) < start + seconds:
        yield now


def fan_outs(rate: float, size: int, spread: float, start: float, seconds: float) -> Iterator[float]:
    rng = random.Random(1)
    for first in poisson(rate / size, start, seconds):
        yield from (first + rng.uniform(0, spread) for _ in range(size))


class Replica:
    """One model that runs a batch when it is full or its oldest request has waited out the delay."""

    def __init__(self, cost: CostModel = RESNET, rows: int = 32, queue_size: int = 1024) -> None:
        self.metrics = metrics_of(cost, rows=rows)
        self.latencies: list[float] = []
        self.delay = 0.0
        self.max_delay = 0.05  # the ceiling of the forecast
        self.objective = math.inf  # the latency that the spec sets, past which a request counts as late
        self._forecast = DelayForecast()
        self._cost, self._rows, self._queue_size = cost, rows, queue_size
        self._future: list[float] = []
        self._queue: list[float] = []
        self._free_at = self._last_arrival = 0.0

    def send(self, at: float) -> None:
        heapq.heappush(self._future, at)

    def run_until(self, end: float) -> None:
        while True:
            arrival, departure = self._future[0] if self._future else math.inf, self._departure()
            if min(arrival, departure) > end:
                break
            if arrival <= departure:
                self._admit(heapq.heappop(self._future))
            else:
                self._run_batch(departure)
        self.metrics.queue_depth.set(len(self._queue))
        self.metrics.batch_window.set(self.delay)
        forecast = self._forecast.latencies(self._cost, BatchRule(self._rows, delay=self.max_delay))
        self.metrics.delay_forecast.clear()
        for delay, seconds in forecast.items():
            self.metrics.delay_forecast.labels(repr(delay)).set(seconds)

    def _departure(self) -> float:
        if not self._queue:
            return math.inf
        full_at = self._queue[self._rows - 1] if len(self._queue) >= self._rows else math.inf
        return max(self._free_at, min(full_at, self._queue[0] + self.delay), self._last_arrival)

    def _admit(self, now: float) -> None:
        self.metrics.arrival_gap.observe(max(now - self._last_arrival, 0))
        self._forecast.arrived(now, 1, 0)
        self._last_arrival = now
        if len(self._queue) < self._queue_size:
            self._queue.append(now)
        else:
            self.metrics.rejected.labels("queue_full").inc()

    def _run_batch(self, now: float) -> None:
        batch, self._queue = self._queue[: self._rows], self._queue[self._rows :]
        seconds = self._cost.seconds(len(batch))
        self.metrics.batch_size.observe(len(batch))
        self.metrics.device_busy.inc(seconds)
        self.metrics.device_active.inc(seconds)
        for arrival in batch:
            backlog = max(self._free_at - arrival, 0)
            self.metrics.backlog_wait.observe(backlog)
            self.metrics.window_wait.observe(max(now - arrival - backlog, 0))
            self.metrics.compute.observe(seconds)
            self.metrics.request.observe(now + seconds - arrival)
            self.metrics.late.inc(now + seconds - arrival > self.objective)
            self.latencies.append(now + seconds - arrival)
        self._free_at = now + seconds


class Fleet:
    """Replicas under the policy. A new one serves from the next tick."""

    def __init__(self, spec: Spec, replicas: int = 1, cost: CostModel = RESNET, rows: int = 32) -> None:
        self._spec, self._cost, self._rows = spec, cost, rows
        self._observer, self._rng = Observer(), random.Random(2)
        self.replicas = [Replica(cost, rows) for _ in range(replicas)]
        self.names: dict[int, str] = {}  # of pods, where it is not their index
        self.now = 0.0
        self.changes: list[Change] = []
        self.decision = decide(spec, State.resume(replicas), None)
        self._decide()

    def run(self, arrivals: Iterator[float] | list[float], seconds: float, silent: int = 0) -> Decision:
        """The first `silent` replicas serve, but their scrapes fail."""
        pending, end = sorted(arrivals, reverse=True), self.now + seconds
        while self.now < end:
            self.now += TICK
            while pending and pending[-1] <= self.now:
                self._rng.choice(self.replicas).send(pending.pop())
            for replica in self.replicas:
                replica.run_until(self.now)
            self._decide(silent)
        return self.decision

    def _decide(self, silent: int = 0) -> None:
        pages = {
            self.names.get(index, str(index)): _read(replica.metrics.page().decode())
            if index >= silent
            else None
            for index, replica in enumerate(self.replicas)
        }
        seen = self._observer.observe(pages, self.now)
        self.decision = decide(self._spec, self.decision.state, seen, scale_down_after=60)
        self.changes += self.decision.changes
        del self.replicas[self.decision.replicas :]
        while len(self.replicas) < self.decision.replicas:
            self.replicas.append(Replica(self._cost, self._rows))
        for replica in self.replicas:
            replica.delay, replica.max_delay = self.decision.queue_delay, self._spec.batching.max_queue_delay
            replica.objective = self._spec.objective.latency or math.inf


def p95(values: list[float]) -> float:
    return sorted(values)[int(0.95 * len(values))]
