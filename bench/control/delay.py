"""The tuned queue delay against every fixed one, for each shape of traffic and speed of model."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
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
# A fixed delay learns nothing, so its runs stop here.
_MOST_FIXED_REQUESTS = 40_000
_SWITCHING = (
    "Poisson, 1%",
    "fan-outs over 2 ms",
    "Poisson, 31%",
    "closed loop",
    "fan-outs over 10 ms",
    "Poisson, 1%",
)


class Result(NamedTuple):
    """Multiples of the best fixed delay's score. For switching traffic, those of the worst phase."""

    tuned: float
    fixed: Floats
    best_ms: float | None = None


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


def measure(batch_seconds: float, seed: int) -> dict[str, Result]:
    per_row, shapes = 3 * batch_seconds / 31, _shapes(batch_seconds)
    cost = Cost(fixed=batch_seconds - per_row, per_row=per_row)
    profile = CostProfile(
        model="assumed", source="assumed", scheduler="dynamic", cost=cost, max_batch_size=32
    )

    def scores(phases: list[Phase], **batching: object) -> Floats:
        spec = Spec.model_validate({"model": {"uri": "hf://assumed/model"}, "batching": batching})
        return np.array(list(map(_score, phases, play(spec, profile, phases, seed).latencies)))

    results, best = {}, {}
    for name, phase in shapes.items():
        rate = phase.rate if isinstance(phase, Open) else 4 / batch_seconds
        short = replace(phase, seconds=min(phase.seconds, _MOST_FIXED_REQUESTS / rate))
        fixed = np.concatenate(
            [scores([short], adaptive=False, maxQueueDelay=f"{ms}ms") for ms in FIXED_DELAYS_MS]
        )
        best[name] = fixed.min()
        results[name] = Result(
            scores([phase])[0] / best[name], fixed / best[name], FIXED_DELAYS_MS[fixed.argmin()]
        )
    tuned = scores([shapes[name] for name in _SWITCHING]) / [best[name] for name in _SWITCHING]
    worst_fixed = np.max([results[name].fixed for name in _SWITCHING], axis=0)
    return results | {"switching": Result(tuned.max(), worst_fixed)}


def _score(phase: Phase, latencies: Floats) -> float:
    """Lower is better: the p95 latency or, for a closed loop, the seconds per request."""
    return (
        phase.seconds / len(latencies) if isinstance(phase, Closed) else float(np.percentile(latencies, 95))
    )


def report(pool: Executor, seed: int) -> bool:
    models = list(pool.map(partial(measure, seed=seed), BATCH_SECONDS))
    results = [result for model in models for result in model.values()]
    print("\nThe tuned delay's result, as a multiple of the best fixed delay's (in brackets, in ms)\n")
    print("| traffic |", " | ".join(f"{seconds * 1000:g} ms a batch" for seconds in BATCH_SECONDS), "|")
    print("|---" * (len(BATCH_SECONDS) + 1) + "|")
    for name in models[0]:
        row = (model[name] for model in models)
        cells = (
            f"{each.tuned:.2f}" + ("" if each.best_ms is None else f" ({each.best_ms:g})") for each in row
        )
        print(f"| {name} |", " | ".join(cells), "|")

    ratios = np.array([each.fixed for each in results])
    print("\n| fixed delay, ms |", " | ".join(f"{ms:g}" for ms in FIXED_DELAYS_MS), "|")
    print("|---" * (len(FIXED_DELAYS_MS) + 1) + "|")
    print("| worst multiple |", " | ".join(f"{worst:.3g}" for worst in ratios.max(axis=0)), "|")
    print("| cases over 1.1 |", " | ".join(map(str, (ratios > _WITHIN).sum(axis=0))), "|")
    worst = max(each.tuned for each in results)
    print(f"\nThe tuned delay's worst of {len(results)} cases is {worst:.2f}; the target is {_WITHIN}.")
    return worst <= _WITHIN
