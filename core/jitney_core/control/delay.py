"""The queue delay: zero, unless requests come in bursts that are cheaper to wait for than to split."""

from dataclasses import dataclass, field, replace

from jitney_core.control.bursts import Bursts, find_bursts
from jitney_core.control.capacity import Workload
from jitney_core.control.histogram import Histogram
from jitney_core.control.objective import Target
from jitney_core.control.observation import Observation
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


@dataclass(frozen=True)
class _Window:
    gaps: Histogram = field(default_factory=Histogram)
    seconds: float = 0.0
    replica_seconds: float = 0.0


@dataclass(frozen=True)
class DelayState:
    seconds: float = 0.0
    window: _Window = field(default_factory=_Window)
    leaning: int = 0  # which way the last window wanted the delay to go


def next_delay(
    state: DelayState, seen: Observation, workload: Workload | None, target: Target | None, ceiling: float
) -> tuple[DelayState, str]:
    """The new state and, if the delay moved, why."""
    window = _Window(
        state.window.gaps + seen.traffic.arrival_gap,
        state.window.seconds + seen.seconds,
        state.window.replica_seconds + seen.seconds * seen.reporting,
    )
    if window.gaps.count < _ARRIVALS and window.seconds < _LONGEST_WINDOW:
        return replace(state, window=window), ""

    if workload and target:
        ceiling = min(ceiling, max(target.response.seconds - workload.alone, 0.0))
    wanted, why = _best_delay(window, workload, ceiling, least_saving=0 if state.seconds else _WORTHWHILE)
    if wanted / _TOLERANCE <= state.seconds <= wanted * _TOLERANCE:
        return DelayState(state.seconds), ""
    # One window may straddle a change in the traffic, so two in a row must agree.
    leaning = 1 if wanted > state.seconds else -1
    return (
        (DelayState(wanted), why)
        if leaning == state.leaning
        else (DelayState(state.seconds, leaning=leaning), "")
    )


def _best_delay(
    window: _Window, workload: Workload | None, ceiling: float, least_saving: float
) -> tuple[float, str]:
    # A delay saves at most one batch's fixed cost, so no longer gap is worth waiting out.
    bursts = workload and find_bursts(window.gaps, window.replica_seconds, longest_gap=workload.fixed)
    if not (workload and bursts):
        return 0.0, "requests do not arrive close enough together to wait for"
    if not workload.slots:
        bursts = replace(bursts, size=max(min(bursts.size, 1 / workload.batches), 1.0))
    delay = min(float(f"{max(_MARGIN * bursts.span, _SHORTEST):.2g}"), ceiling)
    figures = (
        f"bursts of {bursts.size:.1f} requests arrive over {show(bursts.span)}, "
        f"and a batch more costs {show(workload.fixed)}"
    )
    pays = delay >= bursts.span and _share_saved(bursts, delay, workload) > least_saving
    return (delay, figures) if pays else (0.0, f"{figures}, so waiting does not pay")


def _share_saved(bursts: Bursts, delay: float, workload: Workload) -> float:
    """With no delay, a burst's first request runs alone and the others wait for it."""
    others = bursts.size - 1
    gained_by_others = others * (workload.fixed - delay)
    lost_by_first = delay + others * workload.prefill
    return (gained_by_others - lost_by_first) / (
        bursts.size * (workload.fixed + bursts.size * workload.prefill)
    )
