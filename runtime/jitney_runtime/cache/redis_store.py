"""Entries in Redis 8, with one vector set for each partition.

Redis can neither expire nor evict one element of a vector set, so scripts do both, and remove an
answer and its vector in one step.
"""

import asyncio
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from jitney_runtime.cache.store import Key, StoreError, Vector

FORMAT = 1
TIMEOUT = 0.5

# What Redis spends beyond the value's own bytes, measured and rounded up.
_ENTRY_BYTES = 500
_VECTOR_BYTES = 1000  # its links in the graph; each dimension adds a byte
_SET_BYTES = 2000

# KEYS[1] is the prefix. An entry's name is PARTITION:ITEM, in the hashes `values` and `sizes`, and in
# the sorted set `written`; `bytes` totals the sizes.
_PRELUDE = f"""
local values, sizes, written = KEYS[1] .. 'values', KEYS[1] .. 'sizes', KEYS[1] .. 'written'
local bytes, vectors, set_bytes = KEYS[1] .. 'bytes', KEYS[1] .. 'vectors:', {_SET_BYTES}

local function fresh(name, since)
  local at = redis.call('ZSCORE', written, name)
  return at and tonumber(at) >= tonumber(since) and redis.call('HGET', values, name)
end

local function drop(name)
  redis.call('ZREM', written, name)
  redis.call('HDEL', values, name)
  local size = tonumber(redis.call('HGET', sizes, name) or 0)
  redis.call('HDEL', sizes, name)
  local partition, item = string.match(name, '^(.*):(.*)$')
  if redis.call('EXISTS', vectors .. partition) == 1 then
    redis.call('VREM', vectors .. partition, item)
    if redis.call('EXISTS', vectors .. partition) == 0 then size = size + set_bytes end
  end
  redis.call('DECRBY', bytes, size)
end
"""
_GET = "return fresh(ARGV[1], ARGV[2])"
_NEAREST = """
local partition, vector, count, least, since = unpack(ARGV)
-- Twice as many, since some may have expired and not yet been swept.
local found = redis.call('VSIM', vectors .. partition, 'FP32', vector, 'WITHSCORES', 'COUNT', 2 * count)
local kept = {}
for at = 1, #found, 2 do
  local value = tonumber(found[at + 1]) >= tonumber(least) and fresh(partition .. ':' .. found[at], since)
  if value and #kept < tonumber(count) then kept[#kept + 1] = value end
end
return kept
"""
_PUT = """
local partition, item, value, vector, now, size, limit = unpack(ARGV)
local name, room = partition .. ':' .. item, limit - size - set_bytes
drop(name)
if room < 0 then return end
while tonumber(redis.call('GET', bytes)) > room do
  local oldest = redis.call('ZRANGE', written, 0, 0)[1]
  if oldest then drop(oldest) else redis.call('SET', bytes, 0) end
end
if vector ~= '' then
  local is_new = redis.call('EXISTS', vectors .. partition) == 0
  redis.call('VADD', vectors .. partition, 'FP32', vector, item)
  if is_new then redis.call('INCRBY', bytes, set_bytes) end
end
redis.call('HSET', values, name, value)
redis.call('HSET', sizes, name, size)
redis.call('ZADD', written, now, name)
redis.call('INCRBY', bytes, size)
"""
# A few at a time, since a script holds up every other client.
_EXPIRE = """
local expired = redis.call('ZRANGE', written, '-inf', '(' .. ARGV[1], 'BYSCORE', 'LIMIT', 0, 50)
for _, name in ipairs(expired) do drop(name) end
return #expired
"""


class RedisStore:
    def __init__(self, url: str, model: str, max_bytes: int) -> None:
        # One retry replaces a connection that a restart of Redis left stale.
        retry = Retry(NoBackoff(), 1, (RedisConnectionError,))
        self._redis = Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=8, retry=retry))
        self._prefix = f"jitney:{FORMAT}:{model}:"
        self._max_bytes = max_bytes
        self._scripts = {
            body: self._redis.register_script(_PRELUDE + body) for body in (_GET, _NEAREST, _PUT, _EXPIRE)
        }

    async def get(self, key: Key, since: float) -> bytes | None:
        return await self._run(_GET, f"{key.partition}:{key.item}", since) or None

    async def nearest(
        self, partition: str, vector: Vector, count: int, min_similarity: float, since: float
    ) -> list[bytes]:
        least_score = (1 + min_similarity) / 2
        return list(await self._run(_NEAREST, partition, _packed(vector), count, least_score, since))

    async def put(self, key: Key, value: bytes, vector: Vector | None, now: float) -> None:
        # The allocator rounds a value up by as much as a quarter.
        size = len(value) * 5 // 4 + _ENTRY_BYTES + (0 if vector is None else _VECTOR_BYTES + len(vector))
        packed = b"" if vector is None else _packed(vector)
        await self._run(_PUT, key.partition, key.item, value, packed, now, size, self._max_bytes)

    async def expire(self, since: float) -> None:
        while await self._run(_EXPIRE, since):
            pass

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, script: str, *arguments: str | bytes | float) -> Any:
        try:
            async with asyncio.timeout(TIMEOUT):
                return await self._scripts[script]([self._prefix], arguments)
        except TimeoutError:
            raise StoreError(f"Redis did not answer within {TIMEOUT} s") from None
        except (RedisError, OSError) as error:
            raise StoreError(f"Redis: {error}") from error


def _packed(vector: Vector) -> bytes:
    return vector.astype("<f4").tobytes()
