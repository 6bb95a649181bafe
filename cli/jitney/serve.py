"""`jitney serve`: one model with no cluster, its delay tuned by the operator's own policy."""

import asyncio
import copy
import logging
import os
import re
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import yaml

from jitney.manifests import Manifest, read_only_manifest
from jitney_core.control.tuner import Tuner
from jitney_core.spec import BatchedModel, SpecError
from jitney_core.spec.resource import API_VERSION, KIND
from jitney_core.spec.tuning import Levers, tuning_for
from jitney_runtime.engine_process import EngineProcess
from jitney_runtime.settings import Settings, engine_timeout

if TYPE_CHECKING:
    from jitney_runtime.service import Service

log = logging.getLogger(__name__)

TUNING_INTERVAL = 3.0


def serve(target: str, host: str, port: int, overrides: Sequence[str], redis_url: str | None) -> NoReturn:
    try:
        model = model_for(target, overrides)
    except SpecError as error:
        sys.exit("\n".join(f"{target}: {problem}" for problem in error.problems))
    if not all(map(find_spec, ("fastapi", "torch", "uvloop"))):
        sys.exit("jitney serve needs the runtime: pip install 'jitney[runtime]'")
    settings = Settings(
        model, host, port, allow_cpu=True, redis_url=redis_url, engine_timeout=engine_timeout(os.environ)
    )
    # The engine spends seconds importing torch, so it starts before the server's own imports.
    process = EngineProcess()

    from jitney_runtime.server import lifecycle

    log.setLevel(logging.INFO)
    lifecycle.serve(settings, process, _tune)


def model_for(target: str, overrides: Sequence[str]) -> BatchedModel:
    """`target` is a manifest, a model's URI or a model's folder."""
    if "://" not in target and Path(target).is_dir():
        target = f"file://{target}"
    body = _manifest_for(target) if "://" in target else copy.deepcopy(read_only_manifest(Path(target)).body)
    for override in overrides:
        _apply(body, override)
    return Manifest(1, body).model()


def _manifest_for(uri: str) -> dict[str, Any]:
    if uri.startswith("file://"):
        uri = f"file://{Path(uri.removeprefix('file://')).expanduser().resolve()}"
    name = re.sub(r"[^a-z0-9]+", "-", uri.rstrip("/").rpartition("/")[2].lower()).strip("-")
    if not name[:1].isalpha():
        name = f"model-{name}"
    metadata = {"name": name[:63].rstrip("-")}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {"model": {"uri": uri}}}


def _apply(body: dict[str, Any], override: str) -> None:
    field, is_assignment, text = override.partition("=")
    if not (field and is_assignment):
        raise SpecError([f"--set {override}: write FIELD=VALUE, such as batching.maxBatchSize=8"])
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError:
        value = text  # such as a chat template
    *sections, last = (field if field.startswith(("spec.", "metadata.")) else f"spec.{field}").split(".")
    for section in sections:
        if body.get(section) is None:
            body[section] = {}
        body = body[section]
        if not isinstance(body, dict):
            raise SpecError([f"--set {override}: {section} is a value, and has no fields"])
    body[last] = value


async def _tune(service: "Service") -> None:
    spec = service.settings.model.spec
    tuner, tuning = Tuner(spec), tuning_for(spec, Levers(), version=0)
    await service.loaded.wait()
    while True:
        decision = await asyncio.to_thread(tuner.update, service.recorder.page().decode(), time.monotonic())
        if tuning_for(spec, decision.levers, tuning.version) != tuning:
            tuning = tuning_for(spec, decision.levers, tuning.version + 1)
            service.tune(tuning)
        for change in decision.changes:
            log.info("%s", change.message)
        await asyncio.sleep(TUNING_INTERVAL)
