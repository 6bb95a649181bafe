"""The dynamic batching rule in closed form, fast enough to try thousands of requests on a cost model."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from jitney_core.control.cost import CostModel
from jitney_core.scheduling.batching import BatchRule


def replay(
    times: Sequence[float], rows: Sequence[float], tokens: Sequence[float], cost: CostModel, rule: BatchRule
) -> Iterator[tuple[int, int, float]]:
    """Each batch's first request, the one after its last, and its end.

    `rows` and `tokens` are running totals from zero. A preferred size ends the wait, but does not cut.
    """
    enough = min(rule.preferred_rows, default=rule.max_rows)
    most_tokens, count = rule.max_tokens or math.inf, len(times)
    head, free = 0, -math.inf
    while head < count:
        near = min(head + rule.max_rows, count) + 1
        by_rows = bisect_right(rows, rows[head] + rule.max_rows, head, near)
        fits = bisect_right(tokens, tokens[head] + most_tokens, head, by_rows)
        start = times[head]
        if rule.delay:
            last = min(bisect_left(rows, rows[head] + enough, head, near), fits) - 1
            start = min(start + rule.delay, times[last] if last < count else math.inf)
        start = max(start, free)
        stop = max(bisect_right(times, start, head, fits - 1), head + 1)
        free = start + cost.seconds(rows[stop] - rows[head], tokens[stop] - tokens[head])
        yield head, stop, free
        head = stop
