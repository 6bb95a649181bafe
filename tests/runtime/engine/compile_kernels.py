"""Builds every Triton kernel for real GPUs. A process of its own, since the tests' has the interpreter on."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from jitney_runtime.kernels.interface import Heads
from jitney_runtime.kernels.select import DECODER_KERNELS, ENCODER_KERNELS, Trial, triton_kernel


def compile_in_place_of_running(kernel, *arguments, grid, warmup, **options):
    signature, constants = {}, {}
    for parameter, value in zip(kernel.params, arguments, strict=True):
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = mangle_type(value)
    for capability in (80, 90):
        source = ASTSource(kernel, signature, constants)
        built = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
        print(kernel.__name__, capability, len(built.asm["cubin"]))


if __name__ == "__main__":
    JITFunction.run = compile_in_place_of_running
    trial = Trial(torch.device("cpu"), torch.bfloat16, Heads(32, 8, 128))
    for name in DECODER_KERNELS + ENCODER_KERNELS:
        trial.error_of(name, triton_kernel(name))
