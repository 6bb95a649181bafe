"""Runs a container's probes and lifecycle hooks."""

import asyncio
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from dev.node.api import Json
from dev.node.environment import Launch, relocate
from dev.process import Process


async def exit_of(process: Process) -> int:
    while (code := process.exit_code()) is None:  # noqa: ASYNC110 - Popen has no event to wait on.
        await asyncio.sleep(0.05)
    return code


def port_of(port: int | str, containers: list[Json]) -> int | None:
    """Resolve a port that may be given by name."""
    if isinstance(port, int):
        return port
    named = (entry for container in containers for entry in container.get("ports", []))
    return next((entry["containerPort"] for entry in named if entry.get("name") == port), None)


@dataclass(frozen=True)
class Prober:
    address: str
    container: Json
    launch: Launch

    async def verdicts(self, probe: Json) -> AsyncIterator[bool]:
        """Yield a probe's result each time that it has held for its threshold."""
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        last, streak = None, 0
        while True:
            passed = await self.act(probe, probe["timeoutSeconds"])
            last, streak = passed, streak + 1 if passed == last else 1
            if streak >= probe["successThreshold" if passed else "failureThreshold"]:
                yield passed
            await asyncio.sleep(probe["periodSeconds"])

    async def act(self, action: Json, seconds: float) -> bool:
        """Whether a probe's or a hook's action succeeds within `seconds`."""
        try:
            async with asyncio.timeout(seconds):
                return await self._act(action)
        except (OSError, aiohttp.ClientError):
            return False

    async def _act(self, action: Json) -> bool:
        if "sleep" in action:
            await asyncio.sleep(action["sleep"]["seconds"])
            return True
        if "exec" in action:
            return await self._execute(action["exec"]["command"])
        target = action.get("httpGet") or action.get("tcpSocket")
        if not target or (port := port_of(target["port"], [self.container])) is None:
            return False
        if "tcpSocket" in action:
            _, writer = await asyncio.open_connection(self.address, port)
            writer.close()
            return True
        url = f"{target['scheme'].lower()}://{self.address}:{port}{target['path']}"
        headers = [(header["name"], header["value"]) for header in target.get("httpHeaders", [])]
        async with aiohttp.request("GET", url, headers=headers, allow_redirects=False) as response:
            return response.ok

    async def _execute(self, command: list[str]) -> bool:
        words = [relocate(word, self.launch.mounts) for word in command]
        process = Process(words, Path(os.devnull), self.launch.env, self.launch.cwd)
        try:
            return await exit_of(process) == 0
        finally:
            process.kill()
