"""The model that a command line names, with its `--set` overrides."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from jitney.manifests import Manifest, read_only_manifest
from jitney_core.spec import BatchedModel, SpecError
from jitney_core.spec.resource import API_VERSION, KIND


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
