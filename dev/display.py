"""Prints a line at a time of what a model's replicas did since the last line."""

import time
from collections import defaultdict
from contextlib import suppress

import httpx

from dev.cluster import Cluster
from dev.replicas import holds, metrics_of, pods_of

_COLUMNS = ("requests/s", "tokens/s", "mean batch", "queued", "delay", "replicas", "cache hits")


class Display:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._pages: dict[str, dict[str, float]] = {}
        self._read_at = time.monotonic()
        self._decision: object = None

    def begin(self, title: str) -> None:
        print(f"\n{title}\n{_row(*_COLUMNS)}")
        self._read()

    def update(self) -> None:
        print(self._read())

    def _read(self) -> str:
        model = self._cluster.get("bm", self._name)
        ready = [pod for pod in pods_of(self._cluster, model) if holds(pod, "Ready")]
        pages, growth = {}, defaultdict[str, float](float)
        for pod in ready:
            name = pod["metadata"]["name"]
            with suppress(httpx.HTTPError):
                pages[name] = metrics_of(pod)
                for sample, value in pages[name].items():
                    growth[sample] += max(value - self._pages.get(name, {}).get(sample, 0), 0)
        self._pages |= pages
        seconds, self._read_at = time.monotonic() - self._read_at, time.monotonic()

        answered = growth["jitney_requests_total:ok"] + growth["jitney_requests_total:cached"]
        batches = growth["jitney_batch_size_count"]
        delay = max((page["jitney_batch_window_seconds"] for page in pages.values()), default=0)
        return _row(
            f"{answered / seconds:.1f}",
            f"{growth['jitney_tokens_total:output'] / seconds:.0f}",
            f"{growth['jitney_batch_size_sum'] / batches:.1f}" if batches else "-",
            f"{sum(page['jitney_queue_depth'] for page in pages.values()):.0f}",
            f"{delay * 1000:.1f} ms",
            f"{len(ready)}/{model['status'].get('replicas', 0)}",
            f"{growth['jitney_cache_lookups_total:hit']:.0f}",
        )

    def report_decision(self) -> None:
        """Print the operator's latest decision, if it is a new one."""
        decision = self._cluster.get("bm", self._name).get("status", {}).get("lastDecision")
        if decision and decision != self._decision:
            print(f"  operator: {decision['reason']}: {decision['message']}")
        self._decision = decision


def _row(*cells: str) -> str:
    return "".join(cell.rjust(12) for cell in cells)
