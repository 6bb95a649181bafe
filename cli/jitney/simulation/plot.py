"""The load over time and, under it, each policy's replicas and misses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jitney.plots import Plot
from jitney.simulation.replica import Floats
from jitney.simulation.report import objective_of, percent
from jitney.simulation.run import Outcome, Scenario
from jitney.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 120
_LOAD, _REPLICAS, _MISSES = "#8a8f98", "#1f6fb2", "#d1495b"


def draw(plot: Plot, scenario: Scenario, outcomes: Sequence[Outcome]) -> None:
    trace, profile = scenario.trace, scenario.profile
    figure = plot.figure(10, 2.4 + 1.3 * len(outcomes))
    load, *rows = figure.subplots(len(outcomes) + 1, sharex=True)
    edges = np.linspace(0, trace.seconds, _BINS + 1)
    arrivals = np.histogram(trace.times, edges)[0]
    load.stairs(arrivals / np.diff(edges), edges / 60, fill=True, color=_LOAD, alpha=0.6)
    load.set(ylabel="requests/s", xlim=(0, trace.seconds / 60))
    load.set_title("load", loc="left", fontsize=10)

    # One scale for all, so that the rows can be compared by eye.
    most = max(moment.replicas for outcome in outcomes for moment in outcome.timeline)
    for axes, outcome in zip(rows, outcomes, strict=True):
        missed = np.histogram(trace.times[~outcome.met], edges)[0] / arrivals.clip(min=1)
        beside = _draw_misses(axes, missed, edges)
        _draw_replicas(axes, outcome, most)
    rows[-1].set_xlabel("minutes")
    handles = rows[-1].get_legend_handles_labels()[0] + beside.get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(
        f"{printable(profile.model)}, {profile.source} profile\n{objective_of(scenario)}", fontsize=11
    )
    plot.save(figure)


def _draw_replicas(axes: "Axes", outcome: Outcome, most: int) -> None:
    times, ready, replicas, _ = np.array(outcome.timeline).T
    axes.step(times / 60, ready, where="post", color=_REPLICAS, label="ready replicas")
    axes.fill_between(
        times / 60, ready, replicas, step="post", color=_REPLICAS, alpha=0.25, lw=0, label="starting"
    )
    axes.set(ylabel="replicas", ylim=(0, 1.1 * most))
    axes.locator_params(axis="y", integer=True, nbins=5)
    name = outcome.policy + f" ({outcome.setting})" * bool(outcome.setting)
    figures = f"{percent(outcome.attainment)} met, {outcome.replica_seconds / 3600:,.2f} replica-hours"
    axes.set_title(f"{name}: {figures}", loc="left", fontsize=10)


def _draw_misses(axes: "Axes", missed: Floats, edges: Floats) -> "Axes":
    beside = axes.twinx()
    beside.stairs(100 * missed, edges / 60, fill=True, color=_MISSES, alpha=0.5, label="requests that miss")
    beside.set(ylim=(0, 100), yticks=(0, 50, 100))
    beside.set_ylabel("% missed", color=_MISSES)
    # The twin is drawn last unless told otherwise, and would hide the replicas.
    beside.set_zorder(axes.get_zorder() - 1)
    axes.patch.set_visible(False)
    return beside
