"""Follows the mounted ConfigMap that holds a pod's live settings."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from jitney_core.spec.tuning import Tuning

log = logging.getLogger(__name__)

_INTERVAL = 0.5


async def follow(path: Path, apply: Callable[[Tuning], None]) -> None:
    """Polls, since the kubelet swaps a symbolic link above the file and a watch on it sees nothing."""
    last: Tuning | str | None = None
    while True:
        current = _read(path)
        if current != last:
            if isinstance(current, Tuning):
                apply(current)
            else:
                log.warning("keeping the last settings, since %s is unusable: %s", path, current)
        last = current
        await asyncio.sleep(_INTERVAL)


def _read(path: Path) -> Tuning | str:
    try:
        return Tuning.model_validate_json(path.read_bytes())
    except (OSError, ValueError) as error:
        return " ".join(str(error).split())
