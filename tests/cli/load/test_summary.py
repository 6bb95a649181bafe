import pytest

from jitney.load.client import Result
from jitney.load.loads import Run
from jitney.load.summary import Objective, summarize


def run_of(*results: Result) -> Run:
    failed = sum(bool(result.failure) for result in results)
    return Run("load", 10, results=list(results), answered=len(results) - failed, failed=failed, seconds=10)


def answer(first_token: float, ended: float, sent: float = 0.0) -> Result:
    return Result(0.0, sent, prompt_tokens=100, output_tokens=11, first_token=first_token, ended=ended)


def test_latency_counts_from_the_planned_time_and_a_late_generator_owns_up():
    summary = summarize(run_of(answer(2.5, 3, sent=2)), Objective())
    assert (summary.latency.max, summary.time_to_first_token.max) == (3, 2.5)
    assert "could not keep up: 5% of requests left 2s late" in summary.warnings[0]
    assert not summarize(run_of(answer(2.5, 3, sent=0.002)), Objective()).warnings


@pytest.mark.parametrize(
    ("objective", "good"),
    [
        (Objective(latency=3), 2),
        (Objective(time_to_first_token=1), 2),
        (Objective(time_per_output_token=0.1), 2),
        (Objective(time_to_first_token=1, time_per_output_token=0.1), 1),
    ],
)
def test_goodput_counts_requests_that_meet_every_limit(objective, good):
    shed = Result(0, 0, 100, ended=0.001, status=429, failure="HTTP 429")
    summary = summarize(run_of(answer(1, 2), answer(2, 3), answer(1, 9), shed), objective)
    assert (summary.goodput, summary.attainment) == (good / 10, good / 4)


def test_cost_is_the_runs_rent_over_what_it_made():
    generated = summarize(run_of(answer(1, 2), answer(1, 2)), Objective(), hourly_price=3.6)
    assert generated.cost_per_million_requests == pytest.approx(0.01 / 2 * 1e6)
    assert generated.cost_per_million_tokens == pytest.approx(0.01 / 22 * 1e6)
    embedded = summarize(run_of(Result(0, 0, 100, ended=1)), Objective(), hourly_price=3.6)
    assert embedded.cost_per_million_tokens == pytest.approx(0.01 / 100 * 1e6)
