"""A trace: when each request arrives, and how long it is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A copy lands this near its original: bursts stay, and one request does not become a burst of its own.
_SCATTER = 2.5
MOST_REQUESTS = 50_000_000


class TraceError(ValueError):
    """Its text names the line or the option, and the cause."""


@dataclass(frozen=True)
class Trace:
    times: NDArray[np.float64]  # seconds from the start, rising
    prompt_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]
    seconds: float

    def __len__(self) -> int:
        return len(self.times)

    def first(self, seconds: float) -> "Trace":
        count = int(np.searchsorted(self.times, seconds, side="right"))
        lengths = self.prompt_tokens[:count], self.output_tokens[:count]
        return Trace(self.times[:count], *lengths, min(seconds, self.seconds))

    def scaled(self, factor: float, seed: int = 0) -> "Trace":
        """The same span and shape at `factor` times the load, by dropping requests or adding copies."""
        if factor == 1:
            return self
        check_size(factor * len(self), "--rate-scale")
        rng = np.random.default_rng(seed)
        counts = int(factor) + (rng.random(len(self)) < factor % 1)
        kept = np.repeat(np.arange(len(self)), counts)
        is_copy = np.diff(kept, prepend=-1) == 0
        times = np.abs(self.times[kept] + is_copy * rng.uniform(-_SCATTER, _SCATTER, len(kept)))
        times = np.abs(self.seconds - np.abs(self.seconds - times)).clip(max=self.seconds)
        order = np.argsort(times, kind="stable")
        return Trace(
            times[order], self.prompt_tokens[kept[order]], self.output_tokens[kept[order]], self.seconds
        )


def check_size(requests: float, option: str) -> None:
    if not requests <= MOST_REQUESTS:
        raise TraceError(
            f"{option}: {requests:,.0f} requests are above the limit of {MOST_REQUESTS:,}; lower it"
        )
