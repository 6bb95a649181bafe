"""Instances: one more while a backlog waits on a device with idle time, taken back if it does not help."""

from dataclasses import dataclass, replace

from jitney_core.control.cost import CostModel
from jitney_core.control.objective import Target
from jitney_core.control.observation import Observation
from jitney_core.spec.units import format_duration as show

# Every instance is nearly always busy, and the device is not.
_TAKEN, _DEVICE_IDLE = 0.85, 0.8
# A backlog has formed once a request waits for more than the batch that it found running.
_BACKLOG = 0.75
_TRIAL = 10.0
_LONGEST_TRIAL = 120.0
_ROSE = 1.1
_FIRST_REST, _LONGEST_REST = 600.0, 86400.0


@dataclass(frozen=True)
class _Trial:
    cost: CostModel  # with one instance fewer, so that batches of other sizes can be compared
    before: float  # seconds of that cost that a replica got through in a second
    work: float = 0.0
    replica_seconds: float = 0.0
    seconds: float = 0.0  # with the new instance in force
    age: float = 0.0


@dataclass(frozen=True)
class InstanceState:
    count: int = 1
    trial: _Trial | None = None
    rest: float = 0.0  # until the next trial
    next_rest: float = _FIRST_REST
    is_pinned: bool = False  # by the spec, so no trial has shown that this count helps


def next_instances(
    state: InstanceState, seen: Observation, target: Target | None
) -> tuple[InstanceState, str]:
    """The new state and, if the count moved, why."""
    if state.count > seen.profile.max_instances:
        return InstanceState(seen.profile.max_instances), "the model allows no more"
    if state.trial:
        return _judge(state, state.trial, seen)
    traffic, replica_seconds = seen.traffic, seen.seconds * seen.reporting
    active, backlog = traffic.active_seconds / replica_seconds, traffic.backlog_wait.mean
    is_taken = traffic.busy_seconds > _TAKEN * state.count * replica_seconds
    is_felt = backlog > _BACKLOG * traffic.compute.mean or (target and backlog > target.response.seconds / 5)
    may_try = not state.rest and state.count == seen.levers.instances < seen.profile.max_instances
    if not (may_try and is_taken and is_felt and 0 < active < _DEVICE_IDLE):
        return replace(state, rest=max(state.rest - seen.seconds, 0.0)), ""
    trial = _Trial(seen.profile.cost, _work(seen.profile.cost, seen) / replica_seconds)
    why = f"backlog {show(backlog)} while the device is idle {1 - active:.0%} of the time"
    return replace(state, count=state.count + 1, trial=trial), why


def _judge(state: InstanceState, trial: _Trial, seen: Observation) -> tuple[InstanceState, str]:
    # The first scrape may be from before the new instance began.
    if seen.levers.instances == state.count and trial.age:
        trial = replace(
            trial,
            work=trial.work + _work(trial.cost, seen),
            replica_seconds=trial.replica_seconds + seen.seconds * seen.reporting,
            seconds=trial.seconds + seen.seconds,
        )
    if trial.seconds < _TRIAL and trial.age < _LONGEST_TRIAL:
        return replace(state, trial=replace(trial, age=trial.age + seen.seconds)), ""
    gain = (
        trial.work / (trial.replica_seconds * trial.before) if trial.replica_seconds * trial.before else 1.0
    )
    if gain >= _ROSE:
        return InstanceState(state.count), ""
    rested = InstanceState(state.count - 1, None, state.next_rest, min(4 * state.next_rest, _LONGEST_REST))
    return rested, f"throughput changed by only {gain - 1:+.0%} with the last one"


def _work(cost: CostModel, seen: Observation) -> float:
    batches = seen.traffic.batch_size
    return (
        cost.fixed * batches.count
        + cost.per_row * batches.total
        + cost.per_token * seen.traffic.prompt_tokens
    )
