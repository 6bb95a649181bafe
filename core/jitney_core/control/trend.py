"""Whether the load is rising or falling steadily, as against stepping or wandering."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, linear_regression

_BLOCKS = 12
# In samples to a block: the longest span that a line fits is the most precise.
_SPANS = (15, 10, 7, 5, 3, 2)
_SHORTEST = 100.0
# A slope must be this many times its error, and is then discounted by the chance that it is none.
_CLEAR, _DISCOUNT = 2.5, 1.5


@dataclass(frozen=True)
class Trend:
    rate: float  # at the latest sample
    slope: float  # requests a second, a second


def find_trend(samples: Sequence[tuple[float, float]], dispersion: float) -> Trend | None:
    """`samples` are seconds and requests."""
    for size in dict.fromkeys(min(span, len(samples) // _BLOCKS) for span in _SPANS):
        first = len(samples) - size * _BLOCKS
        blocks = [samples[start : start + size] for start in range(first, len(samples), size or 1)]
        lengths = [sum(seconds for seconds, _ in block) for block in blocks]
        if sum(lengths) < _SHORTEST:
            return None
        rates = [
            sum(count for _, count in block) / length for block, length in zip(blocks, lengths, strict=True)
        ]
        times = [
            end - length / 2 - sum(lengths) for end, length in zip(accumulate(lengths), lengths, strict=True)
        ]
        slope, rate = linear_regression(times, rates)
        noise = dispersion * fmean(rates) / fmean(lengths)
        residual = sum((each - rate - slope * time) ** 2 for each, time in zip(rates, times, strict=True))
        if residual > 2 * _BLOCKS * noise or residual > _step_residual(rates) + 4 * noise:
            continue
        error = math.sqrt(max(noise, residual / (_BLOCKS - 2)) / _squares(times))
        if abs(slope) > _CLEAR * error:
            slope *= 1 - (_DISCOUNT * error / slope) ** 2
            return Trend(fmean(rates) - slope * fmean(times), slope)
        if size == max(min(_SPANS[2], len(samples) // _BLOCKS), 1):
            return None  # each shorter span would give chance another try
    return None


def _step_residual(rates: list[float]) -> float:
    return min(_squares(rates[:split]) + _squares(rates[split:]) for split in range(1, len(rates)))


def _squares(values: list[float]) -> float:
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values)
