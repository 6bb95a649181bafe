"""A sentence embedding model: packed with no padding where its architecture allows, padded otherwise."""

import copy
import logging
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel

from jitney_runtime.kernels.interface import Layout
from jitney_runtime.kernels.packing import Packer, encoder_spans
from jitney_runtime.kernels.select import ENCODER_KERNELS, choose_kernels
from jitney_runtime.models import stock
from jitney_runtime.models.bert import FusedBert
from jitney_runtime.models.graphs import Graphs, graph_extents
from jitney_runtime.models.loading import heads_of, load_pretrained
from jitney_runtime.models.sentence_files import SentenceFiles, read_sentence_files

log = logging.getLogger(__name__)

# On the padded path, a text joins a pass only if it is at least this share of the pass's longest.
SIMILAR_LENGTH = 0.7


class Encoder:
    def __init__(self, backbone: Any, files: SentenceFiles) -> None:
        """Takes over `backbone`, which may not be run afterwards."""
        self.max_tokens = files.max_tokens
        self.vocabulary_size: int = backbone.get_input_embeddings().num_embeddings
        self.device: torch.device = backbone.device
        self.dtype: torch.dtype = backbone.dtype
        self.padding_tokens = 0  # in the latest batch
        self._files, self._backbone = files, backbone
        self.kernels = choose_kernels(ENCODER_KERNELS, self.device, backbone.dtype, heads_of(backbone.config))
        self._reserved: tuple[int, int] | None = None
        self._packer: Packer | None = None
        self._graphs: Graphs | None = None
        self._forward: Callable[[Layout], Tensor] = self._run_stock
        if FusedBert.fits(backbone.config):
            self._forward, self.packed = FusedBert(backbone, self.kernels), True
        else:
            self.packed = self._stock_can_pack()
            stock.prepare_linears(backbone, few_rows=False)
            if self.packed:
                stock.stay_packed(backbone)

    def reserve(self, max_tokens: int, max_texts: int, *, graphs: bool = True) -> None:
        """Promises that no batch will be larger, which lets the buffers stay in place for CUDA graphs."""
        self._reserved = (max_tokens, max_texts)
        self._packer, self._graphs = Packer(self.device, max_tokens, max_texts), None
        if graphs and self.kernels.replayable and isinstance(self._forward, FusedBert):
            self._graphs = Graphs(
                self._forward, self._packer, graph_extents(max_tokens, max_texts, decoder=False)
            )

    def twin(self, *, graphs: bool) -> "Encoder":
        """The same weights with buffers of its own. Graphs can be recorded only while no batch runs."""
        twin = copy.copy(self)
        if self._reserved:
            twin.reserve(*self._reserved, graphs=graphs)
        return twin

    @torch.inference_mode()
    def embed(self, texts: list[list[int]]) -> NDArray[np.float32]:
        self.padding_tokens = 0
        lengths = torch.tensor([len(text) for text in texts], device=self.device)
        hidden = self._run_packed(texts) if self.packed else self._run_padded(texts)
        vectors = _pool(hidden, lengths, self._files.pooling)
        return (functional.normalize(vectors) if self._files.normalize else vectors).cpu().numpy()

    def _run_packed(self, texts: list[list[int]]) -> Tensor:
        spans = encoder_spans([len(text) for text in texts])
        ids = np.fromiter(chain.from_iterable(texts), np.int32)
        packer = self._packer or Packer(self.device, len(ids), len(texts))
        used = packer.pack(ids, spans)
        hidden = self._graphs.replay(used) if self._graphs else None
        if hidden is None:
            return self._forward(packer.layout(spans, used))
        self.padding_tokens = len(hidden) - len(ids)
        return hidden[: len(ids)]

    def _run_padded(self, texts: list[list[int]]) -> Tensor:
        pad = self._backbone.config.pad_token_id or 0
        states: dict[int, Tensor] = {}
        for group in _similar_lengths(texts):
            lengths = [len(texts[index]) for index in group]
            ids = [texts[index] + [pad] * (lengths[0] - len(texts[index])) for index in group]
            mask = torch.arange(lengths[0]) < torch.tensor(lengths).unsqueeze(1)
            hidden = self._backbone(
                input_ids=torch.tensor(ids, device=self.device), attention_mask=mask.long().to(self.device)
            ).last_hidden_state
            states |= {index: row[:length] for index, row, length in zip(group, hidden, lengths, strict=True)}
            self.padding_tokens += mask.numel() - sum(lengths)
        return torch.cat([states[index] for index in range(len(texts))])

    def _run_stock(self, layout: Layout) -> Tensor:
        def attend(module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
            attended.append(module)
            return self.kernels.packed_attention(queries, keys, values, layout, scale)

        attended: list[nn.Module] = []
        # A window looks both ways here, so it has to span twice the longest text to make no difference.
        hidden = stock.run_packed(self._backbone, layout, attend, 2 * self.max_tokens)
        if not attended or any(getattr(module, "is_causal", False) for module in attended):
            raise NotImplementedError("its attention is causal, or its own")
        return hidden

    def _stock_can_pack(self) -> bool:
        try:
            if stock.agrees_with_stock(self._backbone, self._run_packed):
                return True
            cause = "packed texts give other results"
        except Exception as failure:
            cause = str(failure)
        log.info("%s runs on padded batches: %s", self._backbone.config.model_type, cause)
        return False


def load_encoder(folder: Path, device: torch.device, dtype: torch.dtype) -> Encoder:
    files = read_sentence_files(folder)
    return Encoder(load_pretrained(AutoModel, folder, device, dtype), files)


def _similar_lengths(texts: list[list[int]]) -> Iterator[list[int]]:
    """Groups of indexes, each with its longest text first."""
    group: list[int] = []
    for index in sorted(range(len(texts)), key=lambda index: -len(texts[index])):
        if group and len(texts[index]) < SIMILAR_LENGTH * len(texts[group[0]]):
            yield group
            group = []
        group.append(index)
    yield group


def _pool(hidden: Tensor, lengths: Tensor, pooling: str) -> Tensor:
    if pooling == "cls":
        return hidden[lengths.cumsum(0) - lengths].float()
    if pooling == "lasttoken":
        return hidden[lengths.cumsum(0) - 1].float()
    return torch.segment_reduce(hidden.float(), pooling, lengths=lengths, unsafe=True)
