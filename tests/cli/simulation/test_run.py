from itertools import product

import numpy as np
import pytest

from jitney.profiles.profile import Cost
from jitney.simulation.baselines import HpaOnQueue, Kpa, Ray
from jitney.simulation.policies import Jitney, Static
from jitney.simulation.run import Scenario, first_that, simulate, smallest_fixed
from tests.cli.simulation.makings import decoder, encoder, random_trace, spec, trace_at

SCALING = {"maxReplicas": 8}
EDGES = {
    "one request": trace_at([3], 10, 5, 5),
    "no requests": trace_at([], 10),
    "no length": trace_at([0, 0], 0, 5, 5),
    "a request at each end": trace_at([0, 30], 30, 5, 5),
    "empty opening": trace_at([400, 401], 402, 5, 5),
    "no tokens": trace_at([1, 2], 10, 0, 0),
    "too many tokens": trace_at([1, 20], 30, 2**31 - 1, 2**31 - 1),
}


def test_first_that_finds_the_boundary_from_any_guess_and_tries_nothing_twice():
    for boundary, guess in product(range(-6, 43), range(-8, 45, 3)):
        tried = []
        found = first_that(lambda n, log=tried, first=boundary: log.append(n) or n >= first, -4, 40, guess)
        assert found == min(max(boundary, -4), 40)
        assert found in tried
        assert min(tried) >= -4
        assert max(tried) <= 40
        assert len(set(tried)) == len(tried) <= (2 if guess == boundary else 12)


@pytest.mark.parametrize("edge", EDGES)
@pytest.mark.parametrize(
    "profile", [encoder(max_context_tokens=512), decoder()], ids=["dynamic", "continuous"]
)
def test_every_policy_serves_an_odd_trace(edge, profile):
    scenario = Scenario(spec(scaling=SCALING), profile, EDGES[edge])
    for policy in (Jitney(), HpaOnQueue(5), Kpa(5), Ray(5), Static(1)):
        outcome = simulate(scenario, policy)
        assert (outcome.shed, len(outcome.latency)) == (0, len(scenario.trace)), policy.name
        assert outcome.replica_seconds == pytest.approx(scenario.trace.seconds), policy.name


@pytest.mark.parametrize("kind", [encoder, decoder])
def test_a_huge_batch_size_is_only_a_bound_that_is_never_reached(kind):
    trace = random_trace(20, count=50)
    huge, ample = (simulate(Scenario(spec(), kind(max_batch_size=n), trace), Jitney()) for n in (2**20, 64))
    assert huge.latency == pytest.approx(ample.latency)


def test_only_requests_that_do_not_fit_the_context_are_cut():
    trace = trace_at([0] * 5, 1, prompts=[10, 500, 900, 900, 0], outputs=[500, 10, 10, 900, 900])
    cut = Scenario(spec(), decoder(max_context_tokens=512), trace).requests
    assert cut.prompt_tokens.tolist() == [10, 500, 502, 256, 1]
    assert cut.output_tokens.tolist() == [500, 10, 10, 256, 511]


def test_overhead_counts_against_the_objective_and_a_shed_request_misses_it():
    profile = encoder(cost=Cost(fixed=1), max_batch_size=1, overhead=0.5)
    limits = spec(objective={"latency": "2s"}, batching={"maxQueueSize": 1})
    outcome = simulate(Scenario(limits, profile, trace_at([0, 0.25, 0.5, 5], 10)), Static(1))
    assert outcome.latency.tolist() == [1.5, 2.25, np.inf, 1.5]
    assert (outcome.attainment, outcome.shed) == (0.5, 1)


@pytest.mark.parametrize(("first", "each", "met"), [(300, 110, True), (290, 110, False), (300, 90, False)])
def test_generation_must_meet_both_limits(first, each, met):
    limits = spec(objective={"timeToFirstToken": f"{first}ms", "timePerOutputToken": f"{each}ms"})
    profile = decoder(cost=Cost(fixed=0.095, per_token=0.002))
    assert simulate(Scenario(limits, profile, trace_at([1], 9, 100, 5)), Static(1)).met.tolist() == [met]


def test_policies_open_with_the_fixed_count_that_the_first_minutes_need():
    times = np.concatenate([np.arange(0, 300, 0.5), np.arange(300.5, 600, 0.2)])
    profile = encoder(cost=Cost(fixed=1), max_batch_size=1)
    scenario = Scenario(spec(objective={"latency": "5s"}, scaling=SCALING), profile, trace_at(times, 600))
    assert simulate(scenario, Ray(1)).timeline[0].ready == 3
    fixed = smallest_fixed(scenario)
    assert fixed.attainment >= 0.95 > simulate(scenario, Static(fixed.timeline[0].ready - 1)).attainment
