"""Turns logits into tokens on the device, without making the host wait for it."""

from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jitney_runtime.engine.messages import Sampling

# Below this a temperature is greedy in all but name, and dividing by it could overflow.
MIN_TEMPERATURE = 1e-5


@dataclass(slots=True)
class Draw:
    """One row of logits to sample from."""

    sampling: Sampling
    position: int
    history: "array[int]"


def to_device(values: Any, dtype: type[np.generic], device: torch.device) -> Tensor:
    # From pageable memory, a copy would first wait for the step in flight.
    host = torch.from_numpy(np.array(values, dtype=dtype))
    return host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else host


def sample(logits: Tensor, draws: list[Draw], last_tokens: Tensor) -> Tensor:
    """`last_tokens` ends each row's history, whose newest token the host may not have read yet."""
    if penalized := [row for row, draw in enumerate(draws) if draw.sampling.repetition_penalty != 1]:
        logits = _penalize(logits.float(), draws, penalized, last_tokens)
    tokens = logits.argmax(dim=1)
    if random := [row for row, draw in enumerate(draws) if draw.sampling.temperature >= MIN_TEMPERATURE]:
        rows = to_device(random, np.int64, logits.device)
        tokens[rows] = _draw(logits[rows].float(), [draws[row] for row in random])
    return tokens


def _penalize(logits: Tensor, draws: list[Draw], penalized: list[int], last_tokens: Tensor) -> Tensor:
    device, histories = logits.device, [draws[row].history for row in penalized]
    rows = to_device(np.repeat(penalized, [len(history) for history in histories]), np.int64, device)
    tokens = to_device(np.frombuffer(b"".join(histories), np.int32), np.int64, device)
    rows = torch.cat([rows, torch.arange(len(draws), device=device)])
    tokens = torch.cat([tokens, last_tokens.long()])
    penalties = np.clip([draw.sampling.repetition_penalty for draw in draws], 1e-9, 1e9)
    penalty, seen = to_device(penalties, np.float32, device)[rows], logits[rows, tokens]
    logits[rows, tokens] = torch.where(seen > 0, seen / penalty, seen * penalty)
    return logits


def _draw(logits: Tensor, draws: list[Draw]) -> Tensor:
    size = logits.shape[1]
    settings = [
        (draw.sampling.temperature, draw.sampling.top_p, min(draw.sampling.top_k or size, size))
        for draw in draws
    ]
    temperature, top_p, top_k = to_device(settings, np.float32, logits.device).unsqueeze(2).unbind(1)
    odds = torch.softmax(logits / temperature, dim=1)
    if cutting := [k for _, p, k in settings if p < 1 or k < size]:
        odds = _keep_likeliest(odds, top_p, top_k, max(cutting))
    # A race of exponential clocks. Unlike a walk along the cumulative odds, it is not thrown by the
    # rounding differences between batch shapes, so a seed gives the same text under any load.
    clocks = torch.empty_like(odds).exponential_()
    for row, draw in enumerate(draws):
        if draw.sampling.seed is not None:
            clocks[row].exponential_(generator=_generator(draw.sampling.seed, draw.position, logits.device))
    return odds.div_(clocks.clamp_(min=1e-20)).argmax(dim=1)


def _keep_likeliest(odds: Tensor, top_p: Tensor, top_k: Tensor, candidates: int) -> Tensor:
    """Cuts to the `top_k` likeliest, then to the fewest of those that hold `top_p` of their odds."""
    size = odds.shape[1]
    best = odds.topk(candidates).values if candidates < size else odds.sort(descending=True).values
    best = best * (torch.arange(candidates, device=odds.device) < top_k)
    running = best.cumsum(dim=1)
    kept = ((running - best < top_p * running[:, -1:]) | (top_p >= 1)) & (best > 0)
    floor = best.gather(1, (kept.sum(dim=1, keepdim=True) - 1).clamp_(min=0))
    uncut = (top_p >= 1) & (top_k >= size)
    return odds * ((odds >= floor) | uncut)


def _generator(seed: int, position: int, device: torch.device) -> torch.Generator:
    """Depends on nothing but the seed and the place in the text, so preemption cannot shift the draws."""
    state = np.random.SeedSequence([seed % 2**64, position]).generate_state(1, np.uint64)
    return torch.Generator(device).manual_seed(int(state[0]))
