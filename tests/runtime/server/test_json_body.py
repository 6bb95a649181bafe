import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from orjson import dumps

from jitney_runtime.request_errors import InvalidError, TooLargeError
from jitney_runtime.server.json_body import parse
from jitney_runtime.server.open_inference import InferRequest
from jitney_runtime.server.openai_requests import ChatRequest, CompletionRequest, EmbeddingRequest

VALID = [
    (ChatRequest, {"messages": [{"role": "user", "content": "hi"}]}),
    (CompletionRequest, {"prompt": "hi"}),
    (EmbeddingRequest, {"input": "hi"}),
    (InferRequest, {"inputs": [{"name": "x", "datatype": "BOOL", "shape": [1], "data": [True]}]}),
]
KEYS = st.sampled_from(["role", "content", "type", "text", "name", "datatype", "shape", "data"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.sampled_from(VALID), JSON, st.data())
def test_any_value_in_any_field_is_accepted_or_refused_by_name(valid, value, data):
    shape, body = valid
    field = data.draw(st.sampled_from(sorted(shape.model_fields)))
    refused = field
    try:
        parse(dumps(body | {field: value}), shape)
    except InvalidError as error:
        refused = error.field
    assert refused.startswith(field)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from([*(bytes([c]) for c in b'{}[],:"\\a1 \xff'), "\u00e9".encode()])))
def test_broken_json_raises_nothing_but_a_refusal(pieces):
    with pytest.raises(InvalidError):
        parse(b"".join(pieces), EmbeddingRequest)


@pytest.mark.parametrize("item", [[], {}])
def test_millions_of_containers_are_refused_before_they_hold_up_the_server(item):
    with pytest.raises(TooLargeError, match=r"^body: "):
        parse(dumps({"input": "hi", "unknown": [item] * 2_000_000}), EmbeddingRequest)


@pytest.mark.parametrize(
    ("raw", "field"),
    [
        ('{"a": "[{\\",", "b": [1, {"c": 2, "d": NaN}]}', "b[1].d"),
        ('{"\u00e9\u00e9\u00e9\u00e9\u00e9\u00e9\u00e9\u00e9": 1, "b": NaN, "c": 2}', "b"),
        ('{"a": 1, b}', "body"),
        ('{"a": 1} x', "body"),
    ],
)
def test_a_syntax_error_names_the_field_that_was_open(raw, field):
    with pytest.raises(InvalidError) as refusal:
        parse(raw.encode(), EmbeddingRequest)
    assert refusal.value.field == field
