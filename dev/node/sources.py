"""Reads what a pod refers to: ConfigMaps, Secrets and its own fields."""

import base64
import json
import re

from dev.node.api import Api, ApiError, Json, path_of


class PodSpecError(Exception):
    """The pod asks for something that is missing, or that this node cannot give."""


async def read_keys(api: Api, pod: Json, resource: str, name: str, optional: bool) -> dict[str, bytes]:
    """The contents of one of `configmaps` or `secrets`."""
    try:
        found = await api.call("GET", path_of(pod, resource, name))
    except ApiError as error:
        if optional:
            return {}
        raise PodSpecError(str(error)) from error
    text, encoded = found.get("data", {}), found.get("binaryData", {})
    if resource == "secrets":
        text, encoded = {}, text
    return {key: value.encode() for key, value in text.items()} | {
        key: base64.b64decode(value) for key, value in encoded.items()
    }


def field_of(pod: Json, reference: Json) -> str:
    """The downward API's value for a `fieldRef`."""
    if "fieldRef" not in reference:
        raise PodSpecError(f"the stand-in node has no value for {reference}")
    path = reference["fieldRef"]["fieldPath"]
    if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return str(pod["metadata"].get(keyed[1], {}).get(keyed[2], ""))
    section, field = path.split(".")
    value = pod[section].get(field, "")
    if isinstance(value, dict):
        return "\n".join(f"{key}={json.dumps(entry)}" for key, entry in sorted(value.items()))
    if isinstance(value, list):
        return ",".join(entry["ip"] for entry in value)
    return str(value)
