"""The queue delay: zero, unless requests come in bursts that are cheaper to wait for than to split."""

from dataclasses import dataclass, field, replace

from jitney_core.control.bursts import Bursts, find_bursts
from jitney_core.control.capacity import Workload
from jitney_core.control.objective import Target
from jitney_core.control.observation import Observation
from jitney_core.control.page import Traffic
from jitney_core.spec.units import format_duration as show

# The delay is judged on a window that closes at this many arrivals, or after this long.
_ARRIVALS = 40
_LONGEST_WINDOW = 30.0
# Bursts vary, and one that outlasts the delay pays for it and is split all the same.
_MARGIN = 1.4
_SHORTEST = 0.0005
# Against flapping: a delay starts only if it saves this share, and moves only by this factor.
_WORTHWHILE = 0.03
_TOLERANCE = 1.5
_FIRST_REST = 120.0
_BUSY = 0.85
_HALF_FULL = 0.55
_GROWN = 1.4


@dataclass(frozen=True)
class _Window:
    traffic: Traffic = field(default_factory=Traffic)
    seconds: float = 0.0
    replica_seconds: float = 0.0


@dataclass(frozen=True)
class DelayState:
    seconds: float = 0.0
    window: _Window = field(default_factory=_Window)
    leaning: int = 0  # which way the last window wanted the delay to go
    merging: Bursts | None = None  # the groups that _merge is trying to join
    joined: bool = False
    rest: float = 0.0  # until the next attempt to merge
    next_rest: float = _FIRST_REST


def next_delay(
    state: DelayState, seen: Observation, workload: Workload | None, target: Target | None, ceiling: float
) -> tuple[DelayState, str]:
    """The new state and, if the delay moved, why."""
    # Until the replicas have taken up a longer delay, their traffic says nothing about it.
    early = state.merging and seen.queue_delay < state.seconds
    window = _Window(
        Traffic() if early else state.window.traffic + seen.traffic,
        state.window.seconds + seen.seconds,
        (0.0 if early else state.window.replica_seconds) + seen.seconds * seen.reporting,
    )
    state = replace(state, window=window, rest=max(state.rest - seen.seconds, 0.0))
    if window.traffic.offered < _ARRIVALS and window.seconds < _LONGEST_WINDOW:
        return state, ""

    state = replace(state, window=_Window())
    # A delay saves at most one batch's fixed cost, so no longer gap is worth waiting out.
    bursts = workload and find_bursts(window.traffic.arrival_gap, window.replica_seconds, workload.fixed)
    if not (workload and bursts):
        return _settle(state, 0.0, "requests do not arrive close enough together to wait for")
    if target:
        ceiling = min(ceiling, max(target.response.seconds - workload.alone, 0.0))
    if state.merging:
        state = replace(state, joined=bursts.size > _GROWN * state.merging.size)
    wanted, why = _best_delay(state, bursts, workload, ceiling)
    if _is_close(state.seconds, wanted) and (merge := _merge(state, bursts, window, workload, ceiling)):
        return merge
    return _settle(state, wanted, why)


def _best_delay(state: DelayState, bursts: Bursts, workload: Workload, ceiling: float) -> tuple[float, str]:
    if not workload.slots:
        bursts = replace(bursts, size=max(min(bursts.size, 1 / workload.batches), 1.0))
    delay = max(_MARGIN * bursts.span, _SHORTEST)
    if state.joined:
        # One straggler splits joined groups for good, which is worth more room.
        delay = max(delay, min(2 * delay, workload.fixed / 2))
    delay = min(float(f"{delay:.2g}"), ceiling)
    figures = (
        f"bursts of {bursts.size:.1f} requests arrive over {show(bursts.span)}, "
        f"and a batch more costs {show(workload.fixed)}"
    )
    least = 0 if state.seconds else _WORTHWHILE
    pays = delay >= bursts.span and _share_saved(bursts, delay, workload) > least
    return (delay, figures) if pays else (0.0, f"{figures}, so waiting does not pay")


def _share_saved(bursts: Bursts, delay: float, workload: Workload) -> float:
    """With no delay, a burst's first request runs alone and the others wait for it."""
    others = bursts.size - 1
    gained_by_others = others * (workload.fixed - delay)
    lost_by_first = delay + others * workload.prefill
    return (gained_by_others - lost_by_first) / (
        bursts.size * (workload.fixed + bursts.size * workload.prefill)
    )


def _is_close(current: float, wanted: float) -> bool:
    return wanted / _TOLERANCE <= current <= wanted * _TOLERANCE


def _settle(state: DelayState, wanted: float, why: str) -> tuple[DelayState, str]:
    if not state.merging:
        leaning = 0 if _is_close(state.seconds, wanted) else 1 if wanted > state.seconds else -1
        # One window may straddle a change in the traffic, so two in a row must agree.
        if not leaning or leaning != state.leaning:
            return replace(state, leaning=leaning), ""
    if not wanted and not state.merging:
        return DelayState(), why
    return replace(state, seconds=wanted, leaning=0, merging=None), why


def _merge(
    state: DelayState, bursts: Bursts, window: _Window, workload: Workload, ceiling: float
) -> tuple[DelayState, str] | None:
    """Clients that wait for their answers settle into groups that take turns, each queued behind another.

    A short delay has always run out by a group's turn. One that outlasts a batch joins the groups, and
    then the short one keeps them together. Other traffic gains nothing, so attempts grow ever rarer.
    """
    if not state.seconds or state.merging or state.rest or workload.slots:
        return None
    traffic = window.traffic
    served, batches = traffic.compute.count, traffic.batch_size.count
    backlog, compute = traffic.backlog_wait.mean, traffic.compute.mean
    never_idle = batches * workload.fixed + served * workload.work > _BUSY * window.replica_seconds
    has_room = served * workload.batches <= _HALF_FULL * batches
    delay = min(float(f"{_MARGIN * compute + state.seconds:.2g}"), ceiling)
    if not (never_idle and has_room and backlog > compute / 4 and delay > max(compute, state.seconds)):
        return None
    merging = DelayState(delay, merging=bursts, rest=state.next_rest, next_rest=4 * state.next_rest)
    return merging, (
        f"batches of {traffic.batch_size.mean:.1f} take turns (backlog {show(backlog)} "
        f"against compute {show(compute)}), and a longer delay for a moment may join them"
    )
