import re

import pytest

from jitney_core.control.cost import CostModel
from jitney_core.control.observation import Observer
from jitney_core.control.page import read_page
from jitney_core.control.policy import State, decide
from jitney_core.spec.tuning import Levers
from tests.core.control.traffic import RESNET, Fleet, Replica, metrics_of, poisson, spec_of

# A tenth of ResNet-50's speed, so that a test needs a tenth of the requests. Its peak is 160/s.
SLOW = CostModel(10 * RESNET.fixed, 10 * RESNET.per_row)
LLM = CostModel(fixed=0.01, per_row=0.0001, per_token=0.00005, per_context_token=0.0000001)


def fleet_of(replicas=1, latency="400ms", most=10):
    return Fleet(spec_of(objective={"latency": latency}, scaling={"maxReplicas": most}), replicas, SLOW)


def test_a_device_that_is_always_busy_but_has_room_gets_no_replica():
    fleet = fleet_of()
    decision = fleet.run(poisson(50, 0, 40), 40)
    assert fleet.changes == []
    assert (decision.verdict.met, decision.verdict.reason) == (True, "WithinObjective")


def test_a_step_in_load_gets_its_replicas_in_one_decision_counting_shed_requests():
    fleet = fleet_of()
    fleet.run(poisson(100, 0, 15), 15)
    assert 5 <= fleet.run(poisson(620, 15, 10), 10).replicas <= 7
    fleet.run(poisson(620, 25, 10), 10)
    (change,) = fleet.changes
    assert re.fullmatch(
        r"backlog \S+ against compute \S+; 6\d\d/s offered, 1\d\d/s a replica: 1 → \d replicas",
        change.message,
    )


def test_no_traffic_ends_at_the_floor():
    decision = fleet_of(replicas=4).run([], 60)
    assert (decision.replicas, decision.verdict.reason) == (1, "NoTraffic")


def test_a_partial_scrape_scales_up_but_never_down():
    assert fleet_of(replicas=3).run([], 90, silent=1).replicas == 3
    assert fleet_of(replicas=2).run(poisson(800, 0, 10), 10, silent=1).replicas > 2


@pytest.mark.parametrize("event", ["a counter reset", "a pod is replaced"])
def test_a_pod_that_starts_over_causes_no_jump(event):
    fleet = fleet_of(replicas=2)
    fleet.run(poisson(200, 0, 15), 15)
    fleet.replicas[1] = Replica(SLOW)
    if event == "a pod is replaced":
        fleet.names[1] = "new"
    fleet.run(poisson(200, 15, 30), 30)
    assert fleet.changes == []


def test_no_metrics_change_nothing():
    decision = fleet_of(replicas=3).run([], 90, silent=3)
    assert (decision.replicas, decision.verdict.reason) == (3, "MetricsUnavailable")


@pytest.mark.parametrize(("running", "bounded"), [(1, 2), (3, 3), (9, 4)])
def test_bounds_hold_with_no_metrics(running, bounded):
    spec = spec_of(scaling={"minReplicas": 2, "maxReplicas": 4})
    decision = decide(spec, State.resume(running, Levers(queue_delay=1.0)), None)
    assert (decision.replicas, decision.queue_delay) == (bounded, 0.05)


def test_the_ceiling_is_reported_with_the_count_needed():
    decision = fleet_of(most=2).run(poisson(480, 0, 20), 20)
    assert (decision.replicas, decision.verdict.reason) == (2, "AtMaxReplicas")
    assert re.search("[4-6] replicas are needed", decision.verdict.message)


def test_an_objective_below_compute_buys_replicas_only_for_the_backlog():
    fleet = fleet_of(latency="20ms")
    decision = fleet.run(poisson(50, 0, 20), 20)
    assert (decision.replicas, decision.verdict.reason) == (1, "ComputeExceedsObjective")
    assert fleet.run(poisson(200, 20, 20), 20).replicas in (2, 3)


def generating(rate, **objective):
    """Ten seconds of requests for 100 tokens after 500 of prompt, on a replica that keeps up."""
    metrics, observer = metrics_of(LLM, "continuous", rows=256, tokens=2048), Observer()
    observer.observe({"a": read_page(metrics.page().decode())}, 0)
    for _ in range(10 * rate):
        metrics.arrival_gap.observe(1 / rate)
        metrics.batch_size.observe(100)
        metrics.compute.observe(2)
        metrics.time_to_first_token.observe(0.05)
        metrics.time_per_output_token.observe(0.019)
        metrics.tokens.labels("prompt").inc(500)
        metrics.tokens.labels("output").inc(100)
        metrics.context_tokens.inc(55_000)
    seen = observer.observe({"a": read_page(metrics.page().decode())}, 10)
    spec = spec_of(objective=objective, scaling={"maxReplicas": 50})
    return decide(spec, decide(spec, State.resume(1), seen).state, seen)


# Each request adds 45.5 ms of work, so steps last 20 ms at 11/s and 50 ms at 17.6/s.
def test_generation_is_sized_by_its_tighter_objective():
    def replicas(rate, first_token, per_token):
        return generating(rate, timeToFirstToken=first_token, timePerOutputToken=per_token).replicas

    assert replicas(10, "1s", "50ms") == 1
    assert 3 <= replicas(40, "1s", "50ms") <= 4 < replicas(40, "1s", "20ms") <= 8
    assert replicas(40, "60ms", "50ms") >= 8


def test_a_newcomer_is_not_charged_for_generations_that_outlast_the_policys_memory():
    metrics, observer = metrics_of(LLM, "continuous", rows=256, tokens=2048), Observer()
    spec, state, capacities = spec_of(), State.resume(1), []
    for now, arrivals in [(0, 0), (60, 50), (120, 1)]:
        for _ in range(arrivals):
            metrics.arrival_gap.observe(1)
        metrics.batch_size.observe(50_000 * bool(now))
        decision = decide(spec, state, observer.observe({"a": read_page(metrics.page().decode())}, now))
        state = decision.state
        capacities.append(decision.findings and decision.findings.demand.capacity)
    assert capacities[2] == pytest.approx(capacities[1] / 2, rel=0.05)


def test_an_objective_left_out_is_derived_from_warm_up():
    first_token, per_token = generating(1, timeToFirstToken="1s").findings.target.limits
    assert (first_token.seconds, first_token.derived) == (1, False)
    assert (per_token.seconds, per_token.derived) == (0.12, True)
