"""What a baseline costs at a given attainment, found by sweeping its target."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.control.cases import Case, limit_of
from jitney.simulation.baselines import AUTOSCALERS
from jitney.simulation.compare import RUNGS, target_at
from jitney.simulation.run import Outcome, Scenario, first_that, simulate

KINDS = {f"{kind.name} on {kind.metric}": kind for kinds in AUTOSCALERS.values() for kind in kinds}
# A run that spends this share of the most that it could gains nothing from a lower target.
_PINNED = 0.93


class Result(NamedTuple):
    attainment: float
    replica_seconds: float

    @classmethod
    def of(cls, outcome: Outcome) -> "Result":
        return cls(outcome.attainment, outcome.replica_seconds)


@dataclass
class Frontier:
    """One autoscaler's runs on one case, by the rung of its target, which is the same for a whole model."""

    case: Case
    kind: str
    runs: dict[float, Result] = field(default_factory=dict)

    def at(self, rung: float, scenario: Scenario) -> Result:
        if rung in self.runs:
            return self.runs[rung]
        most = scenario.spec.scaling.ceiling * scenario.trace.seconds
        for earlier, result in sorted(self.runs.items(), reverse=True):
            if earlier < rung and result.replica_seconds > _PINNED * most:
                return result
        kind = KINDS[self.kind]
        self.runs[rung] = Result.of(
            simulate(scenario, kind(target_at(kind, limit_of(self.case.model), rung)))
        )
        return self.runs[rung]

    def first_to_reach(self, attainment: float, scenario: Scenario, guess: int) -> int:
        return first_that(lambda rung: self.at(rung, scenario).attainment >= attainment, *RUNGS, guess)

    def refine(self, attainment: float, rung: int, scenario: Scenario, to_beat: float) -> None:
        """Twice halves the gap below the first rung that reaches it, if that may undercut `to_beat`."""
        low, high = rung - 1.0, float(rung)
        for _ in range(2):
            if low not in self.runs or self.runs[low].replica_seconds > 0.97 * min(
                to_beat, self.cost_at(attainment)
            ):
                return
            middle = (low + high) / 2
            low, high = (
                (low, middle) if self.at(middle, scenario).attainment >= attainment else (middle, high)
            )

    def guess(self, rung: int) -> float:
        """Its attainment, roughly, from the nearest run."""
        nearest = min(self.runs, key=lambda tried: abs(tried - rung))
        return self.runs[nearest].attainment - 0.05 * max(nearest - rung, 0)

    def cost_at(self, attainment: float) -> float:
        """The least of any run that reaches it."""
        costs = (run.replica_seconds for run in self.runs.values() if run.attainment >= attainment)
        return min(costs, default=math.inf)


def tune_in_hindsight(
    frontiers: list[Frontier], attainment: float, scenario: Scenario, guesses: dict[str, int]
) -> None:
    """Leaves in `guesses` the rungs that it found, since the next search is likely to end near them."""
    for each in frontiers:
        guesses[each.kind] = min(each.first_to_reach(attainment, scenario, guesses.get(each.kind, 2)), 16)
    for each in sorted(frontiers, key=lambda each: each.cost_at(attainment)):
        best = min(other.cost_at(attainment) for other in frontiers)
        each.refine(attainment, guesses[each.kind], scenario, best)
