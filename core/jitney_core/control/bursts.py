"""Finds requests that arrive together, from the gaps between arrivals."""

import math
from dataclasses import dataclass

from jitney_core.control.histogram import Histogram

# How far the share of short gaps must exceed that of independent arrivals at the same rate.
_EXCESS = 0.2
# Kolmogorov-Smirnov's bound, which chance passes about once in a hundred samples.
_CHANCE = 1.5


@dataclass(frozen=True)
class Bursts:
    size: float  # requests
    gap: float  # between two requests of one burst

    @property
    def span(self) -> float:
        return (self.size - 1) * self.gap


def find_bursts(gaps: Histogram, replica_seconds: float, longest_gap: float) -> Bursts | None:
    """None where arrivals are no closer than chance puts them, so that one says nothing of the next."""
    bounds = [bound for bound in gaps.bounds if bound <= longest_gap]
    if not gaps.count or not bounds:
        return None
    rate = gaps.count / replica_seconds

    def excess(bound: float) -> float:
        return gaps.count_up_to(bound) / gaps.count - (1 - math.exp(-rate * bound))

    clearest = max(bounds, key=excess)
    if excess(clearest) < max(_EXCESS, _CHANCE / math.sqrt(gaps.count)):
        return None
    # A burst reaches a server in clumps, so its slowest gaps lie far past where it stands out most.
    within = max(bound for bound in bounds if bound <= max(2 * clearest, longest_gap / 3))
    bursts = max(gaps.count - gaps.count_up_to(within), 1)
    return Bursts(size=gaps.count / bursts, gap=gaps.mean_up_to(within))
