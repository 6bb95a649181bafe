"""One replica under traffic that may answer back, for the study of the queue delay."""

import heapq
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitney.profiles.profile import CostProfile
from jitney.simulation.dynamic import DynamicReplica
from jitney.simulation.fleet import TUNING_LAG
from jitney.simulation.meter import Meter, Pod
from jitney.simulation.policies import Jitney
from jitney.simulation.replica import Floats, Requests, Served
from jitney_core.control.policy import Change, State, decide
from jitney_core.spec import Spec
from jitney_core.spec.tuning import Levers, tuning_for


@dataclass(frozen=True)
class Open:
    """Groups that arrive independently. A group of one is a Poisson stream, and a larger one a fan-out."""

    seconds: float
    rate: float
    group: int = 1
    spread: float = 0.0


@dataclass(frozen=True)
class Closed:
    """Clients that each send again a moment after their answer."""

    seconds: float
    clients: int
    pause: tuple[float, float] = (0.0002, 0.001)


Phase = Open | Closed


@dataclass(frozen=True)
class Played:
    latencies: list[Floats]  # of the requests that arrived in each phase
    changes: list[tuple[float, Change]]
    levers: Levers


def play(spec: Spec, profile: CostProfile, phases: Sequence[Phase], seed: int = 0) -> Played:
    """The spec's `batching.adaptive: false` gives a fixed delay."""
    bench, ends = _Bench(spec, profile, seed), np.cumsum([phase.seconds for phase in phases])
    for phase, end in zip(phases, ends.tolist(), strict=True):
        bench.run(phase, end)
    served = Served(*map(np.concatenate, zip(*bench.finish(), strict=True)))
    phase_of = ends.searchsorted(served.arrived)
    latencies = [(served.finished - served.arrived)[phase_of == index] for index in range(len(phases))]
    return Played(latencies, bench.changes, bench.state.levers)


class _Bench:
    def __init__(self, spec: Spec, profile: CostProfile, seed: int) -> None:
        self._spec, self._seed, self._length = spec, seed, profile.prompt_tokens
        self._draw = random.Random(seed)
        self._replica = DynamicReplica(profile, tuning_for(spec, Levers(), 0), seed)
        self._pod, self._meter = Pod(self._replica), Meter(profile)
        self._served: list[Served] = []
        self._coming: list[float] = []
        self._now = self._next_scrape = 0.0
        self._next_tuning = math.inf
        self.state = State.resume(1, self._replica.tuning.levers)
        self.changes: list[tuple[float, Change]] = []

    def run(self, phase: Phase, end: float) -> None:
        self._draw.seed(self._seed)  # so that a phase has the same arrivals wherever it stands
        self._coming = sorted(self._opening(phase, end))
        while self._now < end:
            if self._now == self._next_scrape:
                self._scrape()
            if self._now == self._next_tuning:
                self._replica.tune(tuning_for(self._spec, self.state.levers, 0))
                self._next_tuning = math.inf
            self._now = min(end, self._next_scrape, self._next_tuning)
            if isinstance(phase, Closed):
                self._answer(phase)
            else:
                due = int(np.searchsorted(self._coming, self._now))
                self._offer(self._coming[:due])
                del self._coming[:due]
                self._replica.run_until(self._now)

    def finish(self) -> list[Served]:
        self._replica.run_until(math.inf)
        return [*self._served, self._replica.collect(math.inf)]

    def _opening(self, phase: Phase, end: float) -> list[float]:
        draw, time = self._draw, self._now
        if isinstance(phase, Closed):
            return [time + draw.uniform(*phase.pause) for _ in range(phase.clients)]
        times: list[float] = []
        while (time := time + draw.expovariate(phase.rate / phase.group)) < end:
            times += (time + draw.uniform(0, phase.spread) for _ in range(phase.group))
        return times

    def _answer(self, phase: Closed) -> None:
        coming, replica = self._coming, self._replica
        while True:
            until = min(coming[0], self._now) if coming else self._now
            if rows := replica.run_one(until):
                # The first batches may still hold requests of the phase before.
                for _ in range(min(rows, phase.clients - len(coming) - replica.queue_depth)):
                    heapq.heappush(coming, replica.ends_at + self._draw.uniform(*phase.pause))
            elif until < self._now:
                self._offer([heapq.heappop(coming)])
            else:
                return

    def _offer(self, times: list[float]) -> None:
        blank = [0] * len(times)
        self._pod.offer(Requests(blank, times, [self._length] * len(times), blank))

    def _scrape(self) -> None:
        self._served.append(self._replica.collect(self._now))
        self._next_scrape += Jitney.period
        if not self._spec.batching.adaptive:
            return
        decision = decide(
            self._spec, self.state, self._meter.observe([self._pod], self._served[-1:], self._now)
        )
        if decision.levers != self.state.levers:
            self._next_tuning = self._now + TUNING_LAG
        self.state = decision.state
        self.changes += [(self._now, change) for change in decision.changes]
