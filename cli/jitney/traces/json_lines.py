"""The three columns of Mooncake's JSON Lines."""

import json
from collections.abc import Sequence

from jitney.traces.column import Column
from jitney.traces.table import MOONCAKE
from jitney.traces.trace import TraceError

_FIX = f"write one object a line, with {', '.join(MOONCAKE)}"


def read_json_lines(lines: Sequence[str]) -> list[Column]:
    times, prompts, outputs, numbers = [], [], [], []
    time_key, prompt_key, output_key = MOONCAKE
    # Integers stay text, as a CSV's cells are, so that both formats pass the same checks.
    decode = json.JSONDecoder(parse_int=str).decode
    for number, line in enumerate(lines, 1):
        if not line or line.isspace():
            continue
        try:
            request = decode(line)
            times.append(request[time_key])
            prompts.append(request[prompt_key])
            outputs.append(request[output_key])
        except KeyError as error:
            raise TraceError(f"line {number}: has no {error.args[0]}; {_FIX}") from None
        except (ValueError, TypeError, RecursionError):
            raise TraceError(f"line {number}: is not a JSON object; {_FIX}") from None
        numbers.append(number)
    columns = (
        [cell if type(cell) is str else _cell(cell) for cell in cells] for cells in (times, prompts, outputs)
    )
    return [Column(name, cells, numbers) for name, cells in zip(MOONCAKE, columns, strict=True)]


def _cell(value: object) -> str:
    # JSON's point is always a decimal one: the exponent keeps 1.234 from being read as thousands.
    if type(value) is float and "e" not in (text := repr(value)) and "." in text:
        return f"{text}e0"
    return "null" if value is None else str(value)
