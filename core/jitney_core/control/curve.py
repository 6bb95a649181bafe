"""The share of requests that are late at each load, where a load of 1 is a replica's peak throughput.

A batching server is busy at almost any load, so its utilization says nothing. This curve does.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

_LOADS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1.0)
_NEVER = 1e-5


@dataclass(frozen=True)
class Curve:
    _logs: tuple[float, ...]  # tails fall exponentially, so their logarithms interpolate well

    @classmethod
    def of(cls, late_at: Callable[[float], float]) -> "Curve":
        falling = [1.0]
        for load in reversed(_LOADS[:-1]):
            falling.append(max(late_at(load or _LOADS[1] / 100), _NEVER) if falling[-1] > _NEVER else _NEVER)
        return cls(tuple(math.log(late) for late in accumulate(falling, min))[::-1])

    @property
    def unavoidable(self) -> float:
        """The share that is late even on an idle replica."""
        return math.exp(self._logs[0])

    def late_at(self, load: float) -> float:
        return math.exp(_between(_LOADS, self._logs, load))

    def load_for(self, late: float) -> float:
        return _between(self._logs, _LOADS, math.log(late))


def _between(xs: tuple[float, ...], ys: tuple[float, ...], x: float) -> float:
    above = bisect_right(xs, x)
    if above in (0, len(xs)):
        return ys[-1 if above else 0]
    return ys[above - 1] + (ys[above] - ys[above - 1]) * (x - xs[above - 1]) / (xs[above] - xs[above - 1])
