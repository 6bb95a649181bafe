"""Small profiles, specs and traces, and a way to put a trace through one replica."""

import math

import numpy as np

from jitney.profiles.profile import Cost, CostProfile
from jitney.simulation.replica import Requests, Served
from jitney.traces.trace import Trace
from jitney_core.spec import Spec


def encoder(**fields):
    usual = {"cost": Cost(fixed=0.01, per_row=0.002, per_token=0.0001), "max_batch_size": 8}
    return CostProfile(model="encoder", source="assumed", scheduler="dynamic", **usual | fields)


def decoder(**fields):
    cost = Cost(fixed=0.01, per_row=0.0002, per_token=0.0001, per_context_token=0.000003)
    usual = {"cost": cost, "max_batch_size": 16, "max_batch_tokens": 128, "max_context_tokens": 512}
    typical = {"prompt_tokens": 50, "output_tokens": 20}
    return CostProfile(model="decoder", source="assumed", scheduler="continuous", **usual | typical | fields)


def spec(**sections):
    return Spec.model_validate({"model": {"uri": "hf://a/b"}, **sections})


def trace_at(times, seconds, prompts=0, outputs=0):
    lengths = (np.broadcast_to(each, len(times)).astype(np.int32) for each in (prompts, outputs))
    return Trace(np.array(times, float), *lengths, seconds)


def random_trace(rate, count=300, seed=0, longest_prompt=40, longest_output=60):
    """The rate swings, so that the replica is both idle and overloaded."""
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential(1 / rate, count) * np.resize(np.repeat([0.3, 1.7], 30), count))
    lengths = (rng.integers(1, longest + 1, count) for longest in (longest_prompt, longest_output))
    return trace_at(times, float(times[-1]), *lengths)


def between(trace, start, end):
    ids = np.flatnonzero((start < trace.times) & (trace.times <= end))
    columns = ids, trace.times[ids], trace.prompt_tokens[ids], trace.output_tokens[ids]
    return Requests(*(column.tolist() for column in columns))


def serve(replica, trace, period=0.137):
    """In short stretches, as a fleet does. The results are in order of arrival."""
    parts, start = [], -1.0
    for end in [*np.arange(period, trace.seconds, period).tolist(), math.inf]:
        replica.offer(between(trace, start, end))
        replica.run_until(end)
        parts.append(replica.collect(end))
        start = end
    *columns, batches = map(np.concatenate, zip(*parts, strict=True))
    return Served(*(column[columns[0].argsort()] for column in columns), batches)
