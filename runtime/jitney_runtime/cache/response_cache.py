"""The lookup: an exact match first, then the nearest earlier question that is shown to mean the same."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NoReturn

import orjson

from jitney_runtime.cache.store import Key, Store, StoreError, Vector
from jitney_runtime.tasks.generate import Completion

if TYPE_CHECKING:
    from jitney_runtime.cache.matcher import Matcher

log = logging.getLogger(__name__)

CacheResult = Literal["hit", "miss", "bypass"]

CANDIDATES = 5
MAX_MATCHING = 8  # lookups that may wait for the matcher's one thread
MODEL_TIMEOUT = 3.0
REST_SECONDS = 2.0  # after a failure the store is left alone, so that only one request in many waits for it
_SWEEP_INTERVAL = 10.0


@dataclass(frozen=True, slots=True)
class Query:
    tenant: str
    locale: str
    question: str | None  # the only part that is matched by meaning
    context: object  # the rest of the request, as JSON values and dataclasses
    may_read: bool = True
    may_store: bool = True


@dataclass(slots=True)
class Lookup:
    query: Query
    key: Key
    result: CacheResult = "bypass"
    answer: Completion | None = None
    vector: Vector | None = None


class ResponseCache:
    """It never fails a request: whatever goes wrong, the result is a bypass."""

    def __init__(
        self,
        store: Store,
        matcher: "Matcher | None",
        model_version: object,
        ttl: float,
        min_similarity: float,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store = store
        self._matcher = matcher
        self._model_version = model_version
        self._clock = clock
        self._failed_at: float | None = None
        self._matching = 0
        self.tune(ttl, min_similarity)

    def tune(self, ttl: float, min_similarity: float) -> None:
        self._ttl, self._min_similarity = ttl, min_similarity

    async def look_up(self, query: Query) -> Lookup:
        partition = _digest([self._model_version, query.tenant, query.locale, query.context])
        lookup = Lookup(query, Key(partition, _digest(query.question)))
        if self._resting() or not (query.may_read or query.may_store):
            return lookup
        try:
            lookup.answer = await self._find(lookup)
        except StoreError as error:
            self._note_failure(error)
        except TimeoutError:
            pass  # the matcher is overloaded; the answer can still be kept for exact matches
        except Exception:
            log.exception("a cache lookup failed")
        else:
            if query.may_read:
                lookup.result, self._failed_at = "hit" if lookup.answer else "miss", None
        return lookup

    async def keep(self, lookup: Lookup, answer: Completion) -> None:
        if not lookup.query.may_store or self._resting():
            return
        value = orjson.dumps([lookup.query.question, answer.text, answer.reason, answer.tokens])
        try:
            await self._store.put(lookup.key, value, lookup.vector, self._clock())
        except StoreError as error:
            self._note_failure(error)

    async def keep_tidy(self) -> NoReturn:
        """Expired answers are never served; this also removes them, although no request comes."""
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            try:
                await self._store.expire(self._clock() - self._ttl)
            except StoreError as error:
                self._note_failure(error)

    async def _find(self, lookup: Lookup) -> Completion | None:
        query, since = lookup.query, self._clock() - self._ttl
        if query.may_read and (value := await self._store.get(lookup.key, since)):
            return _entry(value)[1]
        if self._matcher is None or not query.question:
            return None
        if self._matching >= MAX_MATCHING:
            raise TimeoutError
        self._matching += 1
        try:
            async with asyncio.timeout(MODEL_TIMEOUT):
                return await self._find_reworded(self._matcher, query.question, lookup, since)
        finally:
            self._matching -= 1

    async def _find_reworded(
        self, matcher: "Matcher", question: str, lookup: Lookup, since: float
    ) -> Completion | None:
        lookup.vector = await matcher.embed(question)
        if lookup.vector is None or not lookup.query.may_read:
            return None
        values = await self._store.nearest(
            lookup.key.partition, lookup.vector, CANDIDATES, self._min_similarity, since
        )
        for earlier, answer in map(_entry, values):
            if await matcher.same_meaning(earlier, question):
                return answer
        return None

    def _resting(self) -> bool:
        return self._failed_at is not None and 0 <= self._clock() - self._failed_at < REST_SECONDS

    def _note_failure(self, error: StoreError) -> None:
        if self._failed_at is None:
            log.warning("requests bypass the cache until it works again: %s", error)
        self._failed_at = self._clock()


def _digest(value: object) -> str:
    # JSON keeps the parts apart, so no tenant's name can spell another's partition.
    return hashlib.sha256(orjson.dumps(value)).hexdigest()[:32]


def _entry(value: bytes) -> tuple[str, Completion]:
    question, text, reason, tokens = orjson.loads(value)
    return question, Completion(text, reason, tokens)
