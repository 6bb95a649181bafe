import math

import pytest

from jitney.traces.choose import trace_for
from jitney.traces.trace import TraceError

USUAL = {"rate": 5, "seconds": None, "rate_scale": 1, "prompt_tokens": 10, "output_tokens": 0, "seed": 0}


def test_a_shape_lasts_an_hour_at_its_scaled_rate():
    trace = trace_for("steady", **USUAL | {"rate_scale": 2})
    assert (trace.seconds, len(trace)) == (3600, pytest.approx(36_000, rel=0.02))


def test_a_file_is_cut_and_scaled(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text("".join(f'{{"timestamp":{n}e3,"input_length":1,"output_length":1}}\n' for n in range(99)))
    assert len(trace_for(str(path), **USUAL)) == 99
    assert len(trace_for(str(path), **USUAL | {"seconds": 9.5, "rate_scale": 3})) == 30


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stedy", {}, "--trace: stedy is neither a file nor one of steady, "),
        (".", {}, "cannot be read: Is a directory"),
        ("steady", {"rate": math.nan}, "--rate: nan"),
        ("steady", {"rate": 1e-9}, "no request arrives"),
        ("steady", {"rate_scale": 0}, "--rate-scale: 0"),
        ("steady", {"seconds": 0}, "--duration: 0"),
        ("steady", {"seed": -1}, "--seed: -1"),
    ],
)
def test_a_bad_choice_names_the_option(name, options, message):
    with pytest.raises(TraceError, match=message):
        trace_for(name, **USUAL | options)
