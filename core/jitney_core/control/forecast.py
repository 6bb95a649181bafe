"""Replays a replica's latest arrivals under other queue delays, to show what each would have given.

Whether waiting pays depends on the exact spacing of requests, which no histogram keeps.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from statistics import fmean

from jitney_core.control.cost import CostModel
from jitney_core.control.replay import replay
from jitney_core.scheduling.batching import BatchRule

_STEPS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
DELAYS = (0.0, 0.00025, 0.0005, 0.00075, *(round(s * 10.0**p, 6) for p in range(-3, 0) for s in _STEPS))

_SAMPLE = 1024
_FEWEST = 64
# So that the forecast follows a change of traffic, old arrivals go: after a minute if plenty remain.
_PLENTY, _RECENT, _OLDEST = 256, 60.0, 600.0
# A replay takes some milliseconds, so it waits until this share of the sample is new.
_STALE = 0.25
# The gaps of independent arrivals have a variance of their squared mean.
_CLUMPED = 1.3
_BLOCK = _FEWEST - 1


class DelayForecast:
    def __init__(self) -> None:
        self._arrivals: deque[tuple[float, int, int]] = deque(maxlen=_SAMPLE)
        self._unseen = 0
        self._latencies: dict[float, float] = {}

    def arrived(self, now: float, rows: int, tokens: int) -> None:
        self._arrivals.append((now, rows, tokens))
        self._unseen += 1

    def latencies(self, cost: CostModel, bounds: BatchRule) -> dict[float, float]:
        """The 95th percentile under each delay up to `bounds.delay`.

        Empty where arrivals are too few, or no closer than chance puts them: then no delay can pay.
        """
        arrivals = self._arrivals
        while arrivals and arrivals[-1][0] - arrivals[0][0] > (
            _RECENT if len(arrivals) > _PLENTY else _OLDEST
        ):
            arrivals.popleft()
        if len(arrivals) < _FEWEST:
            self._latencies = {}
        elif self._unseen >= _STALE * len(arrivals):
            self._unseen, self._latencies = 0, _forecast(arrivals, cost, bounds)
        return self._latencies


def _forecast(
    arrivals: Sequence[tuple[float, int, int]], cost: CostModel, bounds: BatchRule
) -> dict[float, float]:
    times, rows, tokens = zip(*arrivals, strict=True)
    if not _is_clumped(times):
        return {}
    totals = [0, *accumulate(rows)], [0, *accumulate(tokens)]
    forecast: dict[float, float] = {}
    for delay in sorted({*(each for each in DELAYS if each < bounds.delay), bounds.delay}):
        if 0 < delay < cost.fixed / 50:
            continue
        # A delay saves one batch's fixed cost at most, unless it also prevents a backlog.
        if forecast and delay > max(forecast[0] - cost.fixed, cost.fixed):
            break
        batches = replay(times, *totals, cost, replace(bounds, delay=delay))
        latencies = sorted([end - time for head, stop, end in batches for time in times[head:stop]])
        # A band around the percentile, since one order statistic jumps about.
        forecast[delay] = fmean(latencies[int(0.93 * len(times)) : math.ceil(0.97 * len(times))])
    return forecast


def _is_clumped(times: Sequence[float]) -> bool:
    """Block by block, so that a rate that merely changes does not count."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    blocks = [gaps[first : first + _BLOCK] for first in range(0, len(gaps) - _BLOCK + 1, _BLOCK)]
    clumped = sum(fmean(gap * gap for gap in each) > (1 + _CLUMPED) * fmean(each) ** 2 for each in blocks)
    return clumped > 0.6 * len(blocks)
