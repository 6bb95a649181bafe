"""The trace that `--trace` names: a generated shape or a file."""

import math
from pathlib import Path

from jitney.traces.files import read_trace
from jitney.traces.shapes import SHAPES, generate
from jitney.traces.trace import Trace, TraceError

_SHAPE_SECONDS = 3600.0


def trace_for(
    name_or_path: str,
    *,
    rate: float,
    seconds: float | None,
    rate_scale: float,
    prompt_tokens: int,
    output_tokens: int,
    seed: int,
) -> Trace:
    """`rate` and the lengths apply to a shape. With no `seconds`: an hour of it, or the whole file."""
    _check_positive("--rate-scale", rate_scale)
    if seconds is not None:
        _check_positive("--duration", seconds)
    if seed < 0:
        raise TraceError(f"--seed: {seed} is negative; write 0 or more")
    if name_or_path in SHAPES:
        _check_positive("--rate", rate)
        span = seconds or _SHAPE_SECONDS
        trace = generate(name_or_path, rate * rate_scale, span, prompt_tokens, output_tokens, seed)
    else:
        trace = _from_file(name_or_path)
        trace = (trace if seconds is None else trace.first(seconds)).scaled(rate_scale, seed)
    if not len(trace):
        raise TraceError("no request arrives at this load; raise --rate, --rate-scale or --duration")
    return trace


def _from_file(name: str) -> Trace:
    try:
        Path(name).stat()
    except OSError:
        raise TraceError(f"--trace: {name} is neither a file nor one of {', '.join(SHAPES)}") from None
    return read_trace(Path(name))


def _check_positive(option: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise TraceError(f"{option}: {value:g} is out of range; write a number above 0")
