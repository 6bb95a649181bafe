"""Loads are in multiples of the target, summed over the replicas."""

import pytest

from jitney.profiles.profile import Cost
from jitney.simulation.baselines import HpaOnQueue, HpaOnUtilization, Kpa, Ray
from jitney.simulation.fleet import Fleet
from jitney_core.spec.tuning import Tuning
from tests.cli.simulation.makings import encoder, spec, trace_at

SPEC = spec(scaling={"maxReplicas": 100})


def changes(kind, replicas, *stretches):
    """The new counts by time, for stretches of (seconds, load) and pods that are ready at once."""
    policy, now, made = kind(1.0), 0.0, {}
    policy.begin(SPEC, replicas)
    for seconds, load in stretches:
        for _ in range(round(seconds / kind.period)):
            now += kind.period
            if (wish := policy.wish(load, replicas, replicas, now)) != replicas:
                made[now] = replicas = wish
    return made


@pytest.mark.parametrize(
    ("replicas", "stretches", "expected"),
    [
        pytest.param(20, [(600, 21.9)], {}, id="within tolerance above"),
        pytest.param(20, [(600, 18.1)], {}, id="within tolerance below"),
        pytest.param(20, [(600, 22.1)], {15: 23}, id="past tolerance"),
        pytest.param(1, [(90, 50)], {15: 5, 30: 10, 45: 20, 60: 40, 75: 50}, id="up by 4 pods or 100%"),
        pytest.param(20, [(600, 2)], {300: 2}, id="down at once after 300 s"),
        pytest.param(20, [(90, 2), (15, 9), (600, 2)], {300: 9, 405: 2}, id="down to the highest wish"),
        pytest.param(11, [(15, 25), (15, 25)], {15: 22, 30: 25}, id="no pod from rounding"),
    ],
)
def test_hpa(replicas, stretches, expected):
    assert changes(HpaOnQueue, replicas, *stretches) == expected


@pytest.mark.parametrize(
    ("load", "expected"),
    [(14, 14), (10.5, 10), (6, 10), (1, 7), (3.5, 10)],
    ids=["up", "up within tolerance", "no reversal", "down", "down within tolerance"],
)
def test_hpa_takes_pods_without_metrics_as_idle_going_up_and_on_target_going_down(load, expected):
    policy = HpaOnQueue(1.0)
    assert [policy.wish(load, ready=4, replicas=10, now=15 * tick) for tick in range(1, 22)][-1] == expected


@pytest.mark.parametrize(
    ("replicas", "stretches", "expected"),
    [
        pytest.param(4, [(100, 4), (100, 5.9)], {102: 5, 132: 6}, id="follows the 60 s mean"),
        pytest.param(4, [(100, 4), (6, 7), (20, 1)], {102: 5, 112: 4}, id="no panic below 2x"),
        pytest.param(
            4, [(100, 4), (6, 10), (100, 4)], {102: 5, 106: 10, 168: 5, 170: 4}, id="panic holds for 60 s"
        ),
        pytest.param(1, [(100, 1), (2, 178)], {102: 60}, id="no limit going up"),
        pytest.param(
            16, [(100, 0.5)], {62: 8, 64: 4, 66: 2, 68: 1}, id="down by half after its first minute"
        ),
    ],
)
def test_kpa(replicas, stretches, expected):
    assert changes(Kpa, replicas, *stretches) == expected


def test_kpa_panics_for_as_long_as_the_ready_pods_are_too_few():
    policy = Kpa(1.0)
    for now in range(2, 202, 2):
        policy.wish(8, ready=2, replicas=8, now=now)
    assert [now for now in range(202, 264, 2) if policy.wish(1, ready=8, replicas=8, now=now) < 8] == [262]


@pytest.mark.parametrize(
    ("replicas", "stretches", "expected"),
    [
        pytest.param(2, [(100, 40)], {40: 40}, id="up after 30 s with no limit"),
        pytest.param(2, [(60, 2), (10, 50), (100, 2)], {}, id="a spike passes"),
        pytest.param(2, [(60, 2), (30, 11), (10, 2)], {100: 8}, id="to the 30 s mean"),
        pytest.param(9, [(700, 2)], {610: 2}, id="down after 600 s"),
        pytest.param(9, [(300, 2), (10, 23), (700, 2)], {940: 2}, id="a spike restarts the wait"),
    ],
)
def test_ray(replicas, stretches, expected):
    assert changes(Ray, replicas, *stretches) == expected


@pytest.mark.parametrize(
    ("kind", "target", "expected"),
    [(HpaOnUtilization, 0.3, 4), (HpaOnQueue, 0.7, 3), (Kpa, 0.7, 5), (Ray, 0.7, 5), (Kpa, 0.001, 100)],
)
def test_each_reads_its_own_metric_and_keeps_to_the_bounds(kind, target, expected):
    # Throughout, one request runs and two wait.
    profile = encoder(cost=Cost(fixed=100), max_batch_size=1)
    fleet, policy = Fleet(profile, trace_at([0, 0, 0], 60), Tuning(), 120, 0, metered=False), kind(target)
    fleet.begin_with(policy.begin(SPEC, 1))
    while fleet.now < 60:
        policy.step(fleet)
        fleet.run_until(fleet.now + kind.period)
    assert fleet.replicas == expected
