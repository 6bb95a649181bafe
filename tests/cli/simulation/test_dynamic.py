import numpy as np
import pytest

from jitney.profiles.profile import Cost
from jitney.simulation.dynamic import DynamicReplica
from jitney_core.spec.tuning import Tuning
from tests.cli.simulation.makings import between, encoder, random_trace, serve, trace_at
from tests.cli.simulation.real import RealReplica

DELAYS = {"none": {}, "delay": {"queue_delay": 0.02}, "regroup": {"queue_delay": 0.02, "regroup": True}}


@pytest.mark.parametrize("delay", DELAYS)
@pytest.mark.parametrize("preferred", [(), (2, 5, 64)])
@pytest.mark.parametrize("tokens", [0, 35, 120])
@pytest.mark.parametrize("queue", [3, 12, 1024])
def test_it_runs_the_batches_that_the_real_engine_runs(delay, preferred, tokens, queue):
    profile, trace = encoder(max_batch_tokens=tokens), random_trace(150, count=120)
    tuning = Tuning(preferred_batch_sizes=preferred, max_queue_size=queue, **DELAYS[delay])
    replica, real = DynamicReplica(profile, tuning), RealReplica(profile, tuning, trace)
    served = serve(replica, trace)
    assert served.batches[:, 1:3].tolist() == [[batch.rows, batch.tokens] for batch in real.batches]
    assert dict(zip(served.ids.tolist(), served.finished, strict=True)) == pytest.approx(real.finished)
    assert replica.shed == len(trace) - len(real.finished)
    assert bool(replica.shed) == (queue < 1024)


@pytest.mark.parametrize(
    ("instances", "device_share", "ends"),
    [(1, 0.25, [1, 2, 3, 4]), (2, 1.0, [1, 2, 3, 4]), (2, 0.25, [1, 1.25, 2, 2.25])],
)
def test_instances_overlap_on_the_host_and_take_turns_on_the_device(instances, device_share, ends):
    profile = encoder(cost=Cost(fixed=1), max_batch_size=1, device_share=device_share)
    replica = DynamicReplica(profile, Tuning(instances=instances))
    assert serve(replica, trace_at([0, 0, 0, 0], 4)).finished.tolist() == ends
    assert replica.totals(10).busy == 4 * device_share


def test_regrouping_waits_only_for_callers_that_have_been_answered():
    profile = encoder(cost=Cost(fixed=1), device_share=0.01)
    replica = DynamicReplica(profile, Tuning(instances=2, regroup=True, queue_delay=0.3))
    # The third finds a free instance and nobody answered. The fourth waits for the first two to return,
    # and then, from 1.2, for the third.
    served = serve(replica, trace_at([0, 0, 0.2, 1.1], 3))
    assert served.started == pytest.approx([0, 0, 0.2, 1.5])


def test_totals_are_the_time_spent_so_far():
    profile, trace = encoder(), random_trace(150)
    tuning, now = Tuning(max_queue_size=12), float(trace.times[85])
    whole, replica = serve(DynamicReplica(profile, tuning), trace), DynamicReplica(profile, tuning)
    replica.offer(between(trace, -1, now))
    replica.run_until(now)
    seconds, ends = whole.batches[:, 4:].T
    spans = (ends - seconds, ends), (whole.arrived, whole.started), (whole.arrived, whole.finished)
    assert replica.queue_depth
    assert replica.shed
    assert replica.totals(now) == pytest.approx(
        [np.diff(np.minimum(span, now), axis=0).sum() for span in spans]
    )


def test_jitter_varies_a_batch_and_keeps_its_mean():
    replica = DynamicReplica(encoder(cost=Cost(fixed=0.1), jitter=0.2), Tuning())
    seconds = serve(replica, trace_at(range(1000), 1000), period=500).batches[:, 4]
    assert (seconds.mean(), seconds.std()) == pytest.approx((0.1, 0.02), rel=0.05)
