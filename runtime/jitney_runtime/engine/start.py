"""Builds the engine that a task needs. Each imports only its own libraries, which take seconds to load."""

import sys
from collections.abc import Callable

from jitney_core.scheduling.batching import BatchRule
from jitney_runtime.engine.dynamic import DynamicEngine
from jitney_runtime.engine.engine import HOST, Device, Emit, Engine
from jitney_runtime.engine.messages import EngineConfig, Ready, Task
from jitney_runtime.engine.workloads import Handling
from jitney_runtime.models.handler import Handler

DEFAULT_HANDLER_ROWS = 32
# Not bound by the cores, since a handler may spend its time waiting.
TUNED_HANDLER_INSTANCES = 4


def _generate(config: EngineConfig, emit: Emit) -> tuple[Engine, Ready]:
    from jitney_runtime.engine.device import choose_device, choose_dtype
    from jitney_runtime.engine.start_generation import start_generation
    from jitney_runtime.models.decoder import load_decoder

    assert config.folder is not None
    device = choose_device(config.device)
    return start_generation(
        load_decoder(config.folder, device, choose_dtype(config.dtype, device)), config, emit
    )


def _embed(config: EngineConfig, emit: Emit) -> tuple[Engine, Ready]:
    from jitney_runtime.engine.device import choose_device, choose_dtype
    from jitney_runtime.engine.start_embedding import start_embedding
    from jitney_runtime.models.encoder import load_encoder

    assert config.folder is not None
    device = choose_device(config.device)
    return start_embedding(
        load_encoder(config.folder, device, choose_dtype(config.dtype, device)), config, emit
    )


def _handler(config: EngineConfig, emit: Emit) -> tuple[Engine, Ready]:
    assert config.handler is not None
    kind = "cpu"
    if config.device != "cpu":
        from jitney_runtime.engine.device import choose_device

        kind = choose_device(config.device).type
    handler = Handler(config.handler, config.folder, kind)
    bounds = BatchRule(config.max_batch_size or DEFAULT_HANDLER_ROWS)
    engine = DynamicEngine(Handling(handler), bounds, emit, _handler_device(kind))
    most = TUNED_HANDLER_INSTANCES if handler.thread_safe else 1
    return engine, Ready(kind, config.dtype, bounds.max_rows, 0, 0, 0, warmup=(), max_instances=most)


def _handler_device(kind: str) -> Device:
    """Called once the handler has loaded, since it may import torch and choose its threads."""
    if "torch" not in sys.modules:
        return HOST
    import torch

    from jitney_runtime.engine.device import probes_of

    return probes_of(torch.device(kind, torch.cuda.current_device() if kind == "cuda" else 0))


STARTERS: dict[Task, Callable[[EngineConfig, Emit], tuple[Engine, Ready]]] = {
    "generate": _generate,
    "embed": _embed,
    "handler": _handler,
}
