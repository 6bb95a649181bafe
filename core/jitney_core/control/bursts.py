"""Load that came faster than a replica starts. Only replicas that are already running can serve it."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jitney_core.control.capacity import Capacity, Survey
from jitney_core.control.pace import Pace
from jitney_core.control.rates import Rates

# Bursts of nearly the same load are counted together.
_BIN = 1.05
_SUDDEN = 1.1


class _Bin(NamedTuple):
    requests: float
    late: float  # of them, had there been only the replicas that following the load gives
    age: float  # since the last one


@dataclass(frozen=True)
class Bursts:
    """Loads are in replicas at their peak, so that a turn to longer requests is a burst too."""

    requests: float = 0.0  # in bursts or not
    by_load: Mapping[int, _Bin] = field(default_factory=dict)
    followed: tuple[tuple[float, float], ...] = ()  # the recent loads that replicas were sized for, by age
    felt: float = 0.0  # the rate, smoothed as a request's latency smooths it

    @property
    def highest(self) -> float:
        return _BIN ** max(self.by_load) if self.by_load else 0.0

    def after(self, rates: Rates, expected: float, capacity: Capacity, pace: Pace) -> "Bursts":
        (seconds, offered), survey = rates.samples[-1], capacity.survey
        kept = math.exp(-seconds / pace.burst_memory)
        by_load = {
            key: _Bin(kept * old.requests, kept * old.late, old.age + seconds)
            for key, old in self.by_load.items()
            if old.age < pace.burst_memory
        }
        followed = [(age + seconds, load) for age, load in self.followed if age < pace.lead]
        followed.append((0.0, expected / capacity.peak))
        ready_for = followed[0][1]
        # A queue absorbs what is shorter than the objective, and a generation feels all that its life holds.
        span = survey.target.response.seconds + survey.workload.output * survey.workload.cost.fixed
        felt = self.felt + (_latest_rate(rates) - self.felt) * -math.expm1(-seconds / span)
        load, chance = felt / capacity.peak, 2 * math.sqrt(rates.level / rates.seconds) / capacity.peak
        if load > _SUDDEN * ready_for + chance and offered:
            key = round(math.log(load, _BIN))
            old = by_load.get(key, _Bin(0.0, 0.0, 0.0))
            late = offered * survey.avoidably_late_at(load / max(ready_for / survey.load_for(0.5), 1))
            by_load[key] = _Bin(old.requests + offered, old.late + late, 0.0)
        return Bursts(kept * self.requests + offered, by_load, tuple(followed), felt)

    def replicas(self, survey: Survey, spent: float) -> int:
        """The fewest under which these bursts would spend no more than this share of the allowance."""

        def is_enough(replicas: int) -> bool:
            late = sum(
                min(seen.late, seen.requests * survey.avoidably_late_at(_BIN**key / (replicas or 1e-9)))
                for key, seen in self.by_load.items()
            )
            return late <= spent * survey.allowance * self.requests

        # More than the highest burst would need if it lasted is never worth it.
        most = math.ceil(min(self.highest / survey.load_for(spent), 1e9))
        return bisect_left(range(most), True, key=is_enough)


def _latest_rate(rates: Rates) -> float:
    """The level, unless the latest sample stands above it by more than independent arrivals would."""
    seconds, offered = rates.samples[-1]
    usual = rates.level * seconds
    return (
        (offered - math.sqrt(offered)) / seconds
        if offered > usual + 3 * math.sqrt(usual) + 1
        else rates.level
    )
