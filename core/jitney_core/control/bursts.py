"""Load that came faster than a replica starts. Only replicas that are already running can serve it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jitney_core.control.capacity import Capacity
from jitney_core.control.rates import Rates

# Bursts of nearly the same rate are counted together.
_BIN = 1.05


class _Bin(NamedTuple):
    requests: float
    late: float  # of them, had there been only the replicas that following the load gives
    age: float  # since the last one


@dataclass(frozen=True)
class Bursts:
    requests: float = 0.0  # in bursts or not
    by_rate: Mapping[int, _Bin] = field(default_factory=dict)
    followed: tuple[tuple[float, float], ...] = ()  # the recent rates that replicas were sized for, by age
    felt: float = 0.0  # the rate, smoothed as a request's latency smooths it

    def after(
        self, rates: Rates, expected: float, capacity: Capacity, lead: float, hold: float, memory: float
    ) -> "Bursts":
        seconds, offered = rates.samples[-1]
        kept = math.exp(-seconds / memory)
        by_rate = {
            key: _Bin(kept * old.requests, kept * old.late, old.age + seconds)
            for key, old in self.by_rate.items()
            if old.age < memory
        }
        followed = [(age + seconds, rate) for age, rate in self.followed if age < lead + hold]
        ready_for = max((rate for age, rate in followed if age >= lead), default=None)
        if ready_for is None:
            ready_for = followed[0][1] if followed else expected
        # A queue absorbs what is shorter than the objective, and a generation feels what its whole life holds.
        survey = capacity.survey
        span = survey.target.response.seconds + survey.workload.output * survey.workload.cost.fixed
        rate = self.felt + (_latest_rate(rates) - self.felt) * -math.expm1(-seconds / span)
        if rate > 1.1 * ready_for + 2 * rates.error / math.sqrt(rates.dispersion) and offered:
            serves = max(ready_for / capacity.rate_for(0.5), 1) * capacity.peak
            key = round(math.log(rate, _BIN))
            old = by_rate.get(key, _Bin(0.0, 0.0, 0.0))
            late = offered * survey.avoidably_late_at(rate / serves)
            by_rate[key] = _Bin(old.requests + offered, old.late + late, 0.0)
        return Bursts(kept * self.requests + offered, by_rate, (*followed, (0.0, expected)), rate)

    def replicas(self, capacity: Capacity, spent: float) -> int:
        """The fewest under which these bursts would use no more than this share of the allowed lateness."""
        survey = capacity.survey

        def late_with(replicas: int) -> float:
            return sum(
                min(seen.late, seen.requests * survey.avoidably_late_at(_BIN**key / replicas / capacity.peak))
                for key, seen in self.by_rate.items()
            )

        # More than the highest burst would need if it lasted is never worth it.
        too_few, enough = 0, math.ceil(self.highest / capacity.rate_for(spent))
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (
                (too_few, middle)
                if late_with(middle) <= spent * survey.allowance * self.requests
                else (middle, enough)
            )
        return enough

    @property
    def highest(self) -> float:
        return _BIN ** max(self.by_rate) if self.by_rate else 0.0


def _latest_rate(rates: Rates) -> float:
    """The level, unless the latest sample stands above it by more than independent arrivals would."""
    seconds, offered = rates.samples[-1]
    usual = rates.level * seconds
    return (
        (offered - math.sqrt(offered)) / seconds
        if offered > usual + 3 * math.sqrt(usual) + 1
        else rates.level
    )
