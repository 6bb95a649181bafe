"""How late requests really were, which corrects the model and sets how much lateness to plan on."""

import math
from dataclasses import dataclass

from jitney_core.control.capacity import Survey
from jitney_core.control.observation import Observation

# A replica is taken to be this many times as loaded as the cost model says.
_STRETCHES = tuple(1.02**power for power in range(-12, 36))
_TRUST = 0.08  # the model's usual error
_MODEL_MEMORY = 900.0
_BUDGET_MEMORY = 3600.0
# After an overload, lateness says nothing of the load until the queues have been short this long.
_SETTLING = 60.0
# Of what the objective allows: lateness below this share is noise, and not a verdict on the model.
_NOISE = 0.2
# Shares of it too. The rest is kept for what cannot be foreseen.
_SAFEST, _PLANNED, _BOLDEST = 0.3, 0.6, 0.75
_MOST_HEADROOM, _MOST_PATIENCE = 0.1, 0.04
_REPAYING = 1800.0


@dataclass(frozen=True)
class Aim:
    spend: float  # the share of the allowance to use from now on
    headroom: float  # on the load, since where the curve is steep a lower share buys almost none
    patience: float  # the excess load that savings can pay for, before a replica is added


@dataclass(frozen=True)
class Budget:
    """The lateness that the objective allows, over about an hour."""

    debt: float = 0.0  # late requests beyond the plan; below zero, a saving

    def aim(self, allowed_per_second: float) -> Aim:
        """More careful after bursts have taken their part, until that is paid back."""
        spend = min(max(_PLANNED - self.debt / (allowed_per_second * _REPAYING + 10), _SAFEST), _BOLDEST)
        owed, saved = (_PLANNED - spend) / (_PLANNED - _SAFEST), (spend - _PLANNED) / (_BOLDEST - _PLANNED)
        return Aim(spend, _MOST_HEADROOM * max(owed, 0.0), _MOST_PATIENCE * max(saved, 0.0))

    def after(self, seen: Observation, survey: Survey, rate: float) -> "Budget":
        target, judged = survey.target, survey.target.judged(seen.traffic)
        kept = math.exp(-seen.seconds / _BUDGET_MEMORY)
        if not (judged and survey.is_reachable):
            return Budget(kept * self.debt)
        planned = judged * (survey.curve.unavoidable + _PLANNED * survey.allowance)
        debt = kept * self.debt + target.late(seen.traffic) - planned
        # An outage is not paid back for days.
        return Budget(min(debt, max(self.debt, rate * survey.allowance * _BUDGET_MEMORY)))


@dataclass(frozen=True)
class Calibration:
    stretch: float = 1.0
    late: float = 0.0
    expected: tuple[float, ...] = (0.0,) * len(_STRETCHES)  # late requests, under each stretch
    unsettled_for: float = 0.0

    def after(self, seen: Observation, survey: Survey, rate: float, peak: float) -> "Calibration":
        """`rate` is what each replica is offered, and `peak` what the model says that it can serve."""
        target, load = survey.target, rate / peak
        is_queueing = seen.traffic.backlog_wait.mean > target.response.seconds
        if load * self.stretch >= 1 or not seen.complete or (self.unsettled_for and is_queueing):
            return Calibration(self.stretch, self.late, self.expected, _SETTLING)
        kept = math.exp(-seen.seconds / _MODEL_MEMORY)
        counts = not self.unsettled_for and survey.is_reachable
        judged = target.judged(seen.traffic) * counts
        noise = _NOISE * (1 - target.share) * judged
        late = kept * self.late + noise + target.late(seen.traffic) * counts
        expected = tuple(
            kept * before + noise + judged * survey.curve.late_at(load * stretch)
            for before, stretch in zip(self.expected, _STRETCHES, strict=True)
        )
        # Requests are late in clumps, so each is less evidence than its count suggests.
        clump = 8 + rate * target.response.seconds
        _, stretch = min(
            (_deviance(late, count) / clump + (math.log(stretch) / _TRUST) ** 2, stretch)
            for count, stretch in zip(expected, _STRETCHES, strict=True)
        )
        return Calibration(stretch, late, expected, max(self.unsettled_for - seen.seconds, 0.0))


def _deviance(observed: float, expected: float) -> float:
    observed, expected = observed + 1, expected + 1
    return 2 * (observed * math.log(observed / expected) - observed + expected)
