"""Turns what happens to requests and batches into the metrics page."""

import time
from dataclasses import asdict

from prometheus_client import Gauge

from jitney_core.control.cost import CostFit
from jitney_runtime.engine.messages import Batch, Ready, State, Timing
from jitney_runtime.metrics import Metrics

# A handler cannot be warmed up, since its inputs are unknown: its first batches stand in.
_HANDLER_WARMUP_BATCHES = 5


class Recorder:
    def __init__(self) -> None:
        self.metrics = Metrics()
        self._prompt_tokens = self.metrics.tokens.labels("prompt")
        self._output_tokens = self.metrics.tokens.labels("output")
        self._fit = CostFit()
        self._fit_is_stale = False
        self._warmup_left = 0
        self._last_arrival: float | None = None

    def page(self) -> bytes:
        # Solving the fit takes a millisecond, so it waits for a reader.
        if self._fit_is_stale:
            self._export_fit(self.metrics.cost)
            self._fit_is_stale = False
        return self.metrics.page()

    def ready(self, ready: Ready, model: str, revision: str, task: str, scheduler: str) -> None:
        self.metrics.model_info.labels(model, revision, task, scheduler, ready.device, ready.dtype).set(1)
        self.metrics.max_batch_size.set(ready.max_batch_size)
        self.metrics.max_batch_tokens.set(ready.max_batch_tokens)
        self.metrics.kernel_fallbacks.set(len(ready.kernel_fallbacks))
        for batch in ready.warmup:
            self._learn(batch)
        if ready.warmup:
            self._export_fit(self.metrics.warmup_cost)
        else:
            self._warmup_left = _HANDLER_WARMUP_BATCHES

    def ran(self, batch: Batch) -> None:
        metrics = self.metrics
        metrics.batch_size.observe(batch.rows)
        metrics.dispatches.labels(batch.trigger).inc()
        metrics.device_busy.inc(batch.seconds)
        metrics.context_tokens.inc(batch.context_tokens)
        metrics.padding_tokens.inc(batch.padding_tokens)
        metrics.preemptions.inc(batch.preemptions)
        self._learn(batch)
        if self._warmup_left:
            self._warmup_left -= 1
            if not self._warmup_left:
                self._export_fit(metrics.warmup_cost)

    def state(self, state: State) -> None:
        metrics = self.metrics
        metrics.queue_depth.set(state.queue_depth)
        metrics.max_batch_size.set(state.max_batch_size)
        metrics.max_batch_tokens.set(state.max_batch_tokens)
        metrics.device_memory.set(state.memory_bytes)
        metrics.kv_cache_usage.set(state.kv_cache_usage)

    def offered(self) -> None:
        now = time.monotonic()
        if self._last_arrival is not None:
            self.metrics.arrival_gap.observe(now - self._last_arrival)
        self._last_arrival = now

    def shed(self, reason: str) -> None:
        self.metrics.rejected.labels(reason).inc()

    def served(self, timing: Timing) -> None:
        self.metrics.window_wait.observe(timing.window)
        self.metrics.backlog_wait.observe(timing.backlog)
        self.metrics.compute.observe(timing.compute)

    def read(self, tokens: int) -> None:
        self._prompt_tokens.inc(tokens)

    def wrote(self, tokens: int) -> None:
        self._output_tokens.inc(tokens)

    def generated(self, arrived: float, first_token_at: float, last_token_at: float, tokens: int) -> None:
        if tokens:
            self.metrics.time_to_first_token.observe(first_token_at - arrived)
        if tokens > 1:
            self.metrics.time_per_output_token.observe((last_token_at - first_token_at) / (tokens - 1))

    def answered(self, outcome: str, seconds: float, cache_result: str | None) -> None:
        self.metrics.requests.labels(outcome).inc()
        if outcome == "ok":
            self.metrics.request.observe(seconds)
        if cache_result:
            self.metrics.cache_lookups.labels(cache_result).inc()

    def _learn(self, batch: Batch) -> None:
        self._fit.add(batch.rows, batch.tokens, batch.context_tokens, batch.seconds)
        self._fit_is_stale = True

    def _export_fit(self, gauge: Gauge) -> None:
        for term, seconds in asdict(self._fit.model()).items():
            gauge.labels(term).set(seconds)
