"""How each kind of run-to-completion request becomes rows of a batch, and results again."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jitney_runtime.engine.messages import Embed, Infer, Request
from jitney_runtime.models.handler import Handler

if TYPE_CHECKING:
    from jitney_runtime.models.encoder import Encoder


@dataclass(frozen=True, slots=True)
class Piece:
    """The least of a request that can be batched."""

    payload: Any
    rows: int = 1
    tokens: int = 0
    shape: Hashable = None


class Workload(Protocol):
    def split(self, request: Request) -> list[Piece]:
        """Raises ValueError for a request that could never run."""

    def run(self, payloads: list[Any]) -> tuple[list[Any], int]:
        """A result for each payload, and the padding tokens that it took."""

    def join(self, results: list[Any]) -> Any: ...

    def another(self) -> "Workload":
        """One that may run at the same time as this one. Called on the thread that will run it."""


class Embedding:
    def __init__(self, encoder: "Encoder", twins: Iterable["Encoder"] = ()) -> None:
        """Further instances use `twins` first, and then ones without CUDA graphs."""
        self._encoder, self._twins = encoder, iter(twins)

    def split(self, request: Request) -> list[Piece]:
        assert isinstance(request, Embed)
        if not request.texts:
            raise ValueError("input: the list is empty; send at least one text")
        for index, text in enumerate(request.texts):
            check_tokens(f"input[{index}]", text, self._encoder.max_tokens, self._encoder.vocabulary_size)
        return [Piece(text, tokens=len(text)) for text in request.texts]

    def run(self, payloads: list[Any]) -> tuple[list[Any], int]:
        return list(self._encoder.embed(payloads)), self._encoder.padding_tokens

    def join(self, results: list[Any]) -> Any:
        return np.stack(results)

    def another(self) -> "Embedding":
        return Embedding(next(self._twins, None) or self._encoder.twin(graphs=False))


class Handling:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def split(self, request: Request) -> list[Piece]:
        assert isinstance(request, Infer)
        shape = frozenset((name, part.dtype.str, part.shape[1:]) for name, part in request.inputs.items())
        return [Piece(request.inputs, rows=request.rows, shape=shape)]

    def run(self, payloads: list[Any]) -> tuple[list[Any], int]:
        return self._handler.predict(payloads), 0

    def join(self, results: list[Any]) -> Any:
        return results[0]

    def another(self) -> "Handling":
        return Handling(self._handler.another())


def check_tokens(field: str, tokens: list[int], most: int, vocabulary_size: int) -> None:
    """On a GPU one id out of range would break the CUDA context for every request, so none gets past."""
    if not 0 < len(tokens) <= most:
        raise ValueError(f"{field}: it has {len(tokens)} tokens; send between 1 and {most}")
    if min(tokens) < 0 or max(tokens) >= vocabulary_size:
        raise ValueError(f"{field}: token ids must be between 0 and {vocabulary_size - 1}")
