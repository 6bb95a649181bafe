"""Reads manifests from YAML or JSON as kubectl does."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from jitney_core.spec import BatchedModel, SpecError, read_model
from jitney_core.spec.resource import API_VERSION, GROUP, KIND


class _KubectlLoader(yaml.SafeLoader):
    """Where kubectl's YAML differs from PyYAML's: dates and 1:30 are text, y is true, 1e3 is a number."""

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if tag.endswith((":timestamp", ":value")) or ":" in value:
            return "tag:yaml.org,2002:str"
        if value in ("y", "Y", "n", "N"):
            return "tag:yaml.org,2002:bool"
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,2}", value):
            return "tag:yaml.org,2002:float"
        return tag


_KubectlLoader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}


@dataclass(frozen=True)
class Manifest:
    """One document that claims to be a BatchedModel, not yet checked."""

    line: int
    body: dict[str, Any]

    def model(self) -> BatchedModel:
        if missing := [field for field in ("apiVersion", "kind") if not self.body.get(field)]:
            wanted = {"apiVersion": API_VERSION, "kind": KIND}
            raise SpecError([f"{field}: is required; add `{field}: {wanted[field]}`" for field in missing])
        return read_model(self.body)


def read_manifests(path: Path) -> list[Manifest]:
    """The BatchedModels of a file, or of standard input for `-`. Objects of other kinds are skipped."""
    try:
        documents = list(_documents(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()))
    except OSError as error:
        raise SpecError([f"cannot be read: {error.strerror}"]) from None
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SpecError([f"is not valid YAML{line}: {error.problem}"]) from None
    except (yaml.YAMLError, ValueError) as error:
        raise SpecError([f"is not YAML in UTF-8: {str(error).splitlines()[0]}"]) from None
    return [manifest for document, line in documents for manifest in _models_in(document, line)]


def read_only_manifest(path: Path) -> Manifest:
    manifests = read_manifests(path)
    if len(manifests) != 1:
        raise SpecError([f"holds {len(manifests)} {KIND}s; give a file with exactly one"])
    return manifests[0]


def _documents(content: bytes) -> Iterator[tuple[object, int]]:
    """Each with the line that it starts at."""
    # PyYAML refuses JSON that is indented with tabs.
    with suppress(ValueError):
        yield json.loads(content), 1
        return
    loader: Any = _KubectlLoader(content)
    while loader.check_node():
        node = loader.get_node()
        yield loader.construct_document(node), node.start_mark.line + 1


def _models_in(document: object, line: int) -> list[Manifest]:
    if document is None:
        return []
    if not isinstance(document, dict):
        raise SpecError([f"the document at line {line} is not an object; start it with apiVersion and kind"])
    if isinstance(items := document.get("items"), list):
        return [manifest for item in items for manifest in _models_in(item, line)]
    kind, api_version = document.get("kind"), str(document.get("apiVersion"))
    # A slip in one of the two must be reported, not skipped as somebody else's object.
    ours = not kind or kind == KIND or api_version.startswith(GROUP)
    return [Manifest(line, document)] if ours else []
