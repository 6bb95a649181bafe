"""Replays a replica's latest arrivals under other queue delays, to show what each would have given.

Whether waiting pays depends on the exact spacing of requests, which no histogram keeps.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean

from jitney_core.control.cost import CostModel
from jitney_core.scheduling.batching import BatchRule

_STEPS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
DELAYS = (0.0, 0.00025, 0.0005, 0.00075, *(round(s * 10.0**p, 6) for p in range(-3, 0) for s in _STEPS))

_SAMPLE = 1024
_FEWEST = 64
# A replay takes some milliseconds, so it waits until this share of the sample is new.
_STALE = 0.25
# The gaps of independent arrivals have a variance of their squared mean.
_CLUMPED = 1.3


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
        if len(self._arrivals) >= _FEWEST and self._unseen >= _STALE * len(self._arrivals):
            self._unseen = 0
            self._latencies = _forecast(self._arrivals, cost, bounds)
        return self._latencies


def _forecast(
    arrivals: Sequence[tuple[float, int, int]], cost: CostModel, bounds: BatchRule
) -> dict[float, float]:
    times, rows, tokens = zip(*arrivals, strict=True)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    if fmean(gap * gap for gap in gaps) <= (1 + _CLUMPED) * fmean(gaps) ** 2:
        return {}
    totals = [0, *accumulate(rows)], [0, *accumulate(tokens)]
    forecast: dict[float, float] = {}
    for delay in sorted({*(each for each in DELAYS if each < bounds.delay), bounds.delay}):
        if 0 < delay < cost.fixed / 50:
            continue
        # A delay saves one batch's fixed cost at most, unless it also prevents a backlog.
        if forecast and delay > max(forecast[0] - cost.fixed, cost.fixed):
            break
        latencies = sorted(replay(times, *totals, cost, bounds, delay))
        # A band around the percentile, since one order statistic jumps about.
        forecast[delay] = fmean(latencies[int(0.93 * len(times)) : math.ceil(0.97 * len(times))])
    return forecast


def replay(
    times: Sequence[float],
    rows: list[int],
    tokens: list[int],
    cost: CostModel,
    bounds: BatchRule,
    delay: float,
) -> list[float]:
    """Each request's latency by the batching rule. `rows` and `tokens` are running totals."""
    enough = min(bounds.preferred_rows, default=bounds.max_rows)
    most_tokens = bounds.max_tokens or math.inf
    latencies: list[float] = []
    head, free = 0, -math.inf
    while head < len(times):
        fits = min(
            bisect_right(rows, rows[head] + bounds.max_rows), bisect_right(tokens, tokens[head] + most_tokens)
        )
        last = min(bisect_left(rows, rows[head] + enough), fits) - 1
        due = times[head] + delay
        start = max(free, min(due, times[last]) if last < len(times) else due)
        stop = max(min(bisect_right(times, start, head), fits - 1), head + 1)
        free = start + cost.seconds(rows[stop] - rows[head], tokens[stop] - tokens[head])
        latencies += [free - time for time in times[head:stop]]
        head = stop
    return latencies
