"""Reads a model's state the way a user can: with kubectl, and from its pods' metrics pages."""

from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from dev.cluster import Cluster

PORT = 8000


def condition(resource: dict[str, Any], kind: str) -> dict[str, str]:
    conditions = resource.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def holds(resource: dict[str, Any], kind: str) -> bool:
    return condition(resource, kind).get("status") == "True"


def pods_of(cluster: Cluster, model: dict[str, Any]) -> list[dict[str, Any]]:
    selector, namespace = model["status"]["selector"], model["metadata"]["namespace"]
    return list(cluster.get("pods", f"--selector={selector}", namespace=namespace).get("items", []))


def metrics_of(pod: dict[str, Any]) -> dict[str, float]:
    """Each sample by its name and its labels' values, such as `jitney_cache_lookups_total:hit`."""
    page = httpx.get(f"http://{pod['status']['podIP']}:{PORT}/metrics", trust_env=False, timeout=30)
    return {
        ":".join((sample.name, *sample.labels.values())): sample.value
        for family in text_string_to_metric_families(page.raise_for_status().text)
        for sample in family.samples
    }
