"""The grid of cases for the replica count."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from bench.workloads import TRACES
from jitney.profiles.profile import Cost, CostProfile
from jitney.simulation.run import Scenario
from jitney.simulation.sizing import LoadTest, load_test
from jitney.traces.files import read_trace
from jitney.traces.shapes import SHAPES, generate
from jitney.traces.trace import Trace
from jitney_core.spec import Spec

HOUR = 3600.0
_BUSIEST = 30.0  # a recorded trace's peak is its rate over this many seconds

# Both are slow for a GPU, so that an hour of 40 replicas is a few hundred thousand requests.
MODELS = {
    "encoder": CostProfile(
        model="a speech encoder: 0.8 s for 1 clip, 3.2 s for 16",
        source="assumed",
        scheduler="dynamic",
        cost=Cost(fixed=0.64, per_row=0.16),
        max_batch_size=16,
        jitter=0.05,
    ),
    "llm": CostProfile(
        model="8B parameters in bfloat16 at 300 GB/s, reading 3,000 prompt tokens a second",
        source="assumed",
        scheduler="continuous",
        cost=Cost(fixed=0.053, per_token=0.00033, per_context_token=0.00000044),
        max_batch_size=64,
        max_batch_tokens=2048,
        max_context_tokens=8192,
        kv_cache_tokens=200_000,
        jitter=0.05,
        prompt_tokens=1500,
        output_tokens=500,
    ),
}
_OBJECTIVES = {
    "encoder": {"latency": "5s"},
    "llm": {"timeToFirstToken": "5s", "timePerOutputToken": "200ms"},
}


@dataclass(frozen=True)
class Case:
    model: str
    trace: str
    peak: int
    startup: int
    seed: int = 0

    @property
    def seconds(self) -> float:
        return HOUR if self.trace in SHAPES else _recorded(self.trace).seconds

    def scenario(self, seconds: float = HOUR) -> Scenario:
        profile, rate = MODELS[self.model], self.peak * limit_of(self.model, self.trace).rate
        if self.trace in SHAPES:
            trace = generate(
                self.trace, rate, seconds, profile.prompt_tokens, profile.output_tokens, self.seed
            )
        else:
            trace = _recorded(self.trace).scaled(rate / _peak_rate(_recorded(self.trace)), self.seed)
        return Scenario(_spec(self.model, 2 * self.peak), profile, trace, self.startup, self.seed)


def grid(seed: int) -> list[Case]:
    recorded = [name for name in ("azure-conversation", "azure-code") if (TRACES / f"{name}.csv").exists()]
    return [Case(*values, seed) for values in product(MODELS, [*SHAPES, *recorded], (4, 40), (30, 180))]


@cache
def limit_of(model: str, trace: str = "steady") -> LoadTest:
    """What one replica serves of this trace's requests, if they come steadily."""
    profile = MODELS[model]
    typical = generate("steady", 10, HOUR, profile.prompt_tokens, profile.output_tokens)
    scenario = Scenario(_spec(model, 1), profile, typical)
    return load_test(scenario if trace in SHAPES else replace(scenario, trace=_recorded(trace)))


def _spec(model: str, most: int) -> Spec:
    return Spec.model_validate(
        {
            "model": {"uri": f"hf://assumed/{model}"},
            "objective": _OBJECTIVES[model],
            "batching": {"maxQueueSize": 64},
            "scaling": {"maxReplicas": most},
        }
    )


@cache
def _recorded(name: str) -> Trace:
    return read_trace(TRACES / f"{name}.csv")


def _peak_rate(trace: Trace) -> float:
    within = trace.times.searchsorted(trace.times + _BUSIEST) - np.arange(len(trace))
    return float(within.max()) / _BUSIEST
