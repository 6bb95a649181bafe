import pytest

from jitney_core.control.histogram import Histogram
from jitney_core.control.observation import Observer
from jitney_core.control.page import read_page
from jitney_runtime.metrics import Metrics
from tests.core.control.traffic import RESNET, metrics_of

INF = float("inf")


def text_after(requests):
    metrics = metrics_of(RESNET)
    for _ in range(requests):
        metrics.arrival_gap.observe(0.01)
    return metrics.page().decode()


def test_the_runtimes_page_is_read():
    metrics = metrics_of(RESNET, rows=16)
    metrics.request.observe(0.012)
    metrics.tokens.labels("prompt").inc(7)
    metrics.tokens.labels("output").inc(3)
    metrics.tuning_version.set(4)
    page = read_page(metrics.page().decode())
    assert (page.profile.cost, page.profile.max_batch_size, page.tuning_version) == (RESNET, 16, 4)
    assert (page.traffic.prompt_tokens, page.traffic.output_tokens) == (7, 3)
    assert 0.01 < page.traffic.latency.quantile(0.95) <= 0.015


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>Bad gateway</html>",
        Metrics().page().decode(),
        text_after(1)[:5000],
        text_after(1).replace("jitney_queue_depth 0.0", "jitney_queue_depth NaN"),
        text_after(1).replace("jitney_queue_depth 0.0", "jitney_queue_depth -1"),
        text_after(1).replace('le="+Inf"} 1.0', 'le="+Inf"} 0.0'),
    ],
    ids=["empty", "html", "loading", "cut short", "nan", "negative", "falling buckets"],
)
def test_a_page_that_makes_no_sense_is_unknown(text):
    assert read_page(text) is None


@pytest.mark.parametrize(
    ("before", "after", "offered", "complete"),
    [
        ({"a": 10, "b": 20}, {"a": 15, "b": 27}, 12, True),
        ({"a": 10, "b": 20}, {"a": 15, "b": 3}, 5, False),  # b restarted
        ({"a": 10, "b": 20}, {"a": 15, "b": None}, 5, False),  # b did not answer
        ({"a": 10, "b": None}, {"a": 15, "b": 900}, 5, False),  # b's 900 took an unknown time
        ({"a": 10}, {"a": 15, "b": 900}, 5, False),
        ({"a": 10, "b": 20}, {"a": 15}, 5, True),  # b is gone
    ],
)
def test_only_replicas_seen_twice_without_a_restart_count(before, after, offered, complete):
    observer = Observer()
    for now, counts in ((100, before), (105, after)):
        seen = observer.observe({pod: n and read_page(text_after(n)) for pod, n in counts.items()}, now)
    assert (seen.traffic.offered, seen.complete, seen.seconds) == (offered, complete, 5)


def test_a_first_scrape_is_no_observation():
    assert Observer().observe({"a": read_page(text_after(1000))}, now=5) is None


def test_histograms_with_different_buckets_add():
    total = Histogram((1, 2, INF), (1, 2, 2), 2) + Histogram((2, INF), (4, 5), 9)
    assert total == Histogram((1, 2, INF), (3, 6, 7), 11)
