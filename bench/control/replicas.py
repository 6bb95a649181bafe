"""Jitney's replica count against each autoscaler's, at its best single target and tuned for each case."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, geometric_mean

from bench.control.cases import MODELS, Case, grid, limit_of
from bench.control.frontier import KINDS, Frontier, Result, tune_in_hindsight
from jitney.simulation.baselines import AUTOSCALERS
from jitney.simulation.compare import RUNGS, target_at
from jitney.simulation.policies import Jitney
from jitney.simulation.run import first_that, simulate, smallest_fixed

_OBJECTIVE, _FEWER, _OVER_HINDSIGHT = 0.95, 0.75, 1.1
# An autoscaler that falls short of Jitney even at this rung need only come this near its own best.
_LOWEST, _NEARLY = 24, 0.01


@dataclass(frozen=True)
class Row:
    case: Case
    jitney: Result
    static: Result
    frontiers: list[Frontier]

    def hindsight(self, name: str) -> float:
        """The autoscaler's least cost at Jitney's attainment or better."""
        own = (each for each in self.frontiers if KINDS[each.kind].name == name)
        return min(each.cost_at(self.jitney.attainment) for each in own)

    @property
    def over_hindsight(self) -> float:
        return self.jitney.replica_seconds / min(map(self.hindsight, AUTOSCALERS))


def measure(cases: list[Case]) -> list[Row]:
    """The cases of one model and trace, small ones first, since their best targets are good guesses."""
    rows, guesses, fixed = [], dict[str, int](), dict[int, Result]()
    for case in cases:
        scenario, frontiers = case.scenario(), [Frontier(case, kind) for kind in KINDS]
        jitney = Result.of(simulate(scenario, Jitney()))
        tune_in_hindsight(frontiers, jitney.attainment, scenario, guesses)
        if case.peak not in fixed:
            fixed[case.peak] = Result.of(smallest_fixed(scenario, guess=case.peak))
        rows.append(Row(case, jitney, fixed[case.peak], frontiers))
    return rows


def _run_at(job: tuple[Frontier, int]) -> Frontier:
    frontier, rung = job
    if rung not in frontier.runs:
        frontier.runs[rung] = frontier.at(rung, frontier.case.scenario())
    return frontier


def best_single(pool: Executor, rows: list[Row], kind: str) -> tuple[int, list[Result]]:
    """The highest target whose mean attainment over these cases is Jitney's, or nearly its own best."""
    frontiers = [each for row in rows for each in row.frontiers if each.kind == kind]
    wanted, tried = fmean(row.jitney.attainment for row in rows), dict[int, list[Result]]()

    def attains(rung: int) -> float:
        nonlocal frontiers
        if rung not in tried:
            frontiers = list(pool.map(_run_at, [(each, rung) for each in frontiers]))
            tried[rung] = [each.runs[rung] for each in frontiers]
        return fmean(result.attainment for result in tried[rung])

    def guess() -> int:
        """The runs so far say roughly where it lies."""
        likely = (rung for rung in range(_LOWEST) if fmean(each.guess(rung) for each in frontiers) >= wanted)
        return next(likely, _LOWEST)

    if guess() == _LOWEST and (best := attains(_LOWEST)) < wanted:
        wanted = best - _NEARLY
    rung = first_that(lambda rung: attains(rung) >= wanted, RUNGS[0], _LOWEST, guess())
    return rung, tried[rung]


def report(pool: Executor, seed: int) -> bool:
    groups = [list(cases) for _, cases in groupby(grid(seed), lambda case: (case.model, case.trace))]
    # The slowest go first, so that no core waits at the end.
    rows = [row for rows in list(pool.map(measure, groups[::-1]))[::-1] for row in rows]
    print("\nMean replicas. Each autoscaler has its cheapest target that equals Jitney's attainment.\n")
    print(*_table(rows), sep="\n", flush=True)

    print("\nEach autoscaler with one target for all of a model's cases, at Jitney's mean attainment\n")
    print("| model | autoscaler | target | mean attainment | cases at 95% | Jitney's share |")
    print("|---" * 6 + "|")
    shares = {name: [_single_share(pool, rows, model, name) for model in MODELS] for name in AUTOSCALERS}
    overall = {name: geometric_mean(each) for name, each in shares.items()}

    missed = [row for row in rows if row.jitney.attainment < _OBJECTIVE]
    dearer = [row for row in rows if row.over_hindsight > _OVER_HINDSIGHT]
    print(f"\nJitney's mean attainment: {fmean(row.jitney.attainment for row in rows):.1%}.")
    print(f"It meets the objective in {len(rows) - len(missed)} of {len(rows)} cases.")
    print(
        "Its share of replica-seconds:", ", ".join(f"{name} {share:.2f}" for name, share in overall.items())
    )
    print(f"It uses over 10% more than the best in hindsight in {len(dearer)} cases.")
    finite = [row.over_hindsight for row in rows if row.over_hindsight]
    print(f"Against that best: geometric mean {geometric_mean(finite):.2f}, worst {max(finite):.2f}.")
    for case in (row.case for row in missed if row.case.trace == "step" and row.case.peak < 10):
        longer = simulate(case.scenario(3 * case.seconds), Jitney())
        print(f"The {case.model}'s step at {case.startup} s, over three hours: {longer.attainment:.1%}.")
    return not (missed or dearer) and max(overall.values()) <= _FEWER


def _single_share(pool: Executor, rows: list[Row], model: str, name: str) -> float:
    """Of an autoscaler's metrics, the one that does best counts."""
    rows, shares = [row for row in rows if row.case.model == model], []
    for label, kind in KINDS.items():
        if kind.name == name:
            rung, results = best_single(pool, rows, label)
            pairs = zip(rows, results, strict=True)
            shares.append(
                geometric_mean(row.jitney.replica_seconds / run.replica_seconds for row, run in pairs)
            )
            attainments, target = [run.attainment for run in results], target_at(kind, limit_of(model), rung)
            met = f"{sum(each >= _OBJECTIVE for each in attainments)} of {len(rows)}"
            print(
                f"| {model} | {label} | {target:.3g} | {fmean(attainments):.1%} | {met} | {shares[-1]:.2f} |"
            )
    return max(shares)


def _table(rows: list[Row]) -> Iterator[str]:
    others = " | ".join(AUTOSCALERS)
    yield f"| model | trace | peak | start-up | attainment | jitney | {others} | to the best | static |"
    yield "|---" * (8 + len(AUTOSCALERS)) + "|"
    for row in rows:
        case, seconds = row.case, row.case.seconds
        costs = (row.jitney.replica_seconds, *map(row.hindsight, AUTOSCALERS))
        cells = (
            *(case.model, case.trace, str(case.peak), f"{case.startup} s"),
            _marked(f"{row.jitney.attainment:.1%}", row.jitney.attainment < _OBJECTIVE),
            *(f"{cost / seconds:.1f}" if cost < math.inf else "none" for cost in costs),
            _marked(f"{row.over_hindsight:.2f}", row.over_hindsight > _OVER_HINDSIGHT)
            if row.over_hindsight
            else "",
            f"{row.static.replica_seconds / seconds:.0f}",
        )
        yield f"| {' | '.join(cells)} |"


def _marked(text: str, is_loss: bool) -> str:
    return f"**{text}**" if is_loss else text
