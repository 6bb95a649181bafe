"""What recent requests asked of the model, from which the average request follows."""

import math
from dataclasses import dataclass

from jitney_core.control.observation import Observation

# The past fades only once both have gone by. A generation can outlast any span of time, and its
# remaining work would be charged to the few requests that began within it.
_SECONDS = 30.0
_REQUESTS = 100.0


@dataclass(frozen=True)
class Usage:
    requests: float = 0.0
    rows: float = 0.0
    prompt_tokens: float = 0.0
    output_tokens: float = 0.0
    context_tokens: float = 0.0

    def after(self, seen: Observation) -> "Usage":
        traffic = seen.traffic
        # Counting finished generations would charge them the work of every one still running.
        requests = seen.started if seen.profile.continuous else traffic.compute.count
        kept = math.exp(-min(seen.seconds / _SECONDS, requests / _REQUESTS))
        return Usage(
            kept * self.requests + requests,
            kept * self.rows + traffic.batch_size.total,
            kept * self.prompt_tokens + traffic.prompt_tokens,
            kept * self.output_tokens + traffic.output_tokens,
            kept * self.context_tokens + traffic.context_tokens,
        )
