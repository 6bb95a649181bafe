"""Turns a parsed manifest into a BatchedModel, or into sentences that say what to fix."""

import difflib
from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from jitney_core.spec.resource import BatchedModel

Path = Sequence[str | int]

_ADVICE = {
    "string_type": "is not text; put it in quotes",
    "int_type": "is not a whole number; write digits without quotes",
    "float_type": "is not a number; write digits without quotes",
    "finite_number": "is not a number; write digits",
    "bool_type": "is not true or false; write one of them without quotes",
    "list_type": "is not a list; write it as [a, b]",
    "dict_type": "is not a mapping; put `key: value` lines under it",
    "model_type": "is not a mapping; put `field: value` lines under it",
    "literal_error": "is not known; write {expected}",
    "greater_than": "is too small; write more than {gt}",
    "greater_than_equal": "is too small; write at least {ge}",
    "less_than": "is too large; write less than {lt}",
    "less_than_equal": "is too large; write at most {le}",
    "string_too_short": "is empty; fill it in or remove it",
    "too_long": "is too long; keep at most {max_length} entries",
}


class SpecError(ValueError):
    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = tuple(problems)


def read_model(manifest: object, *, ignore_unknown: bool = False) -> BatchedModel:
    """Accepts what the API server accepts. `ignore_unknown` is for a manifest from a newer Jitney."""
    try:
        return BatchedModel.model_validate(
            manifest, by_name=False, extra="ignore" if ignore_unknown else None
        )
    except ValidationError as error:
        raise SpecError([_sentence(details) for details in error.errors()]) from None


def _sentence(error: ErrorDetails) -> str:
    path, value, context = error["loc"], error["input"], error.get("ctx", {})
    match error["type"]:
        case "rule":
            field = context["field"]
            shown = f"{value[field]!r} " if value.get(field) is not None else ""
            return f"{_dotted((*path, field))}: {shown}{context['message']}"
        case "value_error":
            return f"{_dotted(path)}: {context['error']}"
        case "missing":
            return f"{_dotted(path)}: is required; add it"
        case "extra_forbidden":
            return f"{_dotted(path)}: is not a field; {_alternatives(path)}"
        case kind:
            advice = _ADVICE[kind].format(**context) if kind in _ADVICE else f"is refused: {error['msg']}"
            return f"{_dotted(path)}: {value!r} {advice}"


def _dotted(path: Path) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:] or "manifest"


def _alternatives(path: Path) -> str:
    fields = _fields(BatchedModel)
    for part in path[:-1]:
        if isinstance(part, str):
            fields = _fields(fields[part])
    if close := difflib.get_close_matches(str(path[-1]), fields, n=1, cutoff=0.7):
        return f"did you mean {close[0]}?"
    return f"remove it, or use one of {', '.join(fields)}"


def _fields(annotation: Any) -> dict[str, Any]:
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return {}
