"""The replica count over minutes of simulated load."""

from dataclasses import replace

import pytest

from jitney.traces.shapes import generate
from jitney_core.control.cost import CostModel
from tests.core.control.simulated import Watched, encoder, llm, load, reasons
from tests.core.control.traffic import spec_of

# A replica's peak is 40/s, so that a long run needs few requests.
MODEL = encoder(0.16, 0.02)
SPEC = spec_of(objective={"latency": "1.5s"}, scaling={"maxReplicas": 40})


def replicas_at(outcome, time):
    return [moment.replicas for moment in outcome.timeline if moment.time <= time][-1]


@pytest.mark.parametrize(("replicas", "rate"), [(1, 20), (3, 90)])
def test_steady_load_keeps_its_count_even_across_a_restart_of_the_operator(replicas, rate):
    policy = Watched(replicas, scale_down_after=60, restart_at=200)
    outcome = policy.run(SPEC, MODEL, load(MODEL, (400, rate)))
    assert {moment.replicas for moment in outcome.timeline} == {replicas}
    assert outcome.attainment > 0.95


def test_steady_generation_changes_nothing():
    objective, profile = {"timeToFirstToken": "1s", "timePerOutputToken": "50ms"}, llm(500, 100)
    spec = spec_of(objective=objective, scaling={"maxReplicas": 9})
    outcome = Watched(2, scale_down_after=60).run(spec, profile, load(profile, (150, 20)))
    assert outcome.changes == []
    assert outcome.attainment > 0.95


@pytest.mark.parametrize("at", [120.5, 122.5, 124.5])
def test_a_fourfold_step_between_two_scrapes_gets_its_replicas_in_one_decision(at):
    outcome = Watched(2).run(SPEC, MODEL, load(MODEL, (at, 55), (220, 220)))
    rises = [time for time, change in outcome.changes if change.reason == "ScaledUp"]
    assert len(rises) == 1
    assert at < rises[0] <= at + 15
    assert 6 <= replicas_at(outcome, at + 15) <= 10
    # Until near the end, the first two replicas are still working off their own queues.
    assert outcome.met[-4000:].mean() > 0.95


def test_a_ramp_is_led_by_the_start_up_time():
    trace, policy = generate("ramp", 300, 900, 0, 0), Watched(4)
    outcome = policy.run(SPEC, MODEL, trace, startup=180)
    slope, demands = 0.75 * 300 / 900, [policy.decisions[time].findings.demand for time in range(500, 900, 5)]
    leads = sorted((demand.expected - demand.offered) / slope for demand in demands)
    assert 120 < leads[len(leads) // 2] < 300
    assert outcome.met[trace.times > 500].mean() > 0.95


def test_bursts_hold_a_floor_that_lapses_after_the_last():
    trace = load(MODEL, *[(100, 15), (20, 120)] * 4, (1800, 15))
    outcome = Watched().run(SPEC, MODEL, trace, startup=60)
    assert min(replicas_at(outcome, time) for time in range(250, 720, 5)) >= 3
    assert outcome.met[(trace.times > 300) & (trace.times < 480)].mean() > 0.9
    assert replicas_at(outcome, trace.seconds) == 1


def test_lateness_lowers_the_capacity_that_a_hopeful_cost_model_gave():
    def hopeful(seen):
        cost = CostModel(MODEL.cost.fixed / 1.3, MODEL.cost.per_row / 1.3)
        return replace(seen, profile=replace(seen.profile, cost=cost))

    spec, trace = spec_of(objective={"latency": "0.9s"}), load(MODEL, (400, 31))
    misled, informed = Watched(distort=hopeful), Watched()
    assert misled.run(spec, MODEL, trace).attainment < 0.95
    informed.run(spec, MODEL, trace)
    first, last, truth = misled.decisions[5], misled.last, informed.last
    assert first.findings.demand.capacity > 31 > last.findings.demand.capacity
    assert last.findings.demand.capacity == pytest.approx(truth.findings.demand.capacity, rel=0.25)


def test_a_fall_in_load_only_lowers_the_count():
    outcome = Watched(6, scale_down_after=60).run(SPEC, MODEL, load(MODEL, (120, 180), (300, 45)))
    assert set(reasons(outcome)) == {"ScaledDown"}
    assert outcome.changes[0][0] >= 180
    assert replicas_at(outcome, 420) == 2
    assert outcome.attainment > 0.95


def test_replicas_go_only_after_the_quiet_time():
    outcome = Watched(4, scale_down_after=60).run(SPEC, MODEL, load(MODEL, (70, 45)))
    assert (replicas_at(outcome, 55), replicas_at(outcome, 65)) == (4, 2)


def test_a_second_step_down_does_not_wait_out_the_quiet_time_again():
    outcome = Watched(4, scale_down_after=60).run(SPEC, MODEL, load(MODEL, (15, 75), (110, 0)))
    assert reasons(outcome) == ["ScaledDown"] * 2
    assert replicas_at(outcome, 110) == 1
