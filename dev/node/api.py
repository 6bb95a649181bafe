"""The node's client of the API server. Objects stay plain JSON, as the server sends them."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from typing import Any, Self

import aiohttp

from dev.kubeconfig import Credentials

Json = dict[str, Any]
RETRY_SECONDS = 0.5


class ApiError(Exception):
    """The server refused a request, and would refuse it again."""


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._session = aiohttp.ClientSession(
            credentials.server,
            headers={"Authorization": f"Bearer {credentials.token}"},
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=credentials.authority)),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**22,  # A watch event is one line, as long as the object.
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Make a request, waiting for a server that is down or overloaded."""
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        while True:
            try:
                async with self._session.request(
                    method, path, json=body, headers={"Content-Type": kind}
                ) as response:
                    answer: Json = await response.json()
            except aiohttp.ClientError:
                pass
            else:
                if response.ok:
                    return answer
                if response.status < 500 and response.status != 429:
                    raise ApiError(answer["message"])
            await asyncio.sleep(RETRY_SECONDS)

    async def follow(self, path: str) -> AsyncIterator[dict[str, Json]]:
        """Yield a collection's objects by uid, now and after every change."""
        while True:
            listing = await self.call("GET", path)
            objects = {item["metadata"]["uid"]: item for item in listing["items"]}
            yield dict(objects)
            async for change, item in self._watch(path, listing["metadata"]["resourceVersion"]):
                if change == "DELETED":
                    objects.pop(item["metadata"]["uid"], None)
                else:
                    objects[item["metadata"]["uid"]] = item
                yield dict(objects)
            await asyncio.sleep(RETRY_SECONDS)

    async def _watch(self, path: str, version: str) -> AsyncIterator[tuple[str, Json]]:
        query = {"watch": "true", "resourceVersion": version}
        try:
            async with self._session.get(path, params=query, raise_for_status=True) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        return
                    yield event["type"], event["object"]
        except (aiohttp.ClientError, json.JSONDecodeError):
            return


def path_of(pod: Json, resource: str, name: str) -> str:
    """The path of a core object in the pod's namespace."""
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/{resource}/{name}"
