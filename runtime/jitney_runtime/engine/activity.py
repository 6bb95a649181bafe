"""How long the device really worked. A batch's duration also holds its waits: for the host, a lock or I/O."""

import time
from collections.abc import Callable

from jitney_runtime.engine.limits import cpu_quota


class Activity:
    """Where nothing can be measured: all of a batch counts, so that no instance is added on a guess."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def resume(self) -> None:
        """A batch begins while no other runs."""

    def ran(self, seconds: float) -> None:
        self.seconds += seconds

    def poll(self) -> None:
        """Called with every heartbeat and no lock held, so it may be slow."""


class CpuActivity(Activity):
    """The process's CPU time while any batch ran, spread over the threads that it may use."""

    def __init__(self, cpu_time: Callable[[], float] = time.process_time) -> None:
        super().__init__()
        self._cpu_time, self._threads = cpu_time, cpu_quota()
        self._counted = cpu_time()

    def resume(self) -> None:
        self._counted = self._cpu_time()

    def ran(self, seconds: float) -> None:
        before, self._counted = self._counted, self._cpu_time()
        self.seconds += (self._counted - before) / self._threads


class GpuActivity(Activity):
    """Sums the driver's utilization. Events on a stream would also count the gaps between its kernels."""

    def __init__(
        self, utilization: Callable[[], float | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        self._utilization, self._clock = utilization, clock
        self._busy = 0.0
        self._polled = (clock(), self._busy)

    def ran(self, seconds: float) -> None:
        self._busy += seconds

    def poll(self) -> None:
        (then, busy_then), share = self._polled, self._utilization()
        now, busy = self._polled = (self._clock(), self._busy)
        self.seconds += busy - busy_then if share is None else share * (now - then)
