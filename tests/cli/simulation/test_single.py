"""The expected figures come from a separate simulation of a ResNet-50 on a GPU, 60 s for each."""

import numpy as np
import pytest

from jitney.profiles.store import load_profile
from jitney.simulation.single import Closed, Open, play
from tests.cli.simulation.makings import spec

DELAYS = (0, 1, 2, 5, 20, 50)


def latencies(delay, *phases):
    fixed = spec(batching={"adaptive": False, "maxQueueDelay": f"{delay}ms"})
    return play(fixed, load_profile("resnet-50-gpu"), phases).latencies


@pytest.mark.parametrize(
    ("traffic", "p95s", "within"),
    [
        (Open(120, 20), (8.0, 8.5, 8.2, 10.5, 25.9, 56.0), 0.1),  # expected from only 1,200 requests
        (Open(15, 500), (13.1, 13.0, 13.1, 13.3, 30.6, 65.9), 0.03),
        (Open(15, 1400), (33.6, 33.5, 33.5, 33.5, 38.7, 43.8), 0.04),
        (Open(60, 80, group=8, spread=0.002), (15.0, 14.3, 12.8, 15.7, 32.1, 64.0), 0.03),
    ],
)
def test_latency_under_each_fixed_delay(traffic, p95s, within):
    found = [1000 * np.percentile(latencies(delay, traffic)[0], 95) for delay in DELAYS]
    assert found == pytest.approx(p95s, rel=within)


def test_throughput_of_closed_loop_clients_under_each_fixed_delay():
    found = [len(latencies(delay, Closed(4, clients=8))[0]) / 4 for delay in DELAYS]
    assert found == pytest.approx((620, 827, 749, 585, 279, 136), rel=0.03)


def test_a_phase_gives_the_same_result_wherever_it_stands():
    [alone], [_, second] = latencies(2, Open(7, 100)), latencies(2, Closed(1, 8), Open(7, 100))
    assert second[20:] == pytest.approx(alone[20:])
