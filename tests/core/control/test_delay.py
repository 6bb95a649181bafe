from statistics import fmean

import pytest

from jitney_core.control.cost import CostModel
from jitney_core.control.tuner import Tuner
from tests.core.control.traffic import RESNET, Fleet, Replica, fan_outs, p95, poisson, spec_of

SLOW = CostModel(fixed=0.1, per_row=0.003)


def with_no_delay(arrivals, cost):
    replica = Replica(cost)
    for arrival in arrivals:
        replica.send(arrival)
    replica.run_until(max(arrivals) + 10)
    return replica.latencies


@pytest.mark.parametrize("rate", [0.5, 20, 150, 500, 1400])
def test_independent_arrivals_never_get_a_delay(rate):
    fleet, seconds = Fleet(spec_of()), min(600, 40_000 / rate)
    fleet.run(poisson(rate, 0, seconds), seconds)
    assert fleet.changes == []


@pytest.mark.parametrize(("cost", "rate", "spread"), [(RESNET, 80, 0.002), (SLOW, 8, 0.02)])
def test_fan_outs_get_one_delay_that_pays(cost, rate, spread):
    arrivals, fleet = list(fan_outs(rate, 8, spread, 0, 300)), Fleet(spec_of(), cost=cost)
    decision = fleet.run(arrivals, 300)
    assert [change.reason for change in fleet.changes] == ["DelayRaised"]
    assert 0.7 * spread < decision.queue_delay < 2 * spread
    assert fmean(fleet.replicas[0].latencies) < 0.92 * fmean(with_no_delay(arrivals, cost))
    assert p95(fleet.replicas[0].latencies) < p95(with_no_delay(arrivals, cost))


@pytest.mark.parametrize(
    ("cost", "spread", "sections"),
    [
        (RESNET, 0.03, {}),
        (CostModel(fixed=0.001, per_row=0.005), 0.0005, {}),
        (SLOW, 0.02, {"batching": {"maxQueueDelay": "5ms"}}),
        (SLOW, 0.02, {"objective": {"latency": "105ms"}}),
    ],
    ids=["slower than a batch", "nothing to share", "over the ceiling", "no slack"],
)
def test_fan_outs_get_no_delay_that_would_not_pay(cost, spread, sections):
    fleet = Fleet(spec_of(**sections), cost=cost)
    fleet.run(fan_outs(16, 8, spread, 0, 120), 120)
    assert fleet.changes == []


@pytest.mark.parametrize("rate", [100, 0.001])
def test_the_delay_falls_back_when_the_bursts_end(rate):
    fleet = Fleet(spec_of())
    assert fleet.run(fan_outs(80, 8, 0.002, 0, 15), 15).queue_delay > 0
    assert fleet.run(poisson(rate, 15, 60), 60).queue_delay == 0
    assert [change.reason for change in fleet.changes] == ["DelayRaised", "DelayLowered"]


def test_a_client_that_sends_in_rounds_gets_each_round_in_one_batch():
    fleet = Fleet(spec_of())
    (replica,) = fleet.replicas
    replica.round = [0.00012 * place for place in range(1, 9)]
    replica.send(0)
    fleet.run([], 10)
    before = len(replica.latencies)
    fleet.run([], 60)
    assert (len(replica.latencies) - before) / 60 > 1.25 * before / 10
    assert len(fleet.changes) == 1


def test_a_delay_that_is_not_adaptive_stays_at_its_ceiling():
    fleet = Fleet(spec_of(batching={"adaptive": False, "maxQueueDelay": "20ms"}))
    assert fleet.run(poisson(20, 0, 30), 30).queue_delay == 0.02


def test_a_lone_replica_tunes_itself_from_its_own_page():
    replica, tuner = Replica(), Tuner(spec_of(scaling={"minReplicas": 3}))
    for arrival in fan_outs(80, 8, 0.002, 0, 10):
        replica.send(arrival)
    for now in range(0, 11, 2):
        replica.run_until(now)
        replica.delay = tuner.update(replica.metrics.page().decode(), now).queue_delay
    assert 0.001 < replica.delay < 0.004
