"""The Service in front of a model's replicas."""

from jitney_core.spec import BatchedModel
from jitney_operator.manifests.identity import PORT, PORT_NAME, Json, metadata, selector


def service(model: BatchedModel) -> Json:
    port = {
        "name": PORT_NAME,
        "port": PORT,
        "targetPort": PORT_NAME,
        "protocol": "TCP",
        "appProtocol": "http",
    }
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(model, model.name),
        "spec": {"selector": selector(model), "ports": [port]},
    }


def service_url(model: BatchedModel) -> str:
    return f"http://{model.name}.{model.metadata.namespace}.svc:{PORT}"
