"""An Event on a model, as `kubectl describe` shows it."""

from jitney_core.spec import BatchedModel
from jitney_operator.manifests.identity import Json, reference


def event(model: BatchedModel, reason: str, message: str, time: str, *, warning: bool = False) -> Json:
    namespace = model.metadata.namespace
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{model.name}-", "namespace": namespace},
        "involvedObject": reference(model) | {"namespace": namespace},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "jitney"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
