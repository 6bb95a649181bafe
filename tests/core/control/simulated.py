"""Models and loads for the simulator, which is much quicker than writing and reading real pages."""

import numpy as np

from jitney.profiles.profile import Cost, CostProfile
from jitney.simulation.policies import Jitney
from jitney.simulation.run import Outcome, Scenario, simulate
from jitney.traces.shapes import generate
from jitney.traces.trace import Trace
from jitney_core.control.policy import Decision, State, decide
from jitney_core.spec import Spec
from jitney_core.spec.tuning import tuning_for


def encoder(fixed: float, per_row: float, **fields: object) -> CostProfile:
    cost = Cost(fixed=fixed, per_row=per_row)
    return CostProfile(
        model="m", source="assumed", scheduler="dynamic", cost=cost, max_batch_size=32, **fields
    )


def llm(prompt: int, answer: int) -> CostProfile:
    return CostProfile(
        model="m",
        source="assumed",
        scheduler="continuous",
        cost=Cost(fixed=0.01, per_row=0.0001, per_token=0.00005, per_context_token=0.0000001),
        max_batch_size=256,
        max_batch_tokens=4096,
        kv_cache_tokens=500_000,
        prompt_tokens=prompt,
        output_tokens=answer,
    )


def load(profile: CostProfile, *phases: tuple[float, float]) -> Trace:
    """Independent arrivals, in phases of so many seconds at such a rate."""
    lengths = profile.prompt_tokens, profile.output_tokens
    parts = [generate("steady", rate, span, *lengths, seed) for seed, (span, rate) in enumerate(phases)]
    starts = np.cumsum([0, *(part.seconds for part in parts)])
    return Trace(
        np.concatenate([part.times + start for part, start in zip(parts, starts, strict=False)]),
        np.concatenate([part.prompt_tokens for part in parts]),
        np.concatenate([part.output_tokens for part in parts]),
        float(starts[-1]),
    )


class Watched(Jitney):
    """The policy from a given count, with its decisions kept. `distort` changes what it sees."""

    def __init__(self, replicas=1, scale_down_after=None, distort=lambda seen: seen, restart_at=None):
        self._replicas, self._hold = replicas, scale_down_after
        self._distort, self._restart_at = distort, restart_at
        self.decisions: dict[float, Decision] = {}

    def begin(self, spec, replicas):
        self._state = State.resume(self._replicas)
        return super().begin(spec, self._replicas)

    def step(self, fleet):
        seen, before = fleet.observe(), self._state.levers
        if fleet.now == self._restart_at:
            self._state, seen = State.resume(fleet.replicas, before), None
        self.last = decide(self._spec, self._state, seen and self._distort(seen), self._hold)
        self._state, self.decisions[fleet.now] = self.last.state, self.last
        fleet.scale(self.last.replicas)
        if self.last.levers != before:
            fleet.tune(tuning_for(self._spec, self.last.levers, fleet.tuning.version + 1))
        return self.last.changes

    def run(self, spec: Spec, profile: CostProfile, trace: Trace, startup: float = 30.0) -> Outcome:
        return simulate(_Unsized(spec, profile, trace, startup), self)


class _Unsized(Scenario):
    opening_replicas = 0  # finding them takes several runs


def reasons(outcome) -> list[str]:
    return [change.reason for _, change in outcome.changes]
