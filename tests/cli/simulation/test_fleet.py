import numpy as np
import pytest

from jitney.profiles.profile import Cost
from jitney.simulation.fleet import TUNING_LAG, Fleet
from jitney_core.spec.tuning import Tuning
from tests.cli.simulation.makings import decoder, encoder, random_trace, trace_at

SECOND_EACH = encoder(cost=Cost(fixed=1), max_batch_size=1)


def fleet_of(replicas, trace, profile=SECOND_EACH, startup=30, **tuning):
    fleet = Fleet(profile, trace, Tuning(**tuning), startup, seed=0, metered=False)
    fleet.begin_with(replicas)
    return fleet


def test_a_pod_is_billed_while_it_starts_and_serves_only_afterwards():
    fleet = fleet_of(1, trace_at([39.0] * 10 + [60.0] * 10, 100))
    fleet.run_until(10)
    fleet.scale(3)
    fleet.run_until(39.9)
    assert (fleet.ready, fleet.replicas) == (1, 3)
    fleet.run_until(40.1)
    assert fleet.ready == 3
    fleet.run_until(100)
    fleet.finish()
    assert fleet.finished[:10].tolist() == list(range(40, 50))
    assert (fleet.finished == 61).sum() == 3
    assert fleet.replica_seconds == pytest.approx(100 + 2 * 90)


def test_the_pods_furthest_from_ready_go_first():
    fleet = fleet_of(1, trace_at([], 100))
    for now, replicas in [(0, 2), (10, 3), (20, 2)]:
        fleet.run_until(now)
        fleet.scale(replicas)
    assert fleet.ready == 1
    fleet.run_until(31)
    assert (fleet.ready, fleet.replica_seconds) == (2, 31 + 31 + 10)


@pytest.mark.parametrize("seconds", [100, 5])
def test_a_draining_pod_finishes_its_queue_and_is_billed_until_then_or_the_end(seconds):
    fleet = fleet_of(2, trace_at([0.0] * 40, seconds))
    fleet.run_until(1)
    fleet.scale(1)
    drained = np.isfinite(fleet.finished).sum()
    fleet.run_until(seconds)
    fleet.finish()
    assert 10 < drained < 30
    assert np.isfinite(fleet.finished).all()
    assert fleet.replica_seconds == seconds + min(drained, seconds)


def test_a_tuning_reaches_every_pod_after_a_lag():
    times = [TUNING_LAG - 0.1, *range(10, 50, 2)]
    fleet = fleet_of(1, trace_at(times, 50), encoder(cost=Cost(fixed=0.01)), startup=5)
    fleet.tune(Tuning(queue_delay=0.5))
    fleet.scale(2)
    fleet.run_until(50)
    fleet.finish()
    assert fleet.finished - times == pytest.approx([0.01] + [0.51] * 20)


@pytest.mark.parametrize(("profile", "rate"), [(encoder(), 400), (decoder(kv_cache_tokens=256), 20)])
def test_every_request_is_served_or_shed_however_the_count_moves(profile, rate, monkeypatch):
    trace, replicas = random_trace(rate, count=600), []
    kind = type(fleet_of(1, trace, profile)._pods[0].replica)
    tune = kind.tune
    monkeypatch.setattr(kind, "tune", lambda self, tuning: replicas.append(self) or tune(self, tuning))
    fleet = fleet_of(2, trace, profile, startup=trace.seconds / 30, max_queue_size=4, queue_delay=0.01)
    for step, count in enumerate([1, 4, 2, 5, 1, 3, 3, 1], 1):
        fleet.scale(count)
        fleet.run_until(trace.seconds * step / 8)
    fleet.finish()
    assert 0 < np.isinf(fleet.finished).sum() == sum(replica.shed for replica in replicas) < 300
    assert (trace.times < fleet.first_token).all()
    assert (fleet.first_token <= fleet.finished).all()
