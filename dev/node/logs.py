"""Serves `kubectl logs`, which the API server forwards to the node."""

import asyncio
import ssl
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web

from dev.node.pod import Pod


async def serve_logs(pods: Mapping[str, Pod], certificate: Path) -> int:
    """Start the server and return its port."""

    async def container_logs(request: web.Request) -> web.StreamResponse:
        names = request.match_info
        pod = next((pod for pod in pods.values() if pod.key == (names["namespace"], names["pod"])), None)
        container = pod.containers.get(names["container"]) if pod else None
        if not container or not (log := container.log("previous" in request.query)).exists():
            raise web.HTTPBadRequest(text=f"container {names['container']} has no such log")
        response = web.StreamResponse()
        await response.prepare(request)
        with log.open("rb") as file:
            lines = file.readlines()
            wanted = int(request.query.get("tailLines", len(lines)))
            await response.write(b"".join(lines[max(len(lines) - wanted, 0) :]))
            while "follow" in request.query and "running" in container.state and container.log() == log:
                await asyncio.sleep(0.2)
                await response.write(file.read())
        return response

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", container_logs)
    # The API server insists on TLS; its own certificate is at hand, and names 127.0.0.1.
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    return int(runner.addresses[0][1])
