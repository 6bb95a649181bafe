"""Linear layers, with their weights laid out for the device's fastest matrix product."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

Linear = Callable[[Tensor], Tensor]

# Half the gap between float16's smallest numbers: all that a 16-bit checkpoint can lose by being held so.
FLOAT16_LOSS = 2.0**-25


def prepare_linear(weight: Tensor, bias: Tensor | None, *, few_rows: bool, gelu: bool = False) -> Linear:
    """`few_rows` says that most calls are decoding steps, whose cost is reading the weights."""
    if weight.device.type == "cpu" and weight.dtype == torch.float32:
        if (
            few_rows
            and not gelu
            and _has_fbgemm()
            and (weight.half().float() - weight).abs().max() <= FLOAT16_LOSS
        ):
            return _with_16_bit_weights(weight, bias)
        if torch.backends.mkldnn.is_available() and _has_fbgemm():
            return _with_onednn(weight, bias, gelu)
    if gelu:
        return lambda rows: functional.gelu(functional.linear(rows, weight, bias))
    return lambda rows: functional.linear(rows, weight, bias)


def merge_linears(*layers: nn.Linear, few_rows: bool, gelu: bool = False) -> Linear:
    """One product for layers that read the same input. It takes their weights, so memory does not double."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    for layer in layers:
        del layer.weight
    return prepare_linear(weight, bias, few_rows=few_rows, gelu=gelu)


def _has_fbgemm() -> bool:
    """True on x86 with AVX2, which is also where oneDNN's packed product was measured to pay."""
    return "fbgemm" in torch.backends.quantized.supported_engines


def _with_16_bit_weights(weight: Tensor, bias: Tensor | None) -> Linear:
    """Half the bytes to read; the arithmetic stays float32."""
    with warnings.catch_warnings(action="ignore"):
        packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), bias)
    product = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda rows: product(rows, packed)


def _with_onednn(weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
    product = torch.ops.mkldnn._linear_pointwise.default
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return lambda rows: product(rows, packed, bias, activation, [], approximation)
