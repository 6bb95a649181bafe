"""Hits against false hits on public pairs. Run with -s to see the figures."""

import os
from pathlib import Path

import pytest

from jitney_runtime.cache.memory_store import MemoryStore
from jitney_runtime.cache.response_cache import Query, ResponseCache
from jitney_runtime.tasks.generate import Completion

DATA = Path(os.environ.get("JITNEY_PAIRS", Path(__file__).parents[4] / "shared/data"))


@pytest.mark.parametrize(
    ("name", "sample", "least_hits", "most_false_hits"),
    [("question-pairs.tsv", 100, 0.25, 0.06), ("hard-pairs.tsv", 40, 0.65, 0.3)],
)
async def test_rewordings_hit_and_other_questions_miss(matcher, name, sample, least_hits, most_false_hits):
    if not (DATA / name).is_file():
        pytest.skip(f"set JITNEY_PAIRS to a folder that holds {name}")
    pairs = [line.split("\t") for line in (DATA / name).read_text().splitlines()[1:]]
    cache = ResponseCache(MemoryStore(2**30), matcher, "v1", ttl=3600, min_similarity=0.75)
    hits = {"1": [], "0": []}
    for number, (first, second, same) in enumerate(pairs[: int(os.environ.get("JITNEY_PAIR_COUNT", sample))]):
        await cache.keep(await cache.look_up(Query("", "", first, number)), Completion("answer", "stop", 1))
        hits[same].append((await cache.look_up(Query("", "", second, number))).result == "hit")
    true, false = (sum(found) / len(found) for found in hits.values())
    print(f"\n{name}: {true:.1%} of {len(hits['1'])} hit, {false:.1%} of {len(hits['0'])} falsely")
    assert true >= least_hits
    assert false <= most_false_hits
