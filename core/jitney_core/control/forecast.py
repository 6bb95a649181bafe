"""Replays a replica's latest arrivals under other queue delays, to show what each would have given.

Whether waiting pays depends on the exact spacing of requests, which no histogram keeps.
"""

import math
from bisect import bisect_left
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
# Arrivals are judged in blocks, so that a rate that merely changes does not look like clumps.
_BLOCK = 48
# The gaps of independent arrivals have a variance of their squared mean, and clumps this multiple of it.
_CLUMPED = 1.8
# So that the forecast follows a change of traffic, arrivals go that are old or came at another rate.
_OLDEST, _OTHER_RATE = 600.0, 4.0
# A replay takes some milliseconds, so it waits until this share of the sample is new.
_STALE = 0.25
# A delay that is this much worse than a shorter one in the mean is left out: its gain in the tail is chance.
_DEARER = 1.08


class DelayForecast:
    def __init__(self) -> None:
        self._arrivals: deque[tuple[float, int, int]] = deque(maxlen=_SAMPLE)
        self._unseen = 0
        self._bounds: BatchRule | None = None
        self._latencies: dict[float, float] = {}

    def arrived(self, now: float, rows: int, tokens: int) -> None:
        self._arrivals.append((now, rows, tokens))
        self._unseen += 1

    def latencies(self, cost: CostModel, bounds: BatchRule) -> dict[float, float]:
        """The 95th percentile under each delay up to `bounds.delay`.

        Empty where arrivals are too few, or no closer than chance puts them: then no delay can pay.
        """
        count = _alike([time for time, _, _ in self._arrivals], were_clumped=bool(self._latencies))
        if not count:
            self._latencies = {}
        elif self._unseen >= _STALE * count or bounds != self._bounds or not self._latencies:
            self._latencies = _forecast(list(self._arrivals)[-count:], cost, bounds)
            self._unseen, self._bounds = 0, bounds
        return self._latencies


def _alike(times: list[float], were_clumped: bool) -> int:
    """How many of the latest arrivals came in clumps, at about the present rate."""
    times = times[bisect_left(times, times[-1] - _OLDEST) :] if times else []
    blocks = [times[stop - _BLOCK - 1 : stop] for stop in range(len(times), _BLOCK, -_BLOCK)]
    # It takes the two latest blocks to begin or to end a forecast.
    if len(blocks) < 2 or not (any if were_clumped else all)(map(_is_clumped, blocks[:2])):
        return 0
    usual, count = blocks[0][-1] - blocks[1][0], 2
    for later, earlier in pairwise(blocks[1:]):
        seconds = later[-1] - earlier[0]
        if not (
            usual / _OTHER_RATE < seconds < usual * _OTHER_RATE and any(map(_is_clumped, (later, earlier)))
        ):
            return max(count - 1, 2) * _BLOCK
        count += 1
    return count * _BLOCK


def _is_clumped(times: list[float]) -> bool:
    squares = sum((later - earlier) ** 2 for earlier, later in pairwise(times))
    return _BLOCK * squares > (1 + _CLUMPED) * (times[-1] - times[0]) ** 2


def _forecast(
    arrivals: Sequence[tuple[float, int, int]], cost: CostModel, bounds: BatchRule
) -> dict[float, float]:
    times, rows, tokens = zip(*arrivals, strict=True)
    totals = [0, *accumulate(rows)], [0, *accumulate(tokens)]
    forecast: dict[float, float] = {}
    means = []
    for delay in sorted({*(each for each in DELAYS if each < bounds.delay), bounds.delay}):
        if 0 < delay < cost.fixed / 50:
            continue
        # A delay saves one batch's fixed cost at most, unless it also prevents a backlog.
        if forecast and delay > max(forecast[0] - cost.fixed, cost.fixed):
            break
        batches = replay(times, *totals, cost, replace(bounds, delay=delay))
        latencies = sorted([end - time for head, stop, end in batches for time in times[head:stop]])
        means.append(fmean(latencies))
        if means[-1] > _DEARER * min(means):
            continue
        # A band around the percentile, since one order statistic jumps about.
        forecast[delay] = fmean(latencies[int(0.93 * len(times)) : math.ceil(0.97 * len(times))])
    return forecast
