"""What the end-to-end tests do with a model, all of it through kubectl and the model's Service."""

from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import openai

from dev.replicas import PORT, condition, holds, pods_of
from dev.waiting import wait_for


def batched_model(name, **spec):
    return {
        "apiVersion": "jitney.dev/v1alpha1",
        "kind": "BatchedModel",
        "metadata": {"name": name},
        "spec": spec,
    }


def handler_claim(name):
    """A volume that holds this folder's handlers, and a claim on it."""
    shared = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    size, folder = {"storage": "1Mi"}, {"path": str(Path(__file__).parent / "handlers")}
    specs = {
        "PersistentVolume": {**shared, "capacity": size, "hostPath": folder},
        "PersistentVolumeClaim": {**shared, "resources": {"requests": size}},
    }
    return [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    ]


@contextmanager
def sleeping_model(cluster, name, **spec):
    model = {"uri": "pvc://handlers", "handler": "sleeping_gpu:Doubler"}
    cluster.apply(*handler_claim("handlers"))
    cluster.kubectl("wait", "pvc/handlers", "--for=jsonpath={.status.phase}=Bound", "--timeout=120s")
    cluster.apply(batched_model(name, model=model, **spec))
    try:
        yield
    finally:
        cluster.kubectl("delete", "bm", name)


def wait_until_serving(cluster, name):
    def ready():
        model = cluster.get("bm", name)
        assert not holds(model, "Stalled"), condition(model, "Stalled")
        return holds(model, "Ready")

    def reachable():
        with suppress(httpx.TransportError):
            return httpx.get(f"{cluster.service_url(name, PORT)}/health", trust_env=False).is_success

    wait_for(ready, f"{name} to be Ready", timeout=540, every=1)
    wait_for(reachable, f"the Service of {name}")


def client_of(cluster, name):
    return openai.OpenAI(
        base_url=f"{cluster.service_url(name, PORT)}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def pods(cluster, name):
    return pods_of(cluster, cluster.get("bm", name))


def restarts(pod):
    statuses = pod["status"]["containerStatuses"] + pod["status"].get("initContainerStatuses", [])
    return sum(status["restartCount"] for status in statuses)
