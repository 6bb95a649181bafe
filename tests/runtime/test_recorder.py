import pytest

from jitney_core.spec.tuning import Tuning
from jitney_runtime import recorder as recorder_module
from jitney_runtime.engine.messages import Batch, Embed, Generate, Infer, Ready, State, Tune
from jitney_runtime.recorder import Recorder
from tests.runtime.server.harness import MetricsPage


@pytest.fixture
def recorder():
    recorder = Recorder()
    warmup = tuple(Batch("full", rows, 0, 0.02 + 0.0005 * rows) for rows in (1, 8, 32))
    recorder.ready(Ready("cpu", "auto", 32, 0, 0, 0, warmup, max_instances=4), "m", "", "handler", "dynamic")
    return recorder


def page_of(recorder):
    return MetricsPage(recorder.page().decode())


def test_the_forecast_follows_the_latest_arrivals_up_to_the_delays_ceiling(recorder, monkeypatch):
    def offer(times):
        with monkeypatch.context() as patch:
            patch.setattr(recorder_module.time, "monotonic", iter(times).__next__)
            for _ in times:
                recorder.offered(Infer(0, {}, rows=1))

    recorder.tuned(Tuning(max_queue_delay=0.004), Tune())
    offer([fan_out + 0.0005 * part for fan_out in range(32) for part in range(8)])
    page = page_of(recorder)
    assert 0 < page("delay_forecast_seconds", delay="0.004") < page("delay_forecast_seconds", delay="0.0")
    assert 'delay="0.005"' not in page.text
    offer(range(32, 2000))
    assert "delay_forecast_seconds{" not in page_of(recorder).text


def test_a_prompts_length_is_all_of_a_requests_tokens(recorder):
    for request in (Embed(0, [[1] * 5, [1] * 6]), Generate(1, [1] * 100, 5), Infer(2, {}, rows=3)):
        recorder.offered(request)
    page = page_of(recorder)
    assert (page("prompt_tokens_count"), page("prompt_tokens_sum")) == (2, 111)


def test_the_page_shows_the_engines_latest_state_however_often_it_is_read(recorder):
    for seconds, ceiling, most in [(1.5, 8, 4), (1.5, 8, 4), (4, 2, 2)]:
        recorder.state(State(0, 32, 0, 0, active_seconds=seconds, instance_ceiling=ceiling))
        page = page_of(recorder)
        assert (page("device_active_seconds_total"), page("max_instances")) == (seconds, most)
