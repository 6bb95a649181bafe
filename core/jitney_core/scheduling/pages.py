"""Hands out the fixed-size pages of the KV cache."""

from collections.abc import Iterable

PAGE_TOKENS = 16


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


class PagePool:
    def __init__(self, size: int) -> None:
        self.size = size
        # A stack, so that the pages used last are used again and the rest are never faulted in on a CPU.
        self._free = list(reversed(range(size)))

    @property
    def free(self) -> int:
        return len(self._free)

    @property
    def usage(self) -> float:
        return 1 - self.free / self.size

    def take(self, count: int) -> list[int]:
        if count > self.free:
            raise ValueError(f"{count} pages wanted, {self.free} free")
        first = self.free - count
        taken = self._free[first:][::-1]
        del self._free[first:]
        return taken

    def give_back(self, pages: Iterable[int]) -> None:
        self._free.extend(sorted(pages, reverse=True))

    def accounts_for(self, held: Iterable[int]) -> bool:
        """Whether every page is either free or held, exactly once."""
        return sorted([*self._free, *held]) == list(range(self.size))
