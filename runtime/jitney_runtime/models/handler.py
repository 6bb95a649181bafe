"""The user's own batch function. Importing this loads no torch."""

import importlib
import sys
import traceback
from pathlib import Path

import numpy as np

from jitney_runtime.engine.messages import Tensors
from jitney_runtime.errors import FatalError, Reason

TENSOR_KINDS = "biufOSU"
TEXT_TYPES = (str, bytes, np.str_, np.bytes_)


class Handler:
    def __init__(self, reference: str, folder: Path | None, device: str) -> None:
        self._origin = (reference, folder, device)
        module, _, name = reference.partition(":")
        if folder is not None:
            sys.path.insert(0, str(folder))
        sys.path.append(str(Path.cwd()))
        try:
            instance = getattr(importlib.import_module(module), name)()
            self._predict = instance.predict
            instance.load(folder, device)
            self.thread_safe = getattr(instance, "thread_safe", False) is True
        except BaseException as cause:  # sys.exit too
            traceback.print_exc()
            raise FatalError(
                Reason.HANDLER_FAILED,
                f"model.handler: {reference} did not load ({type(cause).__name__}: {cause}); it must be "
                "a class in the model's folder or on PYTHONPATH, with load(folder, device) and "
                "predict(requests)",
            ) from cause

    def another(self) -> "Handler":
        """One that another thread may call: an object of its own, unless the class says it needs none."""
        return self if self.thread_safe else Handler(*self._origin)

    def predict(self, requests: list[Tensors]) -> list[Tensors]:
        # Copies, since a failed batch is run again and the handler may have written to its inputs.
        copies = [{name: part.copy() for name, part in each.items()} for each in requests]
        try:
            results = list(self._predict(copies))
        except Exception:
            raise
        except BaseException as cause:  # a library's sys.exit on one request must not end them all
            raise RuntimeError(f"predict raised {cause!r}") from cause
        if len(results) != len(requests) or not all(isinstance(result, dict) for result in results):
            raise TypeError(f"predict must return a dict of arrays for each of its {len(requests)} requests")
        return [{str(name): _tensor(name, part) for name, part in result.items()} for result in results]


def _tensor(name: object, value: object) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as cause:  # a ValueError would blame the caller
        raise TypeError(f"output {name} is no array: {cause}") from cause
    # The server could not unpickle the handler's own classes.
    foreign = array.dtype.kind == "O" and not all(type(item) in TEXT_TYPES for item in array.flat)
    if foreign or array.dtype.kind not in TENSOR_KINDS:
        raise TypeError(f"output {name} must hold numbers, booleans or text")
    return array
