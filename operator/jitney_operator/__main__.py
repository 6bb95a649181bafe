"""`python -m jitney_operator`."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from kubernetes.aio.config import ConfigException

from jitney_operator.cluster import Cluster, connect
from jitney_operator.discovery import wait_for_crd
from jitney_operator.reconcile import Reconciler
from jitney_operator.settings import Settings, SettingsError, read_settings
from jitney_operator.watches import watch
from jitney_operator.work_queue import WorkQueue


async def run(settings: Settings) -> None:
    # With a bound on connections, pods that hang would use up those of other models.
    async with await connect() as api, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as pods:
        await wait_for_crd(api)
        queue = WorkQueue(lambda key: Reconciler(key[1], Cluster(api, key[0]), pods, settings))
        async with _liveness(settings, lambda: queue.is_turning(settings.scrape_interval)):
            await watch(queue.wake)


@asynccontextmanager
async def _liveness(settings: Settings, is_alive: Callable[[], bool]) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return (
            web.Response(text="ok") if is_alive() else web.Response(status=503, text="a reconcile is stuck")
        )

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
        yield
    finally:
        await runner.cleanup()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # kopf reports every event that a handler took.
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    try:
        asyncio.run(run(read_settings(os.environ)))
    except SettingsError as error:
        sys.exit(f"jitney: {error}")
    except ConfigException as error:
        sys.exit(f"jitney: no credentials for a cluster; run in a pod, or set KUBECONFIG ({error})")


if __name__ == "__main__":
    main()
