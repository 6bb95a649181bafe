"""Runs one pod, from its volumes to its deletion, and reports its status."""

import asyncio
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dev.node.addresses import pod_address
from dev.node.api import Api, ApiError, Json, path_of
from dev.node.container import Container, Sandbox, timestamp
from dev.node.environment import Launch, launch_of
from dev.node.sources import PodSpecError
from dev.node.volumes import Volumes

# As on a kubelet, mounts are refreshed this often, and at once when the pod's annotations change.
REFRESH_SECONDS = 60
TOKEN_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True)
class Host:
    """What all pods share."""

    api: Api
    scratch: Path
    logs: Path
    search_path: str


class Pod:
    def __init__(self, manifest: Json, host: Host) -> None:
        metadata, spec = manifest["metadata"], manifest["spec"]
        address = pod_address(metadata["uid"])
        self.key = (metadata["namespace"], metadata["name"])
        self._host = host
        self._manifest = manifest
        self._path = path_of(manifest, "pods", metadata["name"])
        # Short, because a Unix socket's path may have only 107 bytes.
        self._folder: Path = host.scratch / metadata["uid"][:8]
        self._volumes = Volumes(host.api, self._folder)
        self._addresses = {"hostIP": "127.0.0.1", "podIP": address, "podIPs": [{"ip": address}]}
        self._start_time = timestamp()
        self._conditions: dict[str, Json] = {}
        self._initialized = self._over = False
        self._changed, self._annotated, self._deleted = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._grace_seconds: float = spec["terminationGracePeriodSeconds"]

        logs = host.logs / "_".join((*self.key, self._folder.name))
        logs.mkdir(parents=True, exist_ok=True)
        sandbox = Sandbox(address, logs, self._grace_seconds, self._launch, self._changed.set)
        init_policy = "Never" if spec["restartPolicy"] == "Never" else "OnFailure"
        self._init = [
            Container(each, each.get("restartPolicy", init_policy), sandbox)
            for each in spec.get("initContainers", [])
        ]
        self._sidecars = [each for each in self._init if each.spec.get("restartPolicy") == "Always"]
        self._main = [Container(each, spec["restartPolicy"], sandbox) for each in spec["containers"]]
        self.containers = {each.name: each for each in (*self._init, *self._main)}
        self.update(manifest)

    def update(self, manifest: Json | None) -> None:
        """Take the pod's latest version, or None once it is gone from the API server."""
        if manifest is None:
            self._deleted.set()
            return
        metadata = manifest["metadata"]
        if metadata.get("annotations") != self._manifest["metadata"].get("annotations"):
            self._annotated.set()
        self._manifest = {**manifest, "status": self._addresses}
        if "deletionTimestamp" in metadata:
            self._grace_seconds = metadata.get("deletionGracePeriodSeconds", 0)
            self._deleted.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            reporting = group.create_task(self._report())
            living = group.create_task(self._live())
            await self._deleted.wait()
            living.cancel()
            await self._stop()
            reporting.cancel()
        uid = self._manifest["metadata"]["uid"]
        with suppress(ApiError):
            await self._write(self._status())
            await self._host.api.call(
                "DELETE", self._path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            )
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _live(self) -> None:
        await self._mount()
        async with asyncio.TaskGroup() as group:
            refreshing = group.create_task(self._refresh_mounts())
            if await self._initialize():
                for container in self._main:
                    container.start()
                await asyncio.gather(*(container.finished() for container in self._main))
            refreshing.cancel()
        await self._stop()

    async def _mount(self) -> None:
        (self._folder / ".home").mkdir(parents=True, exist_ok=True)
        while True:
            try:
                return await self._volumes.sync(self._manifest)
            except PodSpecError as error:
                for container in self._main:
                    container.wait_because("ContainerCreating", str(error))
                await asyncio.sleep(0.5)

    async def _refresh_mounts(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._annotated.wait(), REFRESH_SECONDS)
            self._annotated.clear()
            with suppress(PodSpecError):
                await self._volumes.sync(self._manifest)

    async def _initialize(self) -> bool:
        for container in self._init:
            container.start()
            if container in self._sidecars:
                await container.started.wait()
                continue
            await container.finished()
            if not container.succeeded:
                return False
        self._initialized = True
        return True

    async def _stop(self) -> None:
        deadline = time.monotonic() + self._grace_seconds
        others = [each for each in self.containers.values() if each not in self._sidecars]
        await asyncio.gather(*(container.stop(self._grace_seconds) for container in others))
        for sidecar in reversed(self._sidecars):
            await sidecar.stop(max(deadline - time.monotonic(), 0))
        self._over = True
        self._changed.set()

    async def _launch(self, container: Json) -> Launch:
        home = self._folder / ".home"
        base = {"PATH": self._host.search_path, "HOME": str(home), "HOSTNAME": self.key[1]}
        mounts = {mount["mountPath"] for mount in container.get("volumeMounts", [])}
        if self._volumes.token and TOKEN_MOUNT in mounts:
            # Clients look for the token at a fixed path that is not mounted here, and then for a kubeconfig.
            own = replace(self._host.api.credentials, token=self._volumes.token, namespace=self.key[0])
            own.write(home / "kubeconfig")
            base["KUBECONFIG"] = str(home / "kubeconfig")
        return await launch_of(self._host.api, self._manifest, container, self._volumes.folders, base)

    async def _report(self) -> None:
        written = None
        while True:
            self._changed.clear()
            if (status := self._status()) != written:
                with suppress(ApiError):
                    await self._write(status)
                    written = status
            await self._changed.wait()

    async def _write(self, status: Json) -> None:
        # The uid keeps the write from landing on a newer pod of the same name.
        patch = {"metadata": {"uid": self._manifest["metadata"]["uid"]}, "status": status}
        await self._host.api.call("PATCH", f"{self._path}/status", patch)

    def _status(self) -> Json:
        ready = all(container.ready for container in (*self._sidecars, *self._main))
        for kind, holds in (("Initialized", self._initialized), ("ContainersReady", ready), ("Ready", ready)):
            if self._conditions.get(kind, {}).get("status") != str(holds):
                self._conditions[kind] = {
                    "type": kind,
                    "status": str(holds),
                    "lastTransitionTime": timestamp(),
                }
        return {
            **self._addresses,
            "phase": self._phase(),
            "startTime": self._start_time,
            "conditions": list(self._conditions.values()),
            "initContainerStatuses": [container.status() for container in self._init],
            "containerStatuses": [container.status() for container in self._main],
        }

    def _phase(self) -> str:
        if self._over:
            return "Succeeded" if all(container.succeeded for container in self._main) else "Failed"
        return "Running" if all(container.runs for container in self._main) else "Pending"
