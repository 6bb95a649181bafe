import pytest

from jitney_core.control.forecast import DelayForecast
from jitney_core.scheduling.batching import BatchRule
from tests.core.control.traffic import RESNET, Replica, fan_outs, p95, poisson

BOUNDS = BatchRule(32, delay=0.05)
CLUMPS = sorted(fan_outs(80, 8, 0.002, 0, 10))


def forecast_after(arrivals, forecast=None):
    forecast = forecast or DelayForecast()
    for arrival in arrivals:
        forecast.arrived(arrival, 1, 0)
    return forecast


@pytest.mark.parametrize("delay", [0, 0.001, 0.002])
def test_the_forecast_is_what_a_replica_gives_with_that_delay(delay):
    replica = Replica()
    replica.delay = delay
    for arrival in CLUMPS:
        replica.send(arrival)
    replica.run_until(11)
    forecast = forecast_after(CLUMPS).latencies(RESNET, BOUNDS)
    assert forecast[delay] == pytest.approx(p95(replica.latencies), rel=0.1)


@pytest.mark.parametrize(
    "arrivals",
    [[], CLUMPS[:16], list(poisson(80, 0, 20)), [*poisson(10, 0, 20), *poisson(500, 20, 1)], [1.0] * 500],
    ids=["none", "too few", "independent", "a step in rate", "a stopped clock"],
)
def test_only_clumps_have_a_forecast(arrivals):
    assert forecast_after(arrivals).latencies(RESNET, BOUNDS) == {}


def test_the_forecast_ends_with_the_clumps():
    forecast = forecast_after(CLUMPS)
    assert forecast.latencies(RESNET, BOUNDS)
    assert not forecast_after(poisson(80, 10, 4), forecast).latencies(RESNET, BOUNDS)


def test_a_lower_ceiling_applies_with_no_new_arrival():
    forecast = forecast_after(CLUMPS)
    assert max(forecast.latencies(RESNET, BOUNDS)) > 0.0011
    assert max(forecast.latencies(RESNET, BatchRule(32, delay=0.0011))) == 0.0011
