"""Every policy on one trace."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

from jitney.simulation.baselines import AUTOSCALERS, Autoscaler
from jitney.simulation.policies import Jitney
from jitney.simulation.run import Outcome, Scenario, first_that, simulate, smallest_fixed
from jitney.simulation.sizing import ADVISED, LoadTest, load_test

POLICIES = ("jitney", *AUTOSCALERS, "static")

# A sweep tries targets this far apart, from twice a replica's limit down to a thousandth of it.
_RUNG, RUNGS = 2 ** (1 / 4), (-4, 40)
_LOWEST = 1e-6  # for a metric that the load test left at zero


def compare(scenario: Scenario, policies: Sequence[str], sweep: bool) -> Iterator[Outcome]:
    """Each autoscaler gets the target that a load test suggests or, with `sweep`, the best in hindsight."""
    test, share = cache(partial(load_test, scenario)), scenario.target.share
    for policy in policies:
        if policy == "jitney":
            yield simulate(scenario, Jitney())
        elif policy == "static":
            guess = math.ceil(len(scenario.trace) / max(scenario.trace.seconds, 1e-9) / test().rate)
            yield smallest_fixed(scenario, guess)
        else:
            tries = (_run(scenario, kind, test(), sweep) for kind in AUTOSCALERS[policy])
            yield max(tries, key=partial(_merit, share))


def target_at(kind: type[Autoscaler], test: LoadTest, rung: float) -> float:
    """Rung 0 is the metric at a replica's limit. Later rungs are lower, and so buy more replicas."""
    return float(max(kind.read(test.averages), _LOWEST) / _RUNG**rung)


def _advised_target(kind: type[Autoscaler], test: LoadTest) -> float:
    """The safer of two readings of the advice.

    Queues grow so steeply near the limit that a share of the metric leaves little spare capacity. And a
    device that batches is almost as busy at a share of the rate, so that target would never be passed.
    """
    return min(ADVISED * target_at(kind, test, 0), max(kind.read(test.eased), _LOWEST))


def _run(scenario: Scenario, kind: type[Autoscaler], test: LoadTest, sweep: bool) -> Outcome:
    best = simulate(scenario, kind(_advised_target(kind, test)))

    def meets(rung: int) -> bool:
        nonlocal best
        outcome = simulate(scenario, kind(target_at(kind, test, rung)))
        best = max(best, outcome, key=partial(_merit, scenario.target.share))
        return outcome.attainment >= scenario.target.share

    if sweep:
        first_that(meets, *RUNGS, guess=0)
    return best


def _merit(share: float, outcome: Outcome) -> tuple[float, float]:
    """Meeting the objective comes first, then the cost."""
    return min(outcome.attainment, share), -outcome.replica_seconds
