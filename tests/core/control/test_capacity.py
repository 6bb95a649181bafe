"""The curves, and the prefill budget that follows from them, against the simulator."""

import pytest

from jitney.simulation.policies import Static
from jitney.simulation.run import Scenario, simulate
from tests.core.control.simulated import Watched, encoder, llm, load, reasons
from tests.core.control.traffic import spec_of


def streaming(first_token, per_token):
    return {"timeToFirstToken": first_token, "timePerOutputToken": per_token}


class Frozen(Static):
    def __init__(self, tuning):
        super().__init__(1)
        self._changed = tuning

    def step(self, fleet):
        fleet.tune(fleet.tuning.model_copy(update=self._changed))
        return ()


def attainment(spec, profile, rate, requests, **tuning):
    return simulate(
        Scenario(spec, profile, load(profile, (requests / rate, rate))), Frozen(tuning)
    ).attainment


@pytest.mark.parametrize(
    ("profile", "objective", "rate", "requests"),
    [
        (encoder(0.045, 0.005), {"latency": "150ms"}, 20, 20_000),
        (encoder(0.045, 0.005), {"latency": "300ms"}, 20, 20_000),
        (encoder(0, 0.01), {"latency": "50ms"}, 20, 20_000),
        (llm(500, 100), streaming("1s", "50ms"), 5, 2000),
        (llm(500, 100), streaming("1s", "20ms"), 5, 2000),
        (llm(500, 100), streaming("150ms", "100ms"), 5, 2000),
    ],
)
def test_a_replica_meets_the_objective_at_its_capacity_and_not_well_above(profile, objective, rate, requests):
    spec, policy = spec_of(objective=objective), Watched()
    policy.run(spec, profile, load(profile, (100, rate)))
    capacity, budget = policy.last.findings.demand.capacity, policy.last.levers.prefill_budget
    assert attainment(spec, profile, 0.9 * capacity, requests, prefill_budget=budget) > 0.95
    assert attainment(spec, profile, 1.6 * capacity, requests, prefill_budget=budget) < 0.95


def test_long_prompts_with_short_answers_get_a_prefill_budget_that_pays():
    spec, profile, policy = spec_of(objective=streaming("5s", "40ms")), llm(3000, 12), Watched()
    outcome = policy.run(spec, profile, load(profile, (200, 2)))
    assert reasons(outcome)[0] == "PrefillBudgetLowered"
    assert len(outcome.changes) <= 2
    budget = policy.last.levers.prefill_budget
    assert attainment(spec, profile, 2, 600) < 0.9 < attainment(spec, profile, 2, 600, prefill_budget=budget)


def test_short_prompts_get_no_prefill_budget():
    spec, profile = spec_of(objective=streaming("1s", "50ms")), llm(50, 200)
    assert Watched().run(spec, profile, load(profile, (60, 4))).changes == []
