import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitney_runtime.tasks.text_stream import Detokenizer, StopFilter
from jitney_runtime.tasks.tokenizer import load_tokenizer
from tests.runtime.server.harness import GPT2, hub_folder

WORDS = [" hello", " world", "\u00e9", " \U0001f99c", "\u4f60\u597d", "\n", " \u2603"]


@pytest.fixture(params=["byte level", "sentencepiece"])
def tokenizer(request, llama_like):
    return llama_like if request.param == "sentencepiece" else load_tokenizer(hub_folder(GPT2))


def test_pieces_join_to_the_text_wherever_the_prompt_and_the_answer_end(tokenizer):
    draw = random.Random(0)
    for _ in range(200):
        prompt, answer = (
            "hello" + "".join(draw.choices(WORDS, k=3)),
            " hello" + "".join(draw.choices(WORDS, k=5)),
        )
        prompt_ids, all_ids = tokenizer.encode(prompt).ids, tokenizer.encode(prompt + answer).ids
        written = all_ids[len(prompt_ids) :]
        for count in (len(written), draw.randrange(len(written))):
            detokenizer = Detokenizer(tokenizer, prompt_ids)
            text = "".join(map(detokenizer.add, written[:count])) + detokenizer.finish()
            assert text == answer if count == len(written) else answer.startswith(text)


def test_a_special_token_between_words_loses_no_space(llama_like):
    detokenizer = Detokenizer(llama_like, [0, 3])
    assert "".join(map(detokenizer.add, [4, 1, 3])) == " world hello"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text("abc", max_size=4)), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_the_text_ends_before_the_first_stop_string_however_it_is_divided(pieces, stops):
    whole, stop_filter = "".join(pieces), StopFilter(stops)
    expected = whole
    for end in range(len(whole) + 1):
        if lengths := [len(stop) for stop in stops if whole[:end].endswith(stop)]:
            expected = whole[: end - max(lengths)]
            break
    assert "".join(map(stop_filter.add, pieces)) + stop_filter.finish() == expected
    assert stop_filter.stopped == any(stop in whole for stop in stops)


def test_only_what_could_begin_a_stop_string_is_held():
    stop_filter = StopFilter(["STOP"])
    assert [stop_filter.add(piece) for piece in ["go ST", "A", "RT S"]] == ["go ", "STA", "RT "]
