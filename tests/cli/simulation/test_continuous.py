import numpy as np
import pytest

from jitney.simulation.continuous import ContinuousReplica
from jitney_core.spec.tuning import Tuning
from tests.cli.simulation.makings import between, decoder, random_trace, serve
from tests.cli.simulation.real import RealReplica

# The profile's fields, the tuning's, and the rate.
CASES = {
    "plenty": ({}, {}, 8),
    "tight cache": ({"kv_cache_tokens": 512}, {}, 6),
    "cache tight at times": ({"kv_cache_tokens": 1200}, {}, 8),
    "prefill budget": ({}, {"prefill_budget": 16}, 8),
    "admission delay": ({"max_batch_size": 3}, {"queue_delay": 0.3}, 2),
    "full slots": ({"max_batch_size": 3}, {}, 6),
    "shedding": ({"max_batch_size": 4}, {"max_queue_size": 3}, 10),
    "everything": (
        {"kv_cache_tokens": 384, "max_batch_size": 6},
        {"prefill_budget": 24, "queue_delay": 0.1, "max_queue_size": 6},
        6,
    ),
}


def case(name, seed):
    fields, levers, rate = CASES[name]
    return decoder(**fields), Tuning(**levers), random_trace(rate, 120, seed, longest_prompt=200)


def counts(replica):
    return replica.shed, replica.preemptions, replica.written


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CASES)
def test_skipping_ahead_changes_nothing_for_any_request(name, seed):
    profile, tuning, trace = case(name, seed)
    fast, slow = (ContinuousReplica(profile, tuning, skip_ahead=skips) for skips in (True, False))
    skipped, stepped = serve(fast, trace, period=1.3), serve(slow, trace, period=1.3)
    np.testing.assert_allclose(skipped[:-1], stepped[:-1], atol=1e-9)
    assert counts(fast) == counts(slow)
    assert skipped.batches[:, 0].sum() == len(stepped.batches) > len(skipped.batches)
    # Or the case would not test what its name says.
    assert fast.preemptions or not 0 < profile.kv_cache_tokens <= 512
    assert bool(fast.shed) == (tuning.max_queue_size < 10)
    assert skipped.window.any() == bool(tuning.queue_delay)


@pytest.mark.parametrize("name", CASES)
def test_it_serves_as_the_real_engine_does(name):
    profile, tuning, trace = case(name, seed=9)
    served, real = serve(ContinuousReplica(profile, tuning), trace), RealReplica(profile, tuning, trace)
    assert dict(zip(served.ids.tolist(), served.finished, strict=True)) == pytest.approx(real.finished)
    timings = [real.timings[number] for number in served.ids]
    assert served.window == pytest.approx([timing.window for timing in timings], abs=1e-9)
    assert served.finished - served.started == pytest.approx([timing.compute for timing in timings])


def test_totals_are_the_time_spent_so_far():
    profile, tuning, trace = case("shedding", seed=0)
    whole, replica = serve(ContinuousReplica(profile, tuning), trace), ContinuousReplica(profile, tuning)
    replica.offer(between(trace, -1, now := float(trace.times[85])))
    replica.run_until(now)
    steps, *_, seconds, ends = whole.batches.T
    spans = (ends - steps * seconds, ends), (whole.arrived, whole.started), (whole.arrived, whole.finished)
    assert replica.queue_depth
    assert replica.shed
    # A request that ends with the step in flight is counted to its end.
    assert replica.totals(now) == pytest.approx(
        [np.diff(np.minimum(span, now), axis=0).sum() for span in spans], rel=0.001
    )
