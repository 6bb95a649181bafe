"""What the cache needs from the place that holds its entries."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]


class StoreError(Exception):
    """The store is down, full or slow."""


@dataclass(frozen=True, slots=True)
class Key:
    """Two hex digests. Entries are compared only within one partition."""

    partition: str
    item: str


class Store(Protocol):
    """The caller owns the clock: an entry written before `since` has expired, whatever the TTL was then."""

    async def get(self, key: Key, since: float) -> bytes | None: ...

    async def nearest(
        self, partition: str, vector: Vector, count: int, min_similarity: float, since: float
    ) -> list[bytes]:
        """The values whose unit vectors have at least this cosine with `vector`, nearest first."""

    async def put(self, key: Key, value: bytes, vector: Vector | None, now: float) -> None:
        """Drops the oldest entries to stay within the store's size."""

    async def expire(self, since: float) -> None:
        """Frees the memory of the expired entries."""
