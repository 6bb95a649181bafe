"""Workload E: 1,000 texts of mixed lengths, one a request, from 32 clients, in float32."""

import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from transformers import AutoTokenizer

from bench.cpu.servers import jitney, post_all, serving
from bench.workloads import EMBEDDING_MODEL, embedding_texts

TEXTS, CLIENTS = 1000, 32
UNIT = "texts/s"
BASELINE = "FastAPI and sentence-transformers"


def rounds(count: int) -> Iterator[tuple[float, float]]:
    vocabulary = AutoTokenizer.from_pretrained(EMBEDDING_MODEL).get_vocab()
    texts = embedding_texts(sorted(word for word in vocabulary if word.isascii() and word.isalpha()), TEXTS)
    plain = [sys.executable, "-m", "uvicorn", "bench.cpu.plain_server:app", "--log-level", "warning"]
    with jitney(EMBEDDING_MODEL) as our_url, serving(plain) as their_url:
        for url in (our_url, their_url):
            _embed(url, texts[:CLIENTS])
        for _ in range(count):
            (ours, our_vectors), (theirs, their_vectors) = _embed(our_url, texts), _embed(their_url, texts)
            np.testing.assert_allclose(our_vectors, their_vectors, atol=1e-4, rtol=0)
            yield ours, theirs


def _embed(url: str, texts: list[str]) -> tuple[float, NDArray[np.float64]]:
    bodies = [{"model": EMBEDDING_MODEL, "input": text} for text in texts]
    seconds, answers = post_all(f"{url}/v1/embeddings", bodies, CLIENTS)
    return len(texts) / seconds, np.array([answer["data"][0]["embedding"] for answer in answers])
