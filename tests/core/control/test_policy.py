"""Properties that hold for any observations."""

import math
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitney_core.control.cost import CostModel
from jitney_core.control.histogram import Histogram
from jitney_core.control.observation import Observation
from jitney_core.control.page import Profile, Traffic
from jitney_core.control.policy import State, decide
from tests.core.control.traffic import spec_of

BOUNDS = (0.001, 0.01, 0.1, math.inf)

amounts = st.just(0.0) | st.floats(1e-9, 1e12) | st.floats(1e-4, 1)
histograms = st.builds(
    lambda counts, total: Histogram(BOUNDS, tuple(accumulate(counts)), total),
    st.lists(st.integers(0, 1000), min_size=4, max_size=4),
    amounts,
)
costs = st.builds(CostModel, amounts, amounts, amounts, amounts)
observations = st.builds(
    Observation,
    seconds=st.floats(1, 60),
    reporting=st.integers(1, 10),
    complete=st.booleans(),
    traffic=st.builds(Traffic, *[histograms] * 8, *[amounts] * 6),
    started=amounts,
    queue_depth=amounts,
    queue_delay=amounts,
    profile=st.builds(
        Profile,
        st.just("generate"),
        st.sampled_from(["dynamic", "continuous"]),
        st.integers(1, 512),
        amounts,
        costs,
        costs,
    ),
)
specs = st.builds(
    lambda objective: spec_of(objective=objective, scaling={"minReplicas": 2, "maxReplicas": 9}),
    st.sampled_from([{}, {"latency": "80ms", "timeToFirstToken": "1s", "percentile": 99.9}]),
)
seeded = settings(derandomize=True, deadline=None, max_examples=100)


@seeded
@given(specs, st.integers(0, 20), st.lists(st.none() | observations, max_size=6))
def test_decisions_stay_in_bounds_and_only_full_knowledge_scales_down(spec, running, sequence):
    decision = decide(spec, State.resume(running), None)
    for seen in sequence:
        before, decision = decision, decide(spec, decision.state, seen, scale_down_after=30)
        assert 2 <= decision.replicas <= 9
        assert 0 <= decision.queue_delay <= 0.05
        assert decision.replicas >= before.replicas or seen.complete
        moved = (decision.replicas, decision.queue_delay) != (before.replicas, before.queue_delay)
        assert bool(decision.changes) == moved


@seeded
@given(specs, st.integers(2, 9), observations)
def test_steady_load_settles_the_replicas(spec, running, seen):
    state, counts = State.resume(running), []
    for _ in range(40):
        state = decide(spec, state, seen, scale_down_after=10).state
        counts.append(state.replicas.count)
    assert len(set(counts[25:])) == 1


@pytest.mark.parametrize(
    ("scaling", "running", "message"),
    [
        ({"minReplicas": 2, "maxReplicas": 3}, 1, "set by scaling.minReplicas: 1 → 2 replicas"),
        ({"minReplicas": 2, "maxReplicas": 3}, 5, "set by scaling.maxReplicas: 5 → 3 replicas"),
        ({"minReplicas": 2}, 5, "set by scaling.minReplicas: 5 → 2 replicas"),
    ],
)
def test_a_count_that_the_spec_forces_names_its_field(scaling, running, message):
    (change,) = decide(spec_of(scaling=scaling), State.resume(running), None).changes
    assert change.message == message
