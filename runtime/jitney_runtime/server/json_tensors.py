"""The Open Inference Protocol's JSON tensors, to and from numpy."""

import itertools
import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from jitney_runtime.request_errors import InvalidError, RequestError
from jitney_runtime.server.json_body import Body, quoted

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}
_DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
# numpy would turn "1" into 1 and 1.5 into 1, so the values' types are checked first.
_VALUE_TYPES: dict[str, set[type]] = {"b": {bool}, "u": {int}, "i": {int}, "f": {int, float}, "O": {str}}
_MAX_DIMENSIONS = 16


class JsonTensor(Body):
    name: str
    datatype: str = Field(description=", ".join(DTYPES))
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(min_length=1, max_length=_MAX_DIMENSIONS)
    data: list[Any] = Field(description="The values in row-major order, flat or nested.")

    @field_validator("datatype")
    @classmethod
    def _known(cls, datatype: str) -> str:
        if datatype not in DTYPES:
            raise ValueError(f"{quoted(datatype)} is not one of {', '.join(DTYPES)}")
        return datatype

    def array(self, field: str) -> NDArray[Any]:
        dtype, values = DTYPES[self.datatype], self._flat(field)
        if len(values) != math.prod(self.shape):
            raise InvalidError(f"has {len(values)} values, which do not fill the shape {self.shape}", field)
        if not set(map(type, values)) <= _VALUE_TYPES[dtype.kind]:
            raise InvalidError(f"has a value that is not {self.datatype}", field)
        try:
            with np.errstate(over="raise"):
                return np.array(values, dtype).reshape(self.shape)
        except (OverflowError, FloatingPointError):
            raise InvalidError(f"has a value outside the range of {self.datatype}", field) from None
        except ValueError:
            raise InvalidError(f"cannot take the shape {self.shape}", field) from None

    def _flat(self, field: str) -> list[Any]:
        values = self.data
        for size in self.shape[1:]:
            if not values or not isinstance(values[0], list):
                break
            if not all(isinstance(row, list) and len(row) == size for row in values):
                raise InvalidError(f"is not nested as the shape {self.shape}", field)
            values = list(itertools.chain.from_iterable(values))
        return values


def to_json(name: str, tensor: NDArray[Any]) -> dict[str, Any]:
    data: object
    if tensor.dtype.kind in "OSU":
        datatype, data = "BYTES", [_text(name, item) for item in tensor.ravel().tolist()]
    elif tensor.dtype in _DATATYPES:
        datatype, data = _DATATYPES[tensor.dtype], tensor.ravel()
    else:
        raise RequestError(f"the handler's output {name!r} is {tensor.dtype}, which the protocol lacks")
    return {"name": name, "datatype": datatype, "shape": tensor.shape, "data": data}


def _text(name: str, item: object) -> str:
    if not isinstance(item, str | bytes):
        raise RequestError(f"the handler's output {name!r} holds a {type(item).__name__}, which is not text")
    try:
        return item if isinstance(item, str) else item.decode()
    except UnicodeDecodeError:
        raise RequestError(f"the handler's output {name!r} is not UTF-8, which JSON needs") from None
