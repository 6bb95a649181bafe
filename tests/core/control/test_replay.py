import random
from itertools import accumulate
from typing import NamedTuple

import pytest

from jitney_core.control.cost import CostModel
from jitney_core.control.replay import replay
from jitney_core.scheduling.batching import BatchRule, next_batch

COST = CostModel(fixed=0.004, per_row=0.0005, per_token=0.00001)


class Request(NamedTuple):
    arrived: float
    rows: int
    tokens: int
    shape: None = None


def step_by_step(requests, rule):
    head, now = 0, 0.0
    while head < len(requests):
        now = max(now, requests[head].arrived)
        queue = [request for request in requests[head:] if request.arrived <= now]
        if cut := next_batch(queue, rule, now):
            batch = queue[: cut.count]
            now += COST.seconds(sum(each.rows for each in batch), sum(each.tokens for each in batch))
            yield head, head + cut.count, now
            head += cut.count
        else:
            coming = [request.arrived for request in requests[head + len(queue) :]]
            now = min([queue[0].arrived + rule.delay, *coming])


@pytest.mark.parametrize("delay", [0, 0.002, 0.05])
@pytest.mark.parametrize("max_tokens", [0, 150])
@pytest.mark.parametrize("rows", [[1], [1, 1, 3, 12]], ids=["single rows", "some above the bound"])
@pytest.mark.parametrize("rate", [50, 900])
def test_a_replay_cuts_the_batches_that_the_rule_cuts(rate, rows, max_tokens, delay):
    draw, rule = random.Random(0), BatchRule(8, max_tokens, delay=delay)
    times = list(accumulate(draw.expovariate(rate) for _ in range(200)))
    requests = [Request(time, draw.choice(rows), draw.choice([10, 25, 50, 200])) for time in times]
    totals = [0, *accumulate(r.rows for r in requests)], [0, *accumulate(r.tokens for r in requests)]
    assert list(replay(times, *totals, COST, rule)) == list(step_by_step(requests, rule))


def test_a_preferred_size_ends_the_wait():
    rule, counts = BatchRule(8, preferred_rows=(2,), delay=1.0), [0, 1, 2]
    assert list(replay([0.0, 0.1], counts, [0] * 3, COST, rule)) == [(0, 2, 0.1 + COST.seconds(2))]
