import asyncio
import itertools
import signal
from dataclasses import replace

import pytest

from jitney_runtime.cache.memory_store import MemoryStore
from jitney_runtime.cache.response_cache import MAX_MATCHING, REST_SECONDS, Query, ResponseCache
from jitney_runtime.tasks.generate import Completion

ASKED = Query("acme", "en", "recommend a funny movie", ["settings"])
REWORDED = replace(ASKED, question="give me suggestions for a comedy movie")
ANSWER = Completion("Airplane!", "stop", 3)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def cache(make_store, matcher, clock):
    return ResponseCache(make_store(), matcher, "v1", ttl=60, min_similarity=0.75, clock=clock)


async def ask(cache, query, answer=ANSWER):
    lookup = await cache.look_up(query)
    if not lookup.answer:
        await cache.keep(lookup, answer)
    return lookup.result


async def results(cache, *queries):
    return [await ask(cache, query) for query in queries]


async def test_a_repeated_or_reworded_question_hits(cache):
    assert await results(cache, ASKED, ASKED) == ["miss", "hit"]
    assert (await cache.look_up(REWORDED)).answer == ANSWER


@pytest.mark.parametrize(
    ("second", "result"),
    [
        ("what is the capital of france", "hit"),
        ("tell me the capital of france", "hit"),
        ("What is France's capital?", "hit"),
        ("What is not the capital of France?", "miss"),
        ("What was the capital of France in 1940?", "miss"),
        ("what is the capital of spain", "miss"),
    ],
)
async def test_capitals_decide_nothing_and_the_meaning_does(matcher, second, result):
    cache = ResponseCache(MemoryStore(2**20), matcher, "v1", ttl=60, min_similarity=0.75)
    queries = [replace(ASKED, question=text) for text in ("What is the capital of France?", second)]
    assert await results(cache, *queries) == ["miss", result]


async def test_without_a_matcher_only_the_same_words_hit(make_store):
    cache = ResponseCache(make_store(), None, "v1", ttl=60, min_similarity=0.75)
    assert await results(cache, ASKED, ASKED, REWORDED) == ["miss", "hit", "miss"]


async def test_a_near_miss_does_not_hide_a_true_match_behind_it(cache):
    await ask(
        cache, replace(ASKED, question="How many kilometers are in 7 miles?"), Completion("11", "stop", 1)
    )
    await ask(cache, replace(ASKED, question="5 miles"), Completion("?", "stop", 1))
    await ask(cache, replace(ASKED, question="How many km is 5 miles?"), Completion("8", "stop", 1))
    lookup = await cache.look_up(replace(ASKED, question="How many kilometers are in 5 miles?"))
    assert lookup.answer.text == "8"


async def test_no_entry_crosses_a_partition(make_store, matcher):
    store = make_store()
    cache, newer = (ResponseCache(store, matcher, v, ttl=60, min_similarity=0.75) for v in ("v1", "v2"))
    await ask(cache, ASKED)
    for query in (ASKED, REWORDED):
        others = [replace(query, tenant="Acme"), replace(query, locale="fr"), replace(query, context=[])]
        assert [(await cache.look_up(other)).result for other in others] == ["miss"] * 3
        assert (await newer.look_up(query)).result == "miss"


async def test_no_tenant_or_locale_can_spell_anothers(make_store):
    cache = ResponseCache(make_store(), None, "v1", ttl=60, min_similarity=0.75)
    texts = ["", "a", "a:", ":a", ":", '","', "a,", "*", "\x00", "\r\n", "\u00e9", "e\u0301", "null"]
    queries = [replace(ASKED, tenant=a, locale=b) for a, b in itertools.product(texts, texts)]
    assert set(await results(cache, *queries)) == {"miss"}
    assert set(await results(cache, *queries)) == {"hit"}


async def test_the_ttl_and_the_similarity_apply_live(cache, clock):
    await ask(cache, ASKED)
    clock.now += 61
    assert [(await cache.look_up(query)).result for query in (ASKED, REWORDED)] == ["miss", "miss"]
    cache.tune(ttl=120, min_similarity=0.95)
    assert [(await cache.look_up(query)).result for query in (ASKED, REWORDED)] == ["hit", "miss"]


async def test_no_store_keeps_nothing_and_no_cache_replaces_the_answer(cache):
    assert await results(cache, replace(ASKED, may_store=False), ASKED) == ["miss", "miss"]
    assert await ask(cache, replace(ASKED, may_read=False), Completion("Clue", "stop", 1)) == "bypass"
    assert (await cache.look_up(REWORDED)).answer.text == "Clue"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("word " * 300 + "cats", "word " * 300 + "dogs"),
        ("what does \U0001f600 mean", "what does \U0001f622 mean"),
        ("\u5317\u4eac\u5230\u4e0a\u6d77", "\u4e0a\u6d77\u5230\u5317\u4eac"),
    ],
    ids=["too long", "outside the vocabulary", "no spaces"],
)
async def test_what_the_models_cannot_read_matches_exactly_or_not_at_all(cache, first, second):
    queries = [replace(ASKED, question=question) for question in (first, second, first)]
    assert await results(cache, *queries) == ["miss", "miss", "hit"]


async def test_overloaded_models_mean_a_bypass_and_exact_matches_go_on(cache):
    queries = [replace(ASKED, question=f"question {n}") for n in range(10 * MAX_MATCHING)]
    crowd = await asyncio.gather(*(ask(cache, query) for query in queries))
    assert set(crowd) == {"miss", "bypass"}
    assert set(await results(cache, *queries)) == {"hit"}


@pytest.fixture
def on_redis(make_redis_store, clock):
    return ResponseCache(make_redis_store(), None, "v1", ttl=60, min_similarity=0.75, clock=clock)


async def test_a_dead_redis_is_bypassed_until_it_returns(on_redis, redis_server, clock):
    await ask(on_redis, ASKED)
    redis_server.kill()
    assert await ask(on_redis, ASKED) == "bypass"
    redis_server.start()
    assert await ask(on_redis, ASKED) == "bypass"
    clock.now += REST_SECONDS
    assert await results(on_redis, ASKED, ASKED) == ["miss", "hit"]


async def test_a_frozen_redis_is_bypassed_and_its_late_reply_reaches_nobody(
    on_redis, redis_server, clock, monkeypatch
):
    await ask(on_redis, ASKED)
    redis_server.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr("jitney_runtime.cache.redis_store.TIMEOUT", 0.1)
        assert await ask(on_redis, ASKED) == "bypass"
    redis_server.process.send_signal(signal.SIGCONT)
    clock.now += REST_SECONDS
    assert await results(on_redis, REWORDED, ASKED) == ["miss", "hit"]
