"""Splits a request's time in the queue into window wait and backlog wait."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Stamp:
    time: float
    free_time: float


class WaitClock:
    """Totals the time that any instance was free. What of it passed while a request queued is its window."""

    def __init__(self, now: float) -> None:
        self._free_time = 0.0
        self._free_since: float | None = now

    def stamp(self, now: float) -> Stamp:
        ongoing = 0.0 if self._free_since is None else now - self._free_since
        return Stamp(now, self._free_time + ongoing)

    def mark_busy(self, now: float) -> None:
        self._free_time = self.stamp(now).free_time
        self._free_since = None

    def mark_free(self, now: float) -> None:
        if self._free_since is None:
            self._free_since = now


def window_and_backlog(arrival: Stamp, departure: Stamp) -> tuple[float, float]:
    window = departure.free_time - arrival.free_time
    return window, max(0.0, departure.time - arrival.time - window)
