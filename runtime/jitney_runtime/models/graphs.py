"""Replays a forward pass as a CUDA graph: launching its kernels one by one takes longer than running them."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from jitney_runtime.kernels.interface import Layout
from jitney_runtime.kernels.packing import Extent, Packer

# Past this the GPU is busy for longer than the launches take, and padding would cost more than they do.
MAX_GRAPH_TOKENS = 4096


def graph_extents(max_tokens: int, max_sequences: int, *, decoder: bool) -> list[Extent]:
    """The padded sizes to record, the cheapest first."""
    extents: list[Extent] = []
    for tokens in _buckets(min(max_tokens, MAX_GRAPH_TOKENS)):
        most = Extent.enough_for(tokens, max_sequences)
        if decoder and not any(extent.decodes == max_sequences for extent in extents):
            extents.append(Extent(tokens, most.decodes, tiles=0))
        if tokens >= min(16, max_tokens):
            extents.append(most if decoder else Extent(tokens, 0, most.tiles))
    return extents


def smallest_holding(extents: list[Extent], used: Extent) -> Extent | None:
    for extent in extents:
        if extent.tokens >= used.tokens and extent.decodes >= used.decodes and extent.tiles >= used.tiles:
            return extent
    return None


class Graphs:
    def __init__(self, forward: Callable[[Layout], Tensor], packer: Packer, extents: list[Extent]) -> None:
        self._extents = extents
        self._graphs: dict[Extent, torch.cuda.CUDAGraph] = {}
        # An empty batch is all padding, so recording touches no sequence's pages.
        nothing = np.zeros(0, np.int32)
        packer.pack(nothing, [], nothing)
        self._output = torch.empty_like(forward(packer.layout([], extents[-1])))
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # The largest first, so that the others fit in the memory that it took.
        with torch.cuda.stream(stream):
            for extent in reversed(extents):
                forward(packer.layout([], extent))  # compiling and choosing algorithms cannot be recorded
                graph = self._graphs[extent] = torch.cuda.CUDAGraph()
                graph.capture_begin(pool)
                self._output[: extent.tokens] = forward(packer.layout([], extent))
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)

    def replay(self, used: Extent) -> Tensor | None:
        """The hidden states of the batch packed last, padding included; None if no graph holds it."""
        extent = smallest_holding(self._extents, used)
        if extent is None:
            return None
        self._graphs[extent].replay()
        return self._output[: extent.tokens]


def _buckets(most: int) -> Iterator[int]:
    """Doubling to 16, then in steps that pad a batch of 128 tokens or more by an eighth at most."""
    tokens = 1
    while tokens < most:
        yield tokens
        tokens += min(tokens, max(16, 1 << max(0, tokens.bit_length() - 4)))
    yield most
