import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitney_core.spec.units import exact_duration, format_duration, parse_duration, parse_quantity


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("50ms", 0.05), ("1m30s", 90), ("1.5h", 5400), ("250us", 0.00025)]
)
def test_durations_are_gos(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.00025, "0.25ms"), (0.012345, "12.3ms"), (0.9999, "1s"), (3600, "3600s")],
)
def test_durations_are_shown_to_three_figures(seconds, text):
    assert format_duration(seconds) == text


@settings(derandomize=True)
@given(st.floats(0, 1e9))
def test_an_exact_duration_reads_back(seconds):
    assert parse_duration(exact_duration(seconds)) == seconds


@pytest.mark.parametrize(("quantity", "value"), [("256Mi", 2**28), ("1G", 10**9), ("500m", 0.5), (2, 2)])
def test_quantities_are_kubernetes(quantity, value):
    assert parse_quantity(quantity) == value
