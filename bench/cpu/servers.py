"""Starts a server on loopback, and sends it requests from a fixed number of clients."""

import asyncio
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import aiohttp

START_SECONDS = 900  # a first run downloads the model


def jitney(model: str, *settings: str) -> AbstractContextManager[str]:
    command = [str(Path(sys.executable).with_name("jitney")), "serve", f"hf://{model}"]
    return serving([*command, *(word for setting in settings for word in ("--set", setting))])


@contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{' '.join(command)} did not start")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def post_all(url: str, bodies: list[dict[str, Any]], clients: int) -> tuple[float, list[Any]]:
    """The seconds until the last answer, and the answers."""

    async def post(session: aiohttp.ClientSession, body: dict[str, Any]) -> Any:
        async with session.post(url, json=body, raise_for_status=True) as response:
            return await response.json()

    async def run() -> list[Any]:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=clients)) as session:
            return await asyncio.gather(*(post(session, body) for body in bodies))

    started = time.perf_counter()
    answers = asyncio.run(run())
    return time.perf_counter() - started, answers


def _is_ready(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/health", timeout=5).close()
    except OSError:
        return False
    return True
