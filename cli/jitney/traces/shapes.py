"""Generated traces: independent arrivals whose rate follows a shape."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jitney.traces.trace import Trace, check_size

Floats = NDArray[np.float64]

_LOW = 0.25
_BURST_SECONDS = 30.0
_SECONDS_BETWEEN_BURSTS = 240.0
_LENGTH_SPREAD = 0.7  # of the lengths' logarithm


def _bursts(times: Floats, seconds: float, rng: np.random.Generator) -> Floats:
    gaps = _SECONDS_BETWEEN_BURSTS * rng.uniform(0.5, 1.5, int(2 * seconds / _SECONDS_BETWEEN_BURSTS) + 1)
    starts = np.append(-np.inf, np.cumsum(gaps))
    since_start = times - starts[np.searchsorted(starts, times) - 1]
    return np.where(since_start < _BURST_SECONDS, 1.0, _LOW)


# The share of the peak rate at each time.
SHAPES: dict[str, Callable[[Floats, float, np.random.Generator], Floats]] = {
    "steady": lambda times, seconds, rng: np.ones_like(times),
    "step": lambda times, seconds, rng: np.where(times < seconds / 4, _LOW, 1.0),
    "ramp": lambda times, seconds, rng: _LOW + (1 - _LOW) * times / seconds,
    "daily": lambda times, seconds, rng: _LOW + (1 - _LOW) * np.sin(np.pi * times / seconds) ** 2,
    "bursts": _bursts,
}


def generate(
    shape: str, peak_rate: float, seconds: float, prompt_tokens: int, output_tokens: int, seed: int = 0
) -> Trace:
    """Lengths are log-normal around the given means."""
    check_size(peak_rate * seconds, "--rate")
    shape_rng, rng = np.random.default_rng(seed).spawn(2)
    times = np.sort(rng.uniform(0, seconds, rng.poisson(peak_rate * seconds)))
    times = times[rng.random(len(times)) < SHAPES[shape](times, seconds, shape_rng)]
    return Trace(
        times, _lengths(prompt_tokens, len(times), rng), _lengths(output_tokens, len(times), rng), seconds
    )


def _lengths(mean: int, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
    if not mean:
        return np.zeros(count, np.int32)
    lengths = mean * rng.lognormal(-(_LENGTH_SPREAD**2) / 2, _LENGTH_SPREAD, count)
    return lengths.round().clip(min=1).astype(np.int32)
