"""Registers the node, and runs each pod that is bound to it."""

import argparse
import asyncio
from pathlib import Path

from dev.kubeconfig import Credentials
from dev.node import NAME
from dev.node.api import Api
from dev.node.logs import serve_logs
from dev.node.pod import Host, Pod
from dev.node.proxy import ServiceProxy


async def run_node(cluster: Path, scratch: Path, search_path: str, gpus: int) -> None:
    credentials = Credentials.read(cluster / "kubeconfig")
    pods: dict[str, Pod] = {}
    async with Api(credentials) as api, asyncio.TaskGroup() as group:
        host = Host(api, scratch, cluster / "pods", search_path)
        proxy = ServiceProxy(api, cluster)
        group.create_task(proxy.run())
        await register(api, gpus, await serve_logs(pods, credentials.authority))
        async for manifests in api.follow("/api/v1/pods"):
            bound = {uid: pod for uid, pod in manifests.items() if pod["spec"].get("nodeName") == NAME}
            proxy.see_pods(list(bound.values()))
            for uid in pods.keys() - bound.keys():
                pods.pop(uid).update(None)
            for uid, manifest in bound.items():
                if uid in pods:
                    pods[uid].update(manifest)
                else:
                    pods[uid] = Pod(manifest, host)
                    group.create_task(pods[uid].run())


async def register(api: Api, gpus: int, logs_port: int) -> None:
    # Only advertised: nothing limits what a process uses.
    capacity = {"cpu": "256", "memory": "1Ti", "pods": "250", "nvidia.com/gpu": str(gpus)}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": logs_port}},
    }
    metadata = {"name": NAME, "labels": {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"}}
    await api.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
    # Admission taints a new node as not ready, and the controller that would lift that is off.
    await api.call("PATCH", f"/api/v1/nodes/{NAME}", {"spec": {"taints": None}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cluster", type=Path, required=True, help="the control plane's folder")
    parser.add_argument("--scratch", type=Path, required=True, help="a short path, for volumes")
    parser.add_argument("--search-path", required=True, help="PATH in containers")
    parser.add_argument("--gpus", type=int, required=True, help="how many to advertise")
    asyncio.run(run_node(**vars(parser.parse_args())))
