"""A healthy model, to be changed one figure at a time."""

from dataclasses import fields

from jitney.explain.situation import Figures, Goal, Situation
from jitney_core.control.verdict import Verdict
from jitney_core.spec import Spec
from jitney_core.spec.tuning import Levers

MODEL = {"model": {"uri": "hf://org/name"}}
_FIGURES = {
    "span": "lately",
    "requests_per_second": 100,
    "backlog_wait": 0.002,
    "compute": 0.02,
    "batch_size": 4,
    "max_batch_size": 32,
    "capacity_per_replica": 400,
}


def situation(spec=None, verdict="WithinObjective", **changes):
    figures = {part.name: changes.pop(part.name) for part in fields(Figures) if part.name in changes}
    defaults = {
        "name": "m",
        "where": "in namespace ml",
        "source": "cluster",
        "spec": Spec.model_validate(MODEL | (spec or {})),
        "verdict": Verdict(verdict == "WithinObjective", verdict, "the verdict's figures"),
        "goals": latency(0.04),
        "figures": Figures(**_FIGURES | figures),
        "levers": Levers(),
        "on_gpu": True,
    }
    return Situation(**defaults | changes)


def latency(measured, limit=0.1, derived=False):
    return (Goal("latency", measured, limit, derived),)


def stream(first_token=0.3, per_token=0.02):
    return (Goal("timeToFirstToken", first_token, 1.0), Goal("timePerOutputToken", per_token, 0.05))
