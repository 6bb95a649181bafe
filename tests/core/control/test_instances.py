from dataclasses import replace

import pytest

from jitney_core.control.policy import State, decide
from jitney_core.spec.tuning import Levers
from tests.core.control.simulated import Watched, encoder, load, reasons
from tests.core.control.traffic import spec_of

SPEC = spec_of(objective={"latency": "1s"})


def run(rate, seconds=120, spec=SPEC, distort=lambda seen: seen, **fields):
    """One instance serves 160/s at most."""
    profile, policy = encoder(0.04, 0.005, **fields), Watched(distort=distort)
    return policy.run(spec, profile, load(profile, (seconds, rate))), policy.last.levers.instances


def test_a_backlog_on_an_idle_device_gets_an_instance_that_clears_it():
    outcome, instances = run(240, device_share=0.4, max_instances=4)
    assert instances >= 2
    assert reasons(outcome)[0] == "InstancesRaised"
    assert outcome.met[-5000:].all()


@pytest.mark.parametrize(
    ("rate", "device_share", "most", "instances"),
    [(600, 0.1, 2, 2), (600, 0.1, 1, 1), (240, 1.0, 4, 1), (5, 0.4, 4, 1)],
    ids=["at the bound", "only one allowed", "a full device", "no backlog"],
)
def test_no_instance_is_added_without_room_and_need(rate, device_share, most, instances):
    outcome, _ = run(rate, 60, device_share=device_share, max_instances=most)
    assert reasons(outcome) == ["InstancesRaised"] * (instances - 1)


def test_an_instance_that_adds_no_throughput_is_taken_back_and_not_soon_tried_again():
    def seems_idle(seen):
        return replace(seen, traffic=replace(seen.traffic, active_seconds=seen.traffic.active_seconds / 2))

    outcome, _ = run(240, 200, distort=seems_idle, max_instances=4)
    assert reasons(outcome) == ["InstancesRaised", "InstancesLowered"]


def test_the_specs_count_is_not_tuned():
    outcome, instances = run(600, 40, spec_of(batching={"instances": 2}), device_share=0.1, max_instances=4)
    assert (instances, reasons(outcome)) == (2, ["InstancesRaised"])


def test_the_specs_count_goes_with_its_field():
    pinned = decide(spec_of(batching={"instances": 3}), State.resume(1), None)
    freed = decide(spec_of(), pinned.state, None)
    assert (pinned.levers.instances, freed.levers.instances) == (3, 1)
    assert [change.reason for change in freed.changes] == ["InstancesLowered"]


def test_a_tuned_count_outlasts_a_restart_of_the_operator():
    assert decide(spec_of(), State.resume(1, Levers(instances=3)), None).levers.instances == 3
