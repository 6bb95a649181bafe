"""Waits, after a batch, for callers that send again as soon as they are answered.

Such callers split into groups that take turns, and each turn pays a batch's fixed cost. An ordinary
delay cannot join them, since it runs out for one group while the other is in the model.
"""

import math


class Regrouping:
    def __init__(self) -> None:
        self._answered_at = -math.inf
        self._away = 0

    def answered(self, requests: int, now: float) -> None:
        self._answered_at, self._away = now, requests

    def arrived(self) -> None:
        self._away -= 1

    def holds_until(self, delay: float) -> float:
        """Until then, only a batch that cannot grow leaves. After it, the rule applies with no delay."""
        return self._answered_at + delay if self._away > 0 else -math.inf
