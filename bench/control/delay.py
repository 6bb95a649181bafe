"""The tuned queue delay against every fixed one, for each shape of traffic and speed of model."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jitney.profiles.profile import Cost, CostProfile
from jitney.simulation.replica import Floats
from jitney.simulation.single import Closed, Open, Phase, play
from jitney_core.spec import Spec

# The time of a batch of one. A batch of 32 takes four times that, as for ResNet-50 on a GPU at 5 ms.
BATCH_SECONDS = (0.001, 0.005, 0.02, 0.05, 0.2)
FIXED_DELAYS_MS = (0, 0.25, 0.5, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 25, 30, 40, 50)
_WITHIN = 1.1
# A phase lasts five minutes, or longer until it has this many requests, since a delay is learned from them.
_SECONDS, _REQUESTS = 300.0, 6000


@dataclass(frozen=True)
class Case:
    batch_seconds: float
    name: str
    phases: tuple[Phase, ...]
    seed: int


class Result(NamedTuple):
    """Ratios to the best fixed delay of each phase, in the phase where that is the worst."""

    tuned: float
    fixed: list[float]
    best_ms: list[float]


def cases(seed: int) -> Iterator[Case]:
    for seconds in BATCH_SECONDS:
        shapes = _shapes(seconds)
        yield from (Case(seconds, name, (phase,), seed) for name, phase in shapes.items())
        order = (
            "Poisson, 1%",
            "fan-outs over 2 ms",
            "Poisson, 31%",
            "closed loop",
            "fan-outs over 10 ms",
            "Poisson, 1%",
        )
        yield Case(seconds, "switching", tuple(shapes[name] for name in order), seed)


def _shapes(batch_seconds: float) -> dict[str, Phase]:
    """Rates are the same shares of the model's peak at any speed."""

    def sized(rate_at_5_ms: float, group: int = 1, spread: float = 0.0) -> Open:
        rate = rate_at_5_ms * 0.005 / batch_seconds
        return Open(max(_SECONDS, _REQUESTS / rate), rate, group, spread)

    return {
        **{f"Poisson, {rate / 1600:.0%}": sized(rate) for rate in (20, 500, 1400)},
        **{f"fan-outs over {ms} ms": sized(80, 8, ms / 1000) for ms in (1, 2, 5, 10, 20, 30)},
        "closed loop": Closed(max(_SECONDS, _REQUESTS * batch_seconds / 4), clients=8),
    }


def measure(case: Case) -> Result:
    per_row = 3 * case.batch_seconds / 31
    cost = Cost(fixed=case.batch_seconds - per_row, per_row=per_row)
    profile = CostProfile(model="", source="assumed", scheduler="dynamic", cost=cost, max_batch_size=32)

    def scores(phases: tuple[Phase, ...], **batching: object) -> Floats:
        spec = Spec.model_validate({"model": {"uri": "hf://assumed/model"}, "batching": batching})
        return np.array(list(map(_score, phases, play(spec, profile, phases, case.seed).latencies)))

    fixed = np.array([scores(case.phases, adaptive=False, maxQueueDelay=f"{ms}ms") for ms in FIXED_DELAYS_MS])
    best = fixed.min(axis=0)
    best_ms = [FIXED_DELAYS_MS[index] for index in fixed.argmin(axis=0)]
    return Result(float((scores(case.phases) / best).max()), (fixed / best).max(axis=1).tolist(), best_ms)


def _score(phase: Phase, latencies: Floats) -> float:
    """Lower is better: the p95 latency or, for a closed loop, the seconds per request."""
    return (
        phase.seconds / len(latencies) if isinstance(phase, Closed) else float(np.percentile(latencies, 95))
    )


def report(pool: Executor, seed: int) -> bool:
    every = list(cases(seed))
    results = dict(zip(every, pool.map(measure, every), strict=True))
    print(
        "\nThe tuned delay's result, as a multiple of the best fixed delay's (which is in brackets, in ms)\n"
    )
    print("| traffic |", " | ".join(f"{seconds * 1000:g} ms a batch" for seconds in BATCH_SECONDS), "|")
    print("|---" * (len(BATCH_SECONDS) + 1) + "|")
    for name in dict.fromkeys(case.name for case in every):
        row = (results[case] for case in every if case.name == name)
        cells = (
            f"{each.tuned:.2f}" + (f" ({each.best_ms[0]:g})" if len(each.best_ms) == 1 else "")
            for each in row
        )
        print(f"| {name} |", " | ".join(cells), "|")

    ratios = np.array([each.fixed for each in results.values()])
    print("\n| fixed delay, ms |", " | ".join(f"{ms:g}" for ms in FIXED_DELAYS_MS), "|")
    print("|---" * (len(FIXED_DELAYS_MS) + 1) + "|")
    print("| worst multiple |", " | ".join(f"{worst:.3g}" for worst in ratios.max(axis=0)), "|")
    print("| cases over 1.1 |", " | ".join(map(str, (ratios > _WITHIN).sum(axis=0))), "|")
    worst = max(each.tuned for each in results.values())
    print(f"\nThe tuned delay's worst of {len(every)} cases is {worst:.2f}; the target is {_WITHIN}.")
    return worst <= _WITHIN
