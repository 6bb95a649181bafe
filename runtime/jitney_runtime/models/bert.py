"""The BERT family with its projections merged and the steps between them fused."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from jitney_runtime.kernels.interface import Kernels, Layout
from jitney_runtime.kernels.linear import Linear, merge_linears
from jitney_runtime.models.loading import heads_of
from jitney_runtime.models.sentence_files import OFFSET_POSITIONS

FAMILY = ("bert", "camembert", "roberta", "xlm-roberta")


@dataclass(frozen=True)
class _Layer:
    qkv: Linear
    attention_output: Linear
    attention_norm: nn.LayerNorm
    up: Linear
    down: Linear
    mlp_norm: nn.LayerNorm


class FusedBert:
    @staticmethod
    def fits(config: Any) -> bool:
        return config.model_type in FAMILY and config.hidden_act == "gelu" and not config.is_decoder

    def __init__(self, backbone: Any, kernels: Kernels) -> None:
        config = backbone.config
        self._kernels = kernels
        self._heads = heads_of(config)
        self._embeddings = backbone.embeddings
        self._first_position = config.pad_token_id + 1 if config.model_type in OFFSET_POSITIONS else 0
        self._layers = [_fuse(layer) for layer in backbone.encoder.layer]

    def __call__(self, layout: Layout) -> Tensor:
        embeddings, heads = self._embeddings, self._heads
        words = embeddings.word_embeddings(layout.ids) + embeddings.token_type_embeddings.weight[0]
        places = embeddings.position_embeddings(layout.positions + self._first_position)
        hidden = self._add_and_norm(words, places, embeddings.LayerNorm)
        for layer in self._layers:
            queries, keys, values = layer.qkv(hidden).view(-1, 3, heads.query, heads.size).unbind(1)
            attended = self._kernels.packed_attention(queries, keys, values, layout, heads.size**-0.5)
            hidden = self._add_and_norm(
                layer.attention_output(attended.flatten(1)), hidden, layer.attention_norm
            )
            hidden = self._add_and_norm(layer.down(layer.up(hidden)), hidden, layer.mlp_norm)
        return hidden

    def _add_and_norm(self, update: Tensor, residual: Tensor, norm: nn.LayerNorm) -> Tensor:
        return self._kernels.add_layer_norm(update, residual, norm.weight, norm.bias, norm.eps)


def _fuse(layer: Any) -> _Layer:
    attention = layer.attention.self
    return _Layer(
        qkv=merge_linears(attention.query, attention.key, attention.value, few_rows=False),
        attention_output=merge_linears(layer.attention.output.dense, few_rows=False),
        attention_norm=layer.attention.output.LayerNorm,
        up=merge_linears(layer.intermediate.dense, few_rows=False, gelu=True),
        down=merge_linears(layer.output.dense, few_rows=False),
        mlp_norm=layer.output.LayerNorm,
    )
