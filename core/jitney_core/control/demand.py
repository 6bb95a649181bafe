"""How many replicas the load calls for: its level and trend, its backlog, and its bursts."""

import math
from dataclasses import dataclass

from jitney_core.control.bursts import Bursts
from jitney_core.control.capacity import Capacity
from jitney_core.control.observation import Observation
from jitney_core.control.rates import Rates

# Against flapping, a count stands until it would be this many times as late as the aim.
_TOLERATED = 1.4
# Going down leaves this much room, so that the load which allowed it cannot undo it.
_ROOM = 1.02
# Of the aim. The next burst may be larger than any so far.
_FOR_BURSTS = 0.6
# A backlog is cleared within a start-up time, if not in less than this, and adds at most this share.
_CLEARING, _MOST_FOR_BACKLOG = 30.0, 0.3


@dataclass(frozen=True)
class Demand:
    offered: float = 0.0  # requests a second, as are the next three
    expected: float = 0.0  # by the time that a new replica would serve
    burst: float = 0.0  # the highest lately, if bursts decide the count
    capacity: float = math.inf  # of one replica
    least: int = 0  # fewer replicas than this are certainly too few
    needs: int = 0
    is_comfortable_with: int = 0


def demand_of(
    seen: Observation,
    rates: Rates,
    bursts: Bursts,
    capacity: Capacity,
    aim: float,
    lead: float,
    queue_size: int,
) -> Demand:
    expected, error, serves = rates.expected(lead), rates.error, capacity.rate_for(aim)
    # What arrives faster than the running replicas serve it stays in their queues until the new ones start.
    growth = max(rates.level - seen.reporting * capacity.peak, 0.0)
    waiting = max(seen.queue_depth - rates.level * capacity.survey.target.response.seconds, 0.0)
    backlog = min(waiting + growth * lead, queue_size * seen.reporting)
    clearing = min(backlog / max(lead, _CLEARING), _MOST_FOR_BACKLOG * expected)

    least = math.ceil((expected - 0.5 * error) / capacity.rate_for(_TOLERATED * aim))
    needs = math.ceil((expected + 0.5 * error + clearing) / serves)
    comfortable = math.ceil((_ROOM * expected + 1.5 * error + clearing) / serves)
    for_bursts = bursts.replicas(capacity, _FOR_BURSTS * aim)
    return Demand(
        offered=rates.level,
        expected=expected,
        burst=bursts.highest if for_bursts > needs else 0.0,
        capacity=serves,
        least=max(least, bursts.replicas(capacity, _TOLERATED * _FOR_BURSTS * aim)),
        needs=max(needs, for_bursts),
        is_comfortable_with=max(comfortable, for_bursts),
    )
