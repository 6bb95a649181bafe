"""Servers of known cost, on virtual time: the fit must find that cost in what their clients saw."""

from collections import deque
from dataclasses import astuple

import numpy as np
import pytest

from jitney.load.batches import Batches, counted_batches
from jitney.load.client import Result
from jitney.load.errors import BenchError
from jitney.load.fit import fit_cost, fit_profile
from jitney.load.loads import Run
from jitney.load.prompts import Lengths
from jitney.load.runner import Level
from jitney.load.target import Target
from jitney_core.control.cost import CostModel
from jitney_core.control.histogram import Histogram
from jitney_core.control.page import Profile, Traffic

USUAL, SHORT, LONG = Lengths(128, 64, 0.5), Lengths(32, 64, 0.5), Lengths(256, 32, 0.5)
PLAN = [(2**power, USUAL) for power in range(7)] + [(n, each) for n in (1, 16) for each in (SHORT, LONG)]


def served(
    cost: CostModel, max_rows: int, clients: int, lengths: Lengths, generates: bool, turn: float
) -> Level:
    """`turn` is how long an answered client takes to return: with any, it misses the next batch."""
    draws = zip(*lengths.draw(30 * clients, np.random.default_rng(0)), strict=True)
    upcoming = deque((int(prompt), int(output) if generates else 1) for prompt, output in draws)
    results, waiting, running, now = [], deque(), [], 0.0

    def send(time: float) -> None:
        prompt, output = upcoming.popleft()
        results.append(Result(time, time, prompt))
        waiting.append((results[-1], output))

    for _ in range(clients):
        send(0.0)
    while waiting or running:
        now = now if running else max(now, waiting[0][0].sent)
        while waiting and len(running) < max_rows and waiting[0][0].sent <= now:
            running.append(waiting.popleft())
        tokens = sum(1 if each.output_tokens else each.prompt_tokens for each, _ in running)
        context = sum(each.prompt_tokens + each.output_tokens for each, _ in running if each.output_tokens)
        now += cost.seconds(len(running), tokens, context)
        for each, wanted in running:
            each.output_tokens += 1
            each.first_token = (each.first_token or now) if generates else None
            if each.output_tokens == wanted:
                each.ended = now
                if upcoming:
                    send(now + turn)
        running = [pair for pair in running if pair[0].ended is None]
    return Level(Run("", now, clients, results, answered=len(results), seconds=now), None)


def profile_of(levels: list[Level], endpoint: str):
    return fit_profile(levels, Target("http://127.0.0.1/v1", "m", endpoint), None, USUAL)


@pytest.mark.parametrize("max_rows", [16, 1000])
def test_whole_batches_are_found_from_latencies_alone(max_rows):
    cost = CostModel(0.005, 0.0003, 0.00001)
    profile = profile_of([served(cost, max_rows, *level, False, 0) for level in PLAN], "embeddings")
    assert astuple(profile.cost.model) == pytest.approx(astuple(cost), rel=0.05)
    assert (profile.scheduler, profile.max_batch_size) == ("dynamic", min(max_rows, 64))


@pytest.mark.parametrize("max_rows", [16, 1000])
def test_generation_steps_are_found_from_streams_alone(max_rows):
    cost = CostModel(0.008, 0.0002, 0.00005, 0.0000005)
    profile = profile_of([served(cost, max_rows, *level, True, 0.001) for level in PLAN], "chat")
    for step in [(1, 1, 160), (16, 16, 2560), (1, 256, 0)]:
        assert profile.cost.model.seconds(*step) == pytest.approx(cost.seconds(*step), rel=0.15)
    assert (profile.scheduler, profile.max_batch_size) == ("continuous", min(max_rows, 64))


@pytest.mark.parametrize(
    ("scheduler", "clients", "tokens", "seconds"),
    [
        ("continuous", 1, 545, 9),
        ("continuous", 2, 545, 8),
        ("continuous", 4, 545, 10),
        ("continuous", None, 545, 8),
        ("dynamic", 15, 500, 8),
        ("dynamic", 16, 500, 10),
    ],
)
def test_counters_gain_the_time_between_batches_only_where_none_of_it_is_idle(
    scheduler, clients, tokens, seconds
):
    traffic = Traffic(
        compute=Histogram((np.inf,), (5,), total=9),
        batch_size=Histogram((np.inf,), (20,), total=50),
        prompt_tokens=500,
        output_tokens=50,
        context_tokens=700,
        busy_seconds=8,
    )
    server = Profile("", scheduler, 8, 0, CostModel(), CostModel())
    ran = counted_batches(Run("", 10, clients, seconds=10), traffic, server)
    assert ran == Batches(20, 50, tokens, 700, seconds)


def test_noise_makes_no_cost_negative():
    cost, error = fit_cost(
        [Batches(1, 1, 10, 0, 0.011), Batches(1, 2, 10, 0, 0.010), Batches(1, 2, 30, 0, 0.03)]
    )
    assert (cost.per_row, cost.per_token) == (0, pytest.approx(0.001, rel=0.05))
    assert 0.01 < error < 0.06


def test_levels_with_failures_make_no_profile():
    levels = [served(CostModel(0.01), 8, clients, USUAL, False, 0) for clients in (1, 2, 4)]
    levels[-1].run.failed = 1
    with pytest.raises(BenchError, match="too few levels"):
        profile_of(levels, "embeddings")
