"""The offered load: its present level, told apart from chance, and its trend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from jitney_core.control.observation import Observation
from jitney_core.control.trend import Trend, find_trend

_MEMORY, _MOST_SAMPLES = 900.0, 360
# A level is measured over this long, or longer until it has this many requests.
_LEVEL_SECONDS, _LEVEL_REQUESTS = 240.0, 2000
# Twice the log-likelihood ratio at which the rate has changed. Chance passes it about once in an hour.
_CHANGED = 16.0
# The median of a squared standard normal.
_MEDIAN_SQUARE = 0.455
_LONGEST_SPIKE = 90.0
_ALIKE = 1.5
# A level that has only just stood out is likely to be one that chance exaggerated.
_YOUNG = 30.0


class Sample(NamedTuple):
    seconds: float
    offered: float


class _Spike(NamedTuple):
    rate: float
    seconds: float
    ended: float


@dataclass(frozen=True)
class Rates:
    samples: tuple[Sample, ...] = ()
    steady: int = 0  # how many of the latest samples share one rate
    dispersion: float = 1.0  # the variance of a count, in multiples of that of independent arrivals
    level: float = 0.0  # requests a second over those samples
    seconds: float = 0.0  # that they span
    known_for: float = 0.0
    spikes: tuple[_Spike, ...] = ()
    trend: Trend | None = None

    @property
    def error(self) -> float:
        return math.sqrt(self.dispersion * self.level / self.seconds)

    @property
    def mean(self) -> float:
        """Over all the samples."""
        seconds, offered = _sum(self.samples)
        return offered / seconds

    @property
    def is_falling(self) -> bool:
        return self.trend is not None and self.trend.slope < 0

    @property
    def is_passing(self) -> bool:
        """Whether this level looks like a recent burst, which was over before a new replica could help."""
        return self.level > self.mean and any(
            self.level < _ALIKE * spike.rate and self.seconds < _ALIKE * spike.seconds
            for spike in self.spikes
        )

    def after(self, seen: Observation) -> "Rates":
        offered = seen.traffic.offered
        if not seen.complete:
            offered = max(offered, self.level * seen.seconds)  # unknown is not zero
        samples = _latest((*self.samples[1 - _MOST_SAMPLES :], Sample(seen.seconds, offered)), _MEMORY)
        dispersion, known_for = _dispersion(samples), self.known_for + seen.seconds
        steady = _latest(samples[-self.steady - 1 :], _LEVEL_SECONDS, _LEVEL_REQUESTS * dispersion)
        spikes = [spike for spike in self.spikes if known_for - spike.ended < _MEMORY]
        while count := _since_change(steady, _CHANGED * dispersion):
            (lasted, before), (since, after) = _sum(steady[:-count]), _sum(steady[-count:])
            if lasted < _LONGEST_SPIKE and before / lasted > _ALIKE * after / since:
                spikes.append(_Spike(before / lasted, lasted, known_for))
            steady = steady[-count:]
        # A change comes part of the way through a sample, which so belongs to neither rate.
        seconds, offered = _sum(steady[1:] if 1 < len(steady) < len(samples) else steady)
        rates = Rates(samples, len(steady), dispersion, offered / seconds, seconds, known_for, tuple(spikes))
        trend = find_trend(samples, dispersion)
        # A line that the latest samples have left is out of date.
        fits = trend and abs(trend.rate - trend.slope * seconds / 2 - rates.level) <= 3 * rates.error
        return replace(rates, trend=trend) if fits else rates

    def expected(self, ahead: float) -> float:
        """The most that will last, up to that many seconds from now."""
        if self.is_passing:
            return self.mean
        if not (trend := self.trend):
            return self.level - (self.error if self.seconds < _YOUNG else 0.0)
        return min(max(trend.rate + max(trend.slope, 0.0) * ahead, self.level / 2), 1.5 * self.level)


def _sum(samples: Sequence[Sample]) -> tuple[float, float]:
    return sum(sample.seconds for sample in samples), sum(sample.offered for sample in samples)


def _latest(samples: tuple[Sample, ...], seconds: float, requests: float = 0.0) -> tuple[Sample, ...]:
    """The fewest that have both, or all."""
    for count, sample in enumerate(reversed(samples), 1):
        seconds, requests = seconds - sample.seconds, requests - sample.offered
        if seconds <= 0 and requests <= 0:
            return samples[-count:]
    return samples


def _dispersion(samples: Sequence[Sample]) -> float:
    """From the differences between neighbours, whose median a few real changes do not move."""
    squares = [
        (a.offered * b.seconds - b.offered * a.seconds) ** 2
        / ((a.offered + b.offered) * a.seconds * b.seconds)
        for a, b in pairwise(samples[-120:])
        if a.offered + b.offered >= 1
    ]
    return max(median(squares) / _MEDIAN_SQUARE, 1.0) if len(squares) >= 8 else 1.0


def _since_change(samples: Sequence[Sample], threshold: float) -> int:
    """How many samples follow the clearest change of rate, or 0 if there is none."""

    def likelihood(offered: float, seconds: float) -> float:
        return offered * math.log(offered / seconds) if offered > 1e-9 and seconds > 0 else 0.0

    all_seconds, all_offered = _sum(samples)
    clearest, most, seconds, offered = 0, likelihood(all_offered, all_seconds) + threshold / 2, 0.0, 0.0
    for count, sample in enumerate(samples[:0:-1], 1):
        seconds, offered = seconds + sample.seconds, offered + sample.offered
        apart = likelihood(offered, seconds) + likelihood(all_offered - offered, all_seconds - seconds)
        if apart > most:
            clearest, most = count, apart
    return clearest
