import math
import random
import tracemalloc

import numpy as np
import pytest

from jitney_runtime.cache.memory_store import MemoryStore
from jitney_runtime.cache.store import Key


def at(cosine):
    """A unit vector with this cosine to `at(1)`."""
    return np.array([cosine, math.sqrt(1 - cosine**2), 0, 0], np.float32)


def unit_vectors(count, dimensions=384):
    vectors = np.random.default_rng(0).normal(size=(count, dimensions)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


async def test_a_value_is_found_by_its_key_until_it_expires(make_store):
    store, key = make_store(), Key("p", "a")
    await store.put(key, b"old", at(1), now=1_800_000_000.25)
    await store.put(key, b"\x00new", None, now=1_800_000_000.75)
    assert await store.get(key, since=1_800_000_000.5) == b"\x00new"
    assert await store.get(key, since=1_800_000_001) is None
    assert await store.get(Key("q", "a"), since=0) is None
    assert await store.nearest("p", at(1), 5, 0.5, since=0) == []


async def test_the_nearest_come_first_and_only_from_their_partition(make_store):
    store = make_store()
    for cosine in (0.8, 0.99, 0.7, 0.9):
        await store.put(Key("p", str(cosine)), str(cosine).encode(), at(cosine), now=1 - cosine)
    await store.put(Key("q", "x"), b"another's", at(1), now=1)
    assert await store.nearest("p", at(1), 5, 0.75, since=0) == [b"0.99", b"0.9", b"0.8"]
    assert await store.nearest("p", at(1), 2, 0.75, since=0) == [b"0.99", b"0.9"]
    assert await store.nearest("p", at(1), 2, 0.75, since=0.05) == [b"0.9", b"0.8"]
    assert await store.nearest("none", at(1), 5, 0.1, since=0) == []


async def test_any_mix_of_writes_and_expiry_keeps_each_vector_with_its_value(make_store):
    store, draw, vectors = make_store(), random.Random(0), unit_vectors(12, 64)
    kept = {}
    for now in range(400):
        key = Key(draw.choice("pq"), str(draw.randrange(12)))
        if draw.random() < 0.1:
            since = now - draw.randrange(30)
            await store.expire(since)
            kept = {key: written for key, written in kept.items() if written >= since}
        elif draw.random() < 0.5:
            await store.put(key, b"%d" % now, vectors[int(key.item)], now)
            kept[key] = now
        expected = [b"%d" % kept[key]] if key in kept else []
        assert await store.nearest(key.partition, vectors[int(key.item)], 5, 0.95, since=0) == expected


async def test_the_oldest_entries_make_room_and_a_giant_evicts_nothing(make_store):
    store, vectors = make_store(100_000), unit_vectors(200)
    for n, vector in enumerate(vectors):
        await store.put(Key("p", str(n)), b"%0500d" % n, vector, now=n)
    await store.put(Key("p", "giant"), b"x" * 100_000, None, now=200)
    held = [n for n in range(200) if await store.get(Key("p", str(n)), since=0)]
    assert held == list(range(200 - len(held), 200))
    assert 20 <= len(held) < 100
    assert [n for n in range(200) if await store.nearest("p", vectors[n], 1, 0.95, since=0)] == held


LIMIT = 2**20


async def overfill(store, partitions):
    """Writes about ten times the limit."""
    for n, vector in enumerate(unit_vectors(4000)):
        key = Key(f"{n % partitions:032x}", f"{n:032x}")
        await store.put(key, b"%0*d" % (100 + n * 37 % 1500, n), vector, now=n)
    assert await store.nearest(key.partition, vector, 1, 0.95, since=0) == [await store.get(key, since=0)]


@pytest.mark.parametrize("partitions", [1, 4000])
async def test_the_process_stays_within_its_memory(partitions):
    unit_vectors(1)  # so that numpy's lazy imports are not counted
    tracemalloc.start()
    try:
        store = MemoryStore(LIMIT)
        await overfill(store, partitions)
        assert LIMIT / 3 < tracemalloc.get_traced_memory()[0] <= LIMIT
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("partitions", [1, 4000])
async def test_redis_stays_within_its_memory_and_expiry_leaves_no_orphan(
    redis_server, make_redis_store, partitions
):
    store, client = make_redis_store(LIMIT), redis_server.client
    await overfill(store, partitions)
    assert all(key.startswith(b"jitney:1:m:") for key in client.scan_iter())
    full = client.info("memory")["used_memory"]
    await store.expire(since=4000)
    assert (client.keys(), client.get("jitney:1:m:bytes")) == ([b"jitney:1:m:bytes"], b"0")
    assert LIMIT / 3 < full - client.info("memory")["used_memory"] <= LIMIT


async def test_models_that_share_a_redis_keep_apart(make_redis_store):
    await make_redis_store(model="a").put(Key("p", "x"), b"value", None, now=1)
    assert await make_redis_store(model="a").get(Key("p", "x"), since=0) == b"value"
    assert await make_redis_store(model="b").get(Key("p", "x"), since=0) is None
