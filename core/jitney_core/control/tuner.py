"""The policy for a single replica with no operator."""

from jitney_core.control.observation import Observer
from jitney_core.control.page import read_page
from jitney_core.control.policy import Decision, State, decide
from jitney_core.spec import Spec
from jitney_core.spec.resource import Scaling


class Tuner:
    """Call `update` every few seconds with the replica's own metrics page."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec.model_copy(update={"scaling": Scaling()})
        self._observer = Observer()
        self._state = State.resume(replicas=1)

    def update(self, page: str, now: float) -> Decision:
        """`now` is seconds on any steady clock."""
        decision = decide(self._spec, self._state, self._observer.observe({"": read_page(page)}, now))
        self._state = decision.state
        return decision
