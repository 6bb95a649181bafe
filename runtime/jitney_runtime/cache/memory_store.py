"""Entries in this process's memory, for `jitney serve`."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from jitney_runtime.cache.store import Key, Vector

# The key, the entry and their places in the dictionaries.
_ENTRY_BYTES = 700


@dataclass(frozen=True, slots=True)
class _Entry:
    value: bytes
    written: float
    size: int


class _Index:
    """One partition's vectors as one matrix, so that a search is one product."""

    def __init__(self, dimensions: int) -> None:
        self.items: list[str] = []
        self._rows: dict[str, int] = {}
        self._matrix = np.empty((1, dimensions), np.float32)

    def add(self, item: str, vector: Vector) -> None:
        row = len(self.items)
        if row == len(self._matrix):
            self._resize(row + row // 4 + 1)
        self._matrix[row], self._rows[item] = vector, row
        self.items.append(item)

    def discard(self, item: str) -> None:
        if (row := self._rows.pop(item, None)) is None:
            return
        last = self.items.pop()
        if last != item:
            self._matrix[row], self.items[row], self._rows[last] = self._matrix[len(self.items)], last, row
        if len(self.items) < len(self._matrix) * 2 // 3:
            self._resize(len(self.items))

    def similar(self, vector: Vector, min_similarity: float) -> list[str]:
        # Unlike @, einsum starts no BLAS threads to compete with the model.
        cosines = np.einsum("ij,j->i", self._matrix[: len(self.items)], vector)
        rows = np.flatnonzero(cosines >= min_similarity)
        return [self.items[row] for row in rows[np.argsort(-cosines[rows])]]

    def _resize(self, rows: int) -> None:
        self._matrix = np.resize(self._matrix[: len(self.items)], (rows, self._matrix.shape[1])).copy()


class MemoryStore:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()  # oldest first
        self._indexes: dict[str, _Index] = {}

    async def get(self, key: Key, since: float) -> bytes | None:
        entry = self._entries.get(key)
        return entry.value if entry and entry.written >= since else None

    async def nearest(
        self, partition: str, vector: Vector, count: int, min_similarity: float, since: float
    ) -> list[bytes]:
        index = self._indexes.get(partition)
        items = index.similar(vector, min_similarity) if index else []
        entries = (self._entries[Key(partition, item)] for item in items)
        return [entry.value for entry in entries if entry.written >= since][:count]

    async def put(self, key: Key, value: bytes, vector: Vector | None, now: float) -> None:
        size = len(value) + _ENTRY_BYTES + (0 if vector is None else _ENTRY_BYTES + vector.nbytes * 3 // 2)
        if key in self._entries:
            self._drop(key)
        if size > self._max_bytes:
            return
        while self._bytes + size > self._max_bytes:
            self._drop(next(iter(self._entries)))
        self._entries[key] = _Entry(value, now, size)
        self._bytes += size
        if vector is not None:
            if key.partition not in self._indexes:
                self._indexes[key.partition] = _Index(len(vector))
            self._indexes[key.partition].add(key.item, vector)

    async def expire(self, since: float) -> None:
        while self._entries and self._entries[oldest := next(iter(self._entries))].written < since:
            self._drop(oldest)

    def _drop(self, key: Key) -> None:
        self._bytes -= self._entries.pop(key).size
        if index := self._indexes.get(key.partition):
            index.discard(key.item)
            if not index.items:
                del self._indexes[key.partition]
