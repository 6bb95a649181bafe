"""The policy: a pure function from one observation to a queue delay and a replica count."""

import math
from dataclasses import dataclass, field, replace

from jitney_core.control.capacity import Workload, capacity, workload_of
from jitney_core.control.delay import DelayState, next_delay
from jitney_core.control.objective import Target, target_for
from jitney_core.control.observation import Observation
from jitney_core.control.page import Traffic
from jitney_core.control.replicas import Demand, ReplicaState, demand_of, next_replicas, within
from jitney_core.control.usage import Usage
from jitney_core.control.verdict import METRICS_UNAVAILABLE, NO_TRAFFIC, Verdict, judge, show_rate, show_times
from jitney_core.spec import Spec
from jitney_core.spec.tuning import Levers
from jitney_core.spec.units import format_duration as show

SCALE_DOWN_AFTER = 300.0
_MEMORY = 60.0  # seconds of traffic that the policy looks back on


@dataclass(frozen=True)
class State:
    """What the policy carries from one decision to the next."""

    replicas: ReplicaState
    delay: DelayState = field(default_factory=DelayState)
    recent: tuple[Observation, ...] = ()
    usage: Usage = field(default_factory=Usage)

    @classmethod
    def resume(cls, replicas: int, queue_delay: float = 0.0) -> "State":
        """Starts from what is in force, so that a restart of the controller moves nothing."""
        return cls(ReplicaState(replicas), DelayState(queue_delay))


@dataclass(frozen=True)
class Change:
    reason: str
    message: str


@dataclass(frozen=True)
class Findings:
    """The recent traffic, and what the policy made of it."""

    traffic: Traffic
    seconds: float
    target: Target | None
    workload: Workload | None
    demand: Demand | None


@dataclass(frozen=True)
class Decision:
    state: State
    changes: tuple[Change, ...]
    verdict: Verdict
    findings: Findings | None

    @property
    def replicas(self) -> int:
        return self.state.replicas.count

    @property
    def queue_delay(self) -> float:
        return self.state.delay.seconds

    @property
    def levers(self) -> Levers:
        return Levers(self.queue_delay)


def decide(
    spec: Spec, state: State, seen: Observation | None, scale_down_after: float = SCALE_DOWN_AFTER
) -> Decision:
    """With no observation, only the spec's bounds are applied."""
    state, changes = _bounded(spec, state)
    if not seen:
        return Decision(state, changes, METRICS_UNAVAILABLE, None)

    recent = _latest((*state.recent, seen), min(_MEMORY, scale_down_after))
    usage = state.usage.after(seen)
    found = _study(spec, recent, usage)

    delay, why = state.delay, ""
    if spec.batching.adaptive:
        delay, why = next_delay(delay, seen, found.workload, found.target, spec.batching.max_queue_delay)
    replicas = ReplicaState(state.replicas.count)
    if found.demand:
        replicas = next_replicas(state.replicas, seen, found.demand, spec.scaling, scale_down_after)

    changes += _delay_change(state.delay.seconds, delay.seconds, why)
    changes += _replica_change(state.replicas.count, replicas.count, _load(found, scale_down_after))
    verdict = NO_TRAFFIC
    if found.target and found.workload and found.demand:
        verdict = judge(
            found.traffic, found.target, found.workload, found.demand, seen.reporting, spec.scaling.ceiling
        )
    return Decision(State(replicas, delay, recent, usage), changes, verdict, found)


def _bounded(spec: Spec, state: State) -> tuple[State, tuple[Change, ...]]:
    scaling, batching, replicas, delay = spec.scaling, spec.batching, state.replicas, state.delay
    if (count := within(scaling, replicas.count)) != replicas.count:
        replicas = ReplicaState(count)
    if delay.seconds > batching.max_queue_delay or not batching.adaptive:
        delay = DelayState(batching.max_queue_delay)
    changes = _delay_change(state.delay.seconds, delay.seconds, "set by batching.maxQueueDelay")
    bound = "maxReplicas" if count < state.replicas.count and scaling.max_replicas else "minReplicas"
    changes += _replica_change(state.replicas.count, count, f"set by scaling.{bound}")
    return replace(state, replicas=replicas, delay=delay), changes


def _latest(observations: tuple[Observation, ...], seconds: float) -> tuple[Observation, ...]:
    while len(observations) > 1 and sum(seen.seconds for seen in observations[1:]) >= seconds:
        observations = observations[1:]
    return observations


def _study(spec: Spec, recent: tuple[Observation, ...], usage: Usage) -> Findings:
    profile = recent[-1].profile
    traffic = sum((seen.traffic for seen in recent), Traffic())
    target = target_for(spec, profile)
    workload = workload_of(usage, profile)
    demand = None  # where there are requests of unknown cost
    if target and workload:
        demand = demand_of(recent, capacity(workload, target))
    elif not (traffic.offered or traffic.batch_size.count or recent[-1].queue_depth):
        demand = Demand(0.0, 0.0, math.inf)
    return Findings(traffic, sum(seen.seconds for seen in recent), target, workload, demand)


def _load(found: Findings, scale_down_after: float) -> str:
    if not (found.demand and found.traffic.offered):
        return f"no requests, and little load for {show(scale_down_after)}"
    offered = show_rate(max(found.demand.mean, found.demand.certain))
    return f"{show_times(found.traffic)}; {offered} offered, {show_rate(found.demand.capacity)} a replica"


def _delay_change(old: float, new: float, why: str) -> tuple[Change, ...]:
    reason = "DelayRaised" if new > old else "DelayLowered"
    return (Change(reason, f"{why}: queue delay {show(old)} → {show(new)}"),) if new != old else ()


def _replica_change(old: int, new: int, why: str) -> tuple[Change, ...]:
    reason = "ScaledUp" if new > old else "ScaledDown"
    return (Change(reason, f"{why}: {old} → {new} replicas"),) if new != old else ()
