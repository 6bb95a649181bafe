"""Jitney's own policy and a fixed count, as the simulator drives them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from jitney.simulation.fleet import Fleet
from jitney_core.control.policy import Change, State, decide
from jitney_core.spec import Spec
from jitney_core.spec.tuning import tuning_for


class Policy(ABC):
    """Good for one run."""

    name: ClassVar[str]
    period: ClassVar[float]  # seconds between two steps
    reads_pages: ClassVar[bool] = False
    setting = ""

    def begin(self, spec: Spec, replicas: int) -> int:
        """The count to begin with, given the one that the others begin with."""
        self._spec = spec
        return replicas

    @abstractmethod
    def step(self, fleet: Fleet) -> Sequence[Change]: ...


class Jitney(Policy):
    name, period, reads_pages = "jitney", 5.0, True

    def step(self, fleet: Fleet) -> Sequence[Change]:
        if not fleet.now:
            self._state = State.resume(fleet.replicas, fleet.tuning.levers)
        before = self._state.levers
        decision = decide(self._spec, self._state, fleet.observe())
        self._state = decision.state
        fleet.scale(decision.replicas)
        if decision.levers != before:
            fleet.tune(tuning_for(self._spec, decision.levers, fleet.tuning.version + 1))
        return decision.changes


class Static(Policy):
    name, period = "static", 30.0

    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self.setting = f"{replicas} replica{'s' * (replicas != 1)}"

    def begin(self, spec: Spec, replicas: int) -> int:
        return self._replicas

    def step(self, fleet: Fleet) -> Sequence[Change]:
        return ()
