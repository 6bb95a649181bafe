"""Text to token ids, without torch and without holding up the event loop."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer, normalizers

from jitney_runtime.request_errors import InvalidError, TooLargeError

Prompt = str | list[int]

MAX_TEXT_CHARACTERS = 1_000_000
# About a millisecond of work, below which the trip to a thread costs more than it spares the loop.
_INLINE_CHARACTERS = 4_000


def load_tokenizer(folder: Path, max_tokens: int | None = None, lower_case: bool = False) -> Tokenizer:
    """Settings are fixed here: a tokenizer is safe to share between threads only while none changes."""
    if (folder / "tokenizer.json").is_file():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    else:
        from transformers import AutoTokenizer  # imports torch, so it is kept for older checkpoints

        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
    # The file keeps whatever padding and truncation its author last trained with.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if max_tokens is not None:
        tokenizer.enable_truncation(max_tokens)
    if lower_case:
        own = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return tokenizer


async def tokenize(
    tokenizer: Tokenizer, prompts: Sequence[Prompt], field: str, special_tokens: bool = True
) -> list[list[int]]:
    """Prompts that are token ids already pass through."""

    def encode_all() -> list[list[int]]:
        # Unlike encode, the batch call releases the GIL. One text at a time bounds the memory.
        return [
            tokenizer.encode_batch_fast([prompt], add_special_tokens=special_tokens)[0].ids
            if isinstance(prompt, str)
            else prompt
            for prompt in prompts
        ]

    sizes = [len(prompt) for prompt in prompts]
    if max(sizes) > MAX_TEXT_CHARACTERS:
        raise TooLargeError(f"a length of {max(sizes):,} is above {MAX_TEXT_CHARACTERS:,}", field)
    # A call has a cost of its own, about that of 40 characters.
    if sum(sizes) + 40 * len(sizes) <= _INLINE_CHARACTERS:
        return encode_all()
    return await asyncio.to_thread(encode_all)


def check_tokens(tokens: list[int], limit: int, vocabulary_size: int, field: str) -> None:
    if not tokens:
        raise InvalidError("is empty", field)
    if len(tokens) > limit:
        raise InvalidError(f"has {len(tokens):,} tokens, and this model takes {limit:,}; shorten it", field)
    for token in (min(tokens), max(tokens)):
        if not 0 <= token < vocabulary_size:
            raise InvalidError(f"token id {token} is outside 0 to {vocabulary_size - 1}", field)
