"""The three columns of a CSV trace, found by name under any title and with any usual separator."""

import csv
import re
from collections.abc import Sequence

from jitney.traces.column import Column
from jitney.traces.trace import TraceError

AZURE = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
MOONCAKE = ("timestamp", "input_length", "output_length")
_SEPARATORS = ",;\t|"
_TITLE_LINES = 50


def read_table(lines: Sequence[str]) -> list[Column]:
    """In the order of AZURE or MOONCAKE, and with its names."""
    header_line, separator, header = _header(lines)
    names = max(AZURE, MOONCAKE, key=lambda names: sum(_key(name) in header for name in names))
    for name in names:
        if (count := header.count(_key(name))) != 1:
            raise TraceError(
                f"line {header_line}: the header has {count or 'no'} columns named {name};"
                f" it needs one each of {', '.join(names)}"
            )
    time_at, prompt_at, output_at = (header.index(_key(name)) for name in names)
    times, prompts, outputs, numbers = [], [], [], []
    width = len(header)
    rows = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line
    try:
        for row in rows:
            first_line, line = line + 1, header_line + rows.line_num
            if len(row) != width or not row[time_at].strip():
                if not "".join(row).strip():
                    continue
                row = _fitted(row, width, first_line)
            times.append(row[time_at])
            prompts.append(row[prompt_at])
            outputs.append(row[output_at])
            numbers.append(first_line)
    except csv.Error as error:
        raise TraceError(f"line {line + 1}: is not valid CSV ({error}); check its quotes") from None
    return [
        Column(name, cells, numbers) for name, cells in zip(names, (times, prompts, outputs), strict=True)
    ]


def _header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    wanted = {_key(name) for name in AZURE + MOONCAKE}
    candidates = [
        (number, separator, [_key(cell) for cell in line.split(separator)])
        for number, line in enumerate(lines[:_TITLE_LINES], 1)
        for separator in _SEPARATORS
    ]
    number, separator, cells = max(candidates, key=lambda found: len(wanted.intersection(found[2])))
    if wanted.isdisjoint(cells):
        number = next(number for number, line in enumerate(lines, 1) if line.strip())
        raise TraceError(
            f"line {number}: is not a trace's header; start the file with {','.join(AZURE)},"
            f" or give JSON Lines with {', '.join(MOONCAKE)}"
        )
    # Another column's name may hold the separator in quotes.
    (header,) = csv.reader([lines[number - 1][:10_000]], delimiter=separator, skipinitialspace=True)
    return number, separator, [_key(cell) for cell in header]


def _fitted(row: list[str], width: int, line: int) -> list[str]:
    if "".join(row[width:]).strip():
        raise TraceError(
            f"line {line}: has {len(row)} cells under a header of {width};"
            " put a value that holds the separator in quotes"
        )
    return row + [""] * (width - len(row))


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
