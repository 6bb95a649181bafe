"""Runs each model's reconcile when something changed, when it asks to, and again after a failure."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from jitney_operator.cluster import ApiError

Key = tuple[str, str]  # namespace and name
Reconcile = Callable[[bool], Awaitable[float | None]]

# Changes come in flurries, and one reconcile serves them all.
_SETTLE = 0.05
_LONGEST_BACKOFF = 30.0
_OVERDUE = 300.0

logger = logging.getLogger(__name__)


@dataclass
class _Entry:
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    finished_at: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] | None = None


class WorkQueue:
    """A task for each model, so that one never runs twice at once and a slow one delays no other."""

    def __init__(self, reconciler_for: Callable[[Key], Reconcile]) -> None:
        self._reconciler_for = reconciler_for
        self._entries: dict[Key, _Entry] = {}

    def wake(self, key: Key) -> None:
        if key not in self._entries:
            entry = self._entries[key] = _Entry()
            entry.task = asyncio.create_task(self._run(key, entry))
        self._entries[key].changed.set()

    def is_turning(self, longest_wait: float) -> bool:
        """A failed reconcile counts: restarting the operator cures no API server."""
        deadline = time.monotonic() - longest_wait - _OVERDUE
        return all(entry.finished_at > deadline for entry in self._entries.values())

    async def _run(self, key: Key, entry: _Entry) -> None:
        reconcile, backoff = self._reconciler_for(key), 0.5
        while True:
            await asyncio.sleep(_SETTLE)
            changed = entry.changed.is_set()
            entry.changed.clear()
            try:
                wait, backoff = await reconcile(changed), 0.5
            except Exception as error:
                wait = backoff = min(2 * backoff, _LONGEST_BACKOFF)
                is_bug = not isinstance(error, ApiError | aiohttp.ClientError | TimeoutError)
                logger.warning("%s/%s: trying again in %g s after %r", *key, wait, error, exc_info=is_bug)
            entry.finished_at = time.monotonic()
            if wait is None and not entry.changed.is_set():
                del self._entries[key]
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(entry.changed.wait(), wait)
