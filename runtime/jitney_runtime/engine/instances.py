"""Which of a replica's instances may take the next batch. The engine's lock guards all of it."""

import threading
from dataclasses import dataclass

from jitney_runtime.engine.workloads import Workload

# Each holds a thread and a batch's memory, and they all take turns at one interpreter lock.
MOST_INSTANCES = 8


@dataclass(eq=False)
class Instance:
    workload: Workload
    turn: threading.Condition  # its own, so that a request wakes one thread and not all
    sharing: int = 0  # the count of instances for which its thread took its share of the device
    busy_since: float | None = None


class Instances:
    def __init__(self, first: Instance) -> None:
        self.loaded = [first]  # never shrinks, so that a count raised again applies at once
        self.loading = False
        self.wanted = 1
        self.ceiling = MOST_INSTANCES  # falls when one more did not load, or did not fit in memory

    @property
    def in_force(self) -> int:
        return min(self.wanted, self.ceiling, len(self.loaded))

    @property
    def lacking(self) -> bool:
        return len(self.loaded) < min(self.wanted, self.ceiling)

    @property
    def starts(self) -> list[float]:
        """When each batch in flight began."""
        return [each.busy_since for each in self.loaded if each.busy_since is not None]

    def first_free(self, limit: int) -> Instance | None:
        """Always the lowest, whose caches are warm. Batches from before a lower limit count against it."""
        if len(self.starts) >= limit:
            return None
        return next(each for each in self.loaded if each.busy_since is None)
