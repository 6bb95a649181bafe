"""Builds the engine that a task needs. Each imports only its own libraries, which take seconds to load."""

from collections.abc import Callable

from jitney_core.scheduling.batching import BatchRule
from jitney_runtime.engine.dynamic import DynamicEngine
from jitney_runtime.engine.engine import HOST, Emit, Engine
from jitney_runtime.engine.messages import EngineConfig, Ready, Task
from jitney_runtime.engine.workloads import Handling
from jitney_runtime.models.handler import Handler

DEFAULT_HANDLER_ROWS = 32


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
    kind, device = "cpu", HOST
    if config.device != "cpu":
        from jitney_runtime.engine.device import choose_device, probes_of

        chosen = choose_device(config.device)
        kind, device = chosen.type, probes_of(chosen)
    bounds = BatchRule(config.max_batch_size or DEFAULT_HANDLER_ROWS)
    engine = DynamicEngine(Handling(Handler(config.handler, config.folder, kind)), bounds, emit, device)
    return engine, Ready(kind, config.dtype, bounds.max_rows, 0, 0, 0, warmup=())


STARTERS: dict[Task, Callable[[EngineConfig, Emit], tuple[Engine, Ready]]] = {
    "generate": _generate,
    "embed": _embed,
    "handler": _handler,
}
