import pytest

from jitney.profiles.profile import Cost
from jitney.simulation.compare import compare
from jitney.simulation.run import Scenario
from jitney.simulation.sizing import load_test
from jitney.traces.shapes import generate
from tests.cli.simulation.makings import encoder, spec, trace_at

SPEC = spec(objective={"latency": "5s"}, scaling={"maxReplicas": 8})
BATCHING = encoder(cost=Cost(fixed=0.64, per_row=0.16), max_batch_size=16)


def test_the_load_test_agrees_with_queueing_theory():
    profile = encoder(cost=Cost(fixed=1), max_batch_size=1)
    test = load_test(Scenario(SPEC, profile, trace_at([0], 1)))
    # In M/D/1, 95% wait at most 4 service times at a load of about 0.7.
    assert test.rate == pytest.approx(0.7, abs=0.04)
    for load, averages in [(test.rate, test.averages), (0.7 * test.rate, test.eased)]:
        queued = load**2 / (2 * (1 - load))
        assert averages == pytest.approx((load, queued, load + queued), rel=0.15)


def test_the_default_targets_let_every_autoscaler_follow_a_daily_cycle():
    scenario = Scenario(SPEC, BATCHING, generate("daily", 15, 3600, 0, 0, seed=1), startup=180)
    attainments = [outcome.attainment for outcome in compare(scenario, ["hpa", "kpa", "ray"], sweep=False)]
    assert min(attainments) > 0.95


def test_a_sweep_finds_a_cheaper_target_that_meets_the_objective():
    scenario = Scenario(SPEC, BATCHING, generate("steady", 10, 600, 0, 0))
    [advised], [swept] = (compare(scenario, ["ray"], sweep) for sweep in (False, True))
    assert swept.attainment >= 0.95
    assert swept.replica_seconds < advised.replica_seconds
