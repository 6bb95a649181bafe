import numpy as np
import pytest

from jitney.simulation.single import Closed, Open, play
from jitney_core.control.tuner import Tuner
from tests.core.control.simulated import encoder, reasons
from tests.core.control.traffic import RESNET, Fleet, Replica, fan_outs, poisson, spec_of

FAST, SLOW = encoder(RESNET.fixed, RESNET.per_row), encoder(0.1, 0.003)
NO_DELAY = spec_of(batching={"adaptive": False, "maxQueueDelay": "0"})


@pytest.mark.parametrize("rate", [0.5, 20, 150, 500, 1400])
def test_independent_arrivals_get_neither_a_delay_nor_regrouping(rate):
    assert play(spec_of(), FAST, [Open(min(400, 30_000 / rate), rate)]).changes == []


@pytest.mark.parametrize(("profile", "rate", "spread"), [(FAST, 80, 0.002), (SLOW, 8, 0.02)])
def test_fan_outs_get_a_lasting_delay_that_pays(profile, rate, spread):
    phases = [Open(60, rate, 8, spread), Open(100, rate, 8, spread)]
    tuned, plain = play(spec_of(), profile, phases), play(NO_DELAY, profile, phases)
    assert 1 <= len(tuned.changes) <= 3
    assert 0.5 * spread < tuned.levers.queue_delay < 2 * spread
    assert not tuned.levers.regroup
    assert tuned.latencies[1].mean() < 0.92 * plain.latencies[1].mean()
    assert np.quantile(tuned.latencies[1], 0.95) < np.quantile(plain.latencies[1], 0.95)


@pytest.mark.parametrize(
    ("profile", "spread", "sections"),
    [
        (FAST, 0.03, {}),
        (encoder(0.0001, 0.005), 0.0005, {}),
        (SLOW, 0.02, {"batching": {"maxQueueDelay": "2ms"}}),
        (SLOW, 0.02, {"objective": {"latency": "105ms"}}),
    ],
    ids=["slower than a batch", "nothing to share", "over the ceiling", "no slack"],
)
def test_fan_outs_get_no_delay_that_would_not_pay(profile, spread, sections):
    assert play(spec_of(**sections), profile, [Open(120, 16, 8, spread)]).changes == []


@pytest.mark.parametrize("after", [Open(30, 100), Open(120, 0.05)], ids=["busy", "a trickle"])
def test_the_delay_goes_when_the_bursts_end(after):
    played = play(spec_of(), FAST, [Open(30, 80, 8, 0.002), after])
    assert (reasons(played)[0], reasons(played)[-1]) == ("DelayRaised", "DelayLowered")
    assert played.levers.queue_delay == 0


def test_clients_that_send_again_at_once_are_regrouped():
    phases = [Closed(20, 8), Closed(10, 8)]
    tuned, plain = play(spec_of(), FAST, phases), play(NO_DELAY, FAST, phases)
    assert tuned.levers.regroup
    assert len(tuned.changes) == 1
    assert len(tuned.latencies[1]) > 1.25 * len(plain.latencies[1])


def test_regrouping_ends_with_the_closed_loop():
    played = play(spec_of(), SLOW, [Closed(30, 8), Open(40, 30)])
    assert reasons(played) == ["DelayRaised", "DelayLowered"]
    assert (played.levers.queue_delay, played.levers.regroup) == (0, False)


def test_a_lone_client_is_not_made_to_wait():
    assert play(spec_of(), SLOW, [Closed(60, 1)]).changes == []


def test_a_delay_that_is_not_adaptive_stays_at_its_ceiling():
    fleet = Fleet(spec_of(batching={"adaptive": False, "maxQueueDelay": "20ms"}))
    assert fleet.run(poisson(20, 0, 20), 20).queue_delay == 0.02


def test_a_lone_replica_tunes_itself_from_its_own_page():
    replica, tuner = Replica(), Tuner(spec_of(scaling={"minReplicas": 3}))
    for arrival in fan_outs(80, 8, 0.002, 0, 10):
        replica.send(arrival)
    for now in range(0, 11, 2):
        replica.run_until(now)
        replica.delay = tuner.update(replica.metrics.page().decode(), now).queue_delay
    assert 0.001 < replica.delay < 0.004
