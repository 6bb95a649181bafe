import re
from pathlib import Path

import numpy as np
import pytest

from jitney.traces.files import read_trace
from jitney.traces.trace import TraceError

SHARED = Path(__file__).parents[4] / "shared/data/traces"
HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens"
ROWS = ["2024-01-31 23:59:58.2500000,1200,10", "2024-01-31 23:59:59.5,30,8", "2024-02-01 00:00:01.125,5,2000"]
AZURE = "\n".join([HEADER, *ROWS, ""])
MOONCAKE = """\
{"timestamp": 1000, "input_length": 1200, "output_length": 10, "hash_ids": [1, 2]}
{"timestamp": 2250, "input_length": 30, "output_length": 8}
{"timestamp": 3875, "input_length": 5, "output_length": 2000}
"""
SEMICOLONS = AZURE.replace(",", ";")
REQUESTS = [(0, 1200, 10), (1.25, 30, 8), (2.875, 5, 2000)]


@pytest.fixture
def read(tmp_path):
    def requests(content: str | bytes) -> list[tuple[float, int, int]]:
        path = tmp_path / "trace"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        trace = read_trace(path)
        return list(zip(trace.times, trace.prompt_tokens, trace.output_tokens, strict=True))

    return requests


def stamped(*stamps: str) -> str:
    rows = [f'"{stamp}",{row.partition(",")[2]}' for stamp, row in zip(stamps, ROWS, strict=True)]
    return "\n".join([HEADER, *rows])


def dated(first: str, next_day: str) -> str:
    return stamped(f"{first} 23:59:58.25", f"{first} 23:59:59.5", f"{next_day} 0:00:01.125")


SAME = {
    "azure": AZURE,
    "mooncake": MOONCAKE,
    "crlf": AZURE.replace("\n", "\r\n"),
    "cr": AZURE.replace("\n", "\r"),
    "byte-order mark": AZURE.encode("utf-8-sig"),
    "utf-16 with tabs": AZURE.replace(",", "\t").encode("utf-16"),
    "json in utf-16": MOONCAKE.encode("utf-16"),
    "a note in cp1252": "\n".join(f"{line},caf\xe9" for line in (HEADER, *ROWS)).encode("cp1252"),
    "sep line": f"sep=;\n{SEMICOLONS}",
    "title": f"Requests, by timestamp\n\n{AZURE}",
    "decimal commas": SEMICOLONS.replace(".", ",").replace(";30;", ";30,00;"),
    "thousands points": SEMICOLONS.replace("1200", "1.200").replace("2000", "2.000"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u202f200").replace("2000", "2'000"),
    "thousands commas": AZURE.replace("1200", '"1,200.00"').replace("2000", '"2,000"'),
    "exponent": AZURE.replace("1200", "1.2E+03"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', AZURE).replace(",", ", "),
    "blank rows": "\n".join(["", HEADER, "", ROWS[0], ",,", "  ", *ROWS[1:], ",,,,"]),
    "unsorted": "\n".join([HEADER, ROWS[2], ROWS[0], ROWS[1]]),
    "header in words": AZURE.replace(HEADER, " Timestamp ,Context Tokens,generated_tokens"),
    "reordered": "\n".join(",".join(['"a,\tb"', *line.split(",")[::-1]]) for line in (HEADER, *ROWS)),
    "mooncake as csv": "timestamp;input_length;output_length\n0,5;1200;10\n1250,5;30;8\n2875,5;5;2000",
    "json fractions": re.sub(r'(\d), "input', r'\1.000, "input', MOONCAKE).replace("1000.000", '"1000"'),
    "day first": dated("31/01/2024", "01/02/2024"),
    "month first": dated("1/31/24", "2/1/24"),
    "dots": dated("01.02.2024", "02.02.2024"),
    "month names": dated("31-Jan-24", "February 1, 2024"),
    "one ambiguous date": stamped("1/2/2024 9:00:00.0", "1/2/2024 9:00:01.25", "1/2/2024 9:00:02.875"),
    "noon": stamped("1/2/24 11:59:58.25 AM", "1/2/24 11:59:59.5 AM", "1/2/24 12:00:01.125 PM"),
    "zones": stamped("2024-01-31T10:00:00Z", "2024-01-31T15:30:01.25+05:30", "2024-01-31 05:00:02.875-0500"),
    "no date": stamped("9:59:58.25", "9:59:59.5", "10:00:01.125"),
}

REFUSED = {
    "line 2: TIMESTAMP: '1/31/2024 23:59' has no seconds": stamped(*["1/31/2024 23:59"] * 3),
    "line 2: TIMESTAMP: '1/31/2024 23:59:00' is cut to the minute": stamped(*["1/31/2024 23:59:00"] * 3),
    "line 2: TIMESTAMP: '59:58.3' is only minutes and seconds": stamped("59:58.3", "59:59.5", "00:01.1"),
    "line 2: TIMESTAMP: '45322.99998' is a number of unknown unit": stamped(*["45322.99998"] * 3),
    "line 4: TIMESTAMP: '02/02/2024 0:00:01.125' may be day/month": dated("01/02/2024", "02/02/2024"),
    "line 4: TIMESTAMP: '01/31/2024 0:00:01.125' has no date that fits": dated("30/01/2024", "01/31/2024"),
    "line 2: TIMESTAMP: '23:59:58.25' has no date, and the trace may cross": dated("", ""),
    "line 4: TIMESTAMP: '2042-02-01 0:00:01.125' is 6,575 days from": dated("2024-01-31", "2042-02-01"),
    "line 4: TIMESTAMP: '2024-02-30 00:00:01.125' has no date": AZURE.replace("02-01", "02-30"),
    "line 5: TIMESTAMP: 'Total' is not a date": f"{AZURE}Total,1235,2018",
    "line 4: ContextTokens: '#N/A' is not a number": AZURE.replace(",30,", ",#N/A,").replace("\n", "\n\n", 1),
    "line 3: ContextTokens: 'NaN' is not a number": AZURE.replace(",30,", ",NaN,"),
    "line 3: ContextTokens: '-30' is negative": AZURE.replace(",30,", ",-30,"),
    "line 3: ContextTokens: '30.5' is not a whole number": AZURE.replace(",30,", ",30.5,"),
    "line 3: ContextTokens: '1e12' is above": AZURE.replace(",30,", ",1e12,"),
    "line 3: GeneratedTokens: an empty cell": AZURE.replace(",30,8", ",30"),
    "line 2: ContextTokens: '4.000' is ambiguous": f"{HEADER}\n2024-01-31 23:59:58.25,4.000,1",
    "line 2: has 4 cells under a header of 3": AZURE.replace("1200", "1,200"),
    "line 3: is not valid CSV": AZURE.replace(",30,", ',"30,'),
    "line 1: the header has no columns named GeneratedTokens": AZURE.replace("Generated", "Made"),
    "line 1: is not a trace's header": "\n".join(ROWS),
    "line 2: timestamp: '1.7E+12' has lost digits": "timestamp,input_length,output_length\n1.7E+12,1,1",
    "line 3: timestamp: '1,250' is ambiguous": "timestamp;input_length;output_length\n0;1;1\n1,250;1;1",
    "line 2: has no output_length": MOONCAKE.replace(', "output_length": 8', ""),
    "line 2: input_length: 'null' is not a number": MOONCAKE.replace("30", "null"),
    "line 2: input_length: '1.234e0' is not a whole number": MOONCAKE.replace("30", "1.234"),
    "line 3: is not a JSON object": MOONCAKE[:-10],
    "has a header and no requests": HEADER,
    "is empty": " \n",
    "is a workbook": b"PK\x03\x04\x14\x00",
}


@pytest.mark.parametrize("name", SAME)
def test_a_trace_reads_the_same_however_it_was_saved(read, name):
    assert read(SAME[name]) == REQUESTS


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_for_certain_names_the_line_and_the_cause(read, message):
    with pytest.raises(TraceError, match=re.escape(f"trace: {message}")):
        read(REFUSED[message])


def test_the_order_of_rows_with_one_time_makes_no_difference(read):
    lines = re.sub(r'"timestamp": \d+', '"timestamp": 0', MOONCAKE).splitlines()
    assert read("\n".join(lines)) == read("\n".join(reversed(lines)))


def test_whole_seconds_are_spread_out_and_say_so(read, caplog):
    requests = read(stamped("2024-01-31 10:00:01", "2024-01-31 10:00:03", "2024-01-31 10:00:03"))
    assert [time for time, *_ in requests] == [0, 2, 2.5]
    assert "line 2: times are whole seconds" in caplog.text


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the Azure traces")
def test_azures_own_file_reads_the_same_after_a_german_spreadsheet(tmp_path):
    original = SHARED / "azure-code.csv"
    header, *rows = original.read_text().replace(",", ";").replace(".", ",").splitlines()
    saved = "\r\n".join([header, *reversed(rows)]).replace("2023-11-16", "16.11.2023")
    (tmp_path / "saved.csv").write_text(saved, "utf-8-sig")
    first, second = read_trace(original), read_trace(tmp_path / "saved.csv")
    assert (len(first), first.times[1], first.prompt_tokens[1]) == (8819, 0.052, 3180)
    np.testing.assert_equal(vars(first), vars(second))
