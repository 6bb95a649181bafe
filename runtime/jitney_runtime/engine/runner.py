"""Runs a planned step as one packed forward pass."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from jitney_core.scheduling.pages import pages_for
from jitney_core.scheduling.tokens import Chunk
from jitney_runtime.engine.messages import Sampling
from jitney_runtime.engine.sampler import Draw, sample, to_device
from jitney_runtime.kernels.interface import Layout, Span
from jitney_runtime.kernels.packing import Packer
from jitney_runtime.models.decoder import Decoder
from jitney_runtime.models.graphs import Graphs, graph_extents


@dataclass(frozen=True)
class Inputs:
    """A step's inputs, copied out of its sequences, which an abort may change while it runs."""

    ids: "array[int]"
    pages: "array[int]"
    spans: list[Span]
    draws: list[Draw]
    sampled_rows: list[int]
    sampled_ids: dict[int, int]  # a sequence's id, and its place among this step's tokens
    carried: list[tuple[int, int]]  # a row whose id is still on the device, and its place in the last step


@dataclass(frozen=True)
class Launched:
    tokens: Tensor
    done: torch.cuda.Event | None
    padding_tokens: int

    def wait(self) -> list[int]:
        if self.done is not None:
            self.done.synchronize()
        return self.tokens.tolist()


class Runner:
    def __init__(
        self, decoder: Decoder, pages: int, max_tokens: int, max_sequences: int, *, graphs: bool
    ) -> None:
        self._decoder = decoder
        self._caches = decoder.allocate_cache(pages)
        self._packer = Packer(decoder.device, max_tokens, max_sequences, pages)
        self._last_ids: dict[int, int] = {}
        self._last_tokens = torch.empty(0)
        self._graphs = None
        if graphs and decoder.replayable:
            extents = graph_extents(max_tokens, max_sequences, decoder=True)
            self._graphs = Graphs(self._forward, self._packer, extents)

    def gather(self, chunks: list[Chunk], samplings: Mapping[int, Sampling]) -> Inputs:
        inputs = Inputs(array("i"), array("i"), [], [], [], {}, [])
        ids, pages = inputs.ids, inputs.pages
        for sequence, start, stop, samples in chunks:
            inputs.spans.append(Span(len(ids), stop - start, stop, len(pages)))
            pages += sequence.pages[: pages_for(stop)]
            ids += sequence.tokens[start:stop]
            if stop > len(sequence.tokens):
                inputs.carried.append((len(ids), self._last_ids[sequence.id]))
                ids.append(0)
            if samples:
                inputs.sampled_ids[sequence.id] = len(inputs.draws)
                inputs.sampled_rows.append(len(ids) - 1)
                inputs.draws.append(Draw(samplings[sequence.id], stop, sequence.tokens))
        return inputs

    @torch.inference_mode()
    def launch(self, inputs: Inputs) -> Launched:
        """On a GPU this returns as soon as the work is queued."""
        device = self._decoder.device
        used = self._packer.pack(
            np.frombuffer(inputs.ids, np.int32), inputs.spans, np.frombuffer(inputs.pages, np.int32)
        )
        layout = self._packer.layout(inputs.spans, used)
        if inputs.carried:
            rows, places = to_device(inputs.carried, np.int64, device).unbind(1)
            layout.ids[rows] = self._last_tokens[places].int()
        hidden = self._graphs.replay(used) if self._graphs else None
        if hidden is None:
            hidden = self._forward(layout)

        tokens = torch.empty(0, dtype=torch.int64, device=device)
        if inputs.draws:
            rows = to_device(inputs.sampled_rows, np.int64, device)
            logits = self._decoder.logits(hidden[rows])[:, : self._decoder.vocabulary_size]
            tokens = sample(logits, inputs.draws, layout.ids[rows])
        self._last_ids, self._last_tokens = inputs.sampled_ids, tokens

        done = None
        if device.type == "cuda":
            tokens = tokens.to("cpu", non_blocking=True)
            done = torch.cuda.Event()
            done.record()
        return Launched(tokens, done, len(hidden) - used.tokens)

    def _forward(self, layout: Layout) -> Tensor:
        return self._decoder.forward(layout, self._caches)
