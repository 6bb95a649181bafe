"""Why a model cannot be served, in the words that the operator shows in the status."""

from enum import StrEnum


class Reason(StrEnum):
    MODEL_NOT_FOUND = "ModelNotFound"
    MODEL_GATED = "ModelGated"
    OUT_OF_MEMORY = "OutOfMemory"
    NO_GPU = "NoGPU"
    UNSUPPORTED_MODEL = "UnsupportedModel"
    HANDLER_FAILED = "HandlerFailed"
    LOAD_FAILED = "LoadFailed"
    ENGINE_FAILED = "EngineFailed"


class FatalError(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        # One line, since the operator finds it at the end of the container's log.
        return f"{self.reason}: {' '.join(self.message.split())}"
