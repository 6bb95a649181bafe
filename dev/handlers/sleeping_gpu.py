import time
from typing import Any


class Doubler:
    """Costs what a GPU does, much for a batch and little for a row, and leaves the CPU free as one does."""

    def load(self, folder: object, device: object) -> None:
        pass

    def predict(self, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        time.sleep(0.05 + 0.01 * sum(len(request["x"]) for request in requests))
        return [{"y": request["x"] * 2} for request in requests]


class ThreadSafeDoubler(Doubler):
    thread_safe = True
