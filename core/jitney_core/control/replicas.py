"""The replica count: up at once to what the load needs, down only after it has stayed low."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jitney_core.control.observation import Observation
from jitney_core.spec.resource import Scaling

# Going down leaves this much room, so that the load which allowed it cannot undo it.
_HEADROOM = 1.25
_SECONDS_TO_CLEAR_QUEUE = 30.0


@dataclass(frozen=True)
class ReplicaState:
    count: int  # includes replicas that are still starting, so that none is bought twice
    quiet_for: Mapping[int, float] = field(default_factory=dict)  # how long each lower count would have done


@dataclass(frozen=True)
class Demand:
    """Requests a second."""

    mean: float
    certain: float  # the highest rate, up to now, that is too sustained to be chance
    capacity: float  # of one replica

    @property
    def needs(self) -> int:
        return math.ceil(self.certain / self.capacity)

    @property
    def is_comfortable_with(self) -> int:
        return max(self.needs, math.ceil(_HEADROOM * self.mean / self.capacity))


def demand_of(recent: Sequence[Observation], capacity: float) -> Demand:
    offered = seconds = certain = 0.0
    # A step in the load shows in the shortest span, and a slight excess only in the longest.
    for seen in reversed(recent):
        offered += seen.traffic.offered
        seconds += seen.seconds
        certain = max(certain, (offered - 2 * math.sqrt(offered)) / seconds)
    return Demand(offered / seconds, certain + recent[-1].queue_depth / _SECONDS_TO_CLEAR_QUEUE, capacity)


def within(scaling: Scaling, count: int) -> int:
    return max(scaling.min_replicas, min(count, scaling.ceiling))


def next_replicas(
    state: ReplicaState, seen: Observation, demand: Demand, scaling: Scaling, scale_down_after: float
) -> ReplicaState:
    needed, comfortable = within(scaling, demand.needs), within(scaling, demand.is_comfortable_with)
    if needed > state.count:
        return ReplicaState(needed)
    if comfortable >= state.count:
        return ReplicaState(state.count)
    if not seen.complete:
        # The replicas that did not answer may hold the load, so this time does not count as quiet.
        return state
    quiet_for = {n: state.quiet_for.get(n, 0.0) + seen.seconds for n in range(comfortable, state.count)}
    count = min((n for n, seconds in quiet_for.items() if seconds >= scale_down_after), default=state.count)
    return ReplicaState(count, quiet_for)
