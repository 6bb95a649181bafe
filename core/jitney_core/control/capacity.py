"""How many requests a second one replica serves within the objective.

A batching server is busy at almost any load, so its utilization says nothing. Its cost model does: at
a rate r, a batch must take in what arrived during the last one, so it lasts fixed / (1 - r * work).
"""

import math
from dataclasses import dataclass

from jitney_core.control.objective import Target
from jitney_core.control.page import Profile
from jitney_core.control.usage import Usage

# The most of a replica's peak throughput to plan on. Past it, a backlog takes too long to clear.
_FULLEST = 0.9
# With an objective that no count meets, plan only for a short backlog.
_SHORT_BACKLOG = 0.75
# Streams that share their steps with the most others see about this multiple of the mean load.
_CROWDED = 1.25


@dataclass(frozen=True)
class Workload:
    """The cost of the average request, in seconds of one replica."""

    fixed: float  # of each batch or step, shared by the requests in it
    work: float  # what one request adds to all the batches that it is in
    batches: float  # the share of a full batch that it takes up, over all of them
    prefill: float  # the part of `work` before its first token
    decode: float  # what it adds to each step after that
    slots: float  # sequences that may run at once; 0 for the dynamic scheduler

    @property
    def at_full_batches(self) -> float:
        return self.work + self.fixed * self.batches

    @property
    def alone(self) -> float:
        """Its time to a response, or to a first token, on an idle replica."""
        return self.fixed * max(1.0, 0.0 if self.slots else self.batches) + self.prefill

    def batch_seconds(self, rate: float) -> float:
        spare = 1 - rate * self.work
        return self.fixed / spare if spare > 0 else math.inf

    def response_seconds(self, rate: float, share: float) -> float:
        """The time to a response, or to a first token, that this share of requests stay within."""
        batch, late = self.batch_seconds(rate), 1 - share
        busy = min(rate * (self.fixed + self.work), 1.0)
        running_batch = batch * (1 - late / busy) if busy > late else 0.0
        load = rate * self.at_full_batches
        if self.slots:
            # Sakasegawa's estimate of the chance that every slot is taken.
            crowded = load ** (math.sqrt(2 * (self.slots + 1)) - 1)
            queue = _queue_tail(self.at_full_batches, load, crowded, late)
            queue += _queue_tail(self.prefill, rate * self.prefill, rate * self.prefill, late)
        else:
            # A request also waits for the batch mates that came after it.
            queue = _queue_tail(self.at_full_batches, load, load, late) * (1 + rate * self.work / 2)
        return queue + running_batch + (batch - self.fixed) + self.alone

    def token_seconds(self, rate: float) -> float:
        return self.batch_seconds(rate * _CROWDED) + self.decode


def _queue_tail(service: float, load: float, chance_of_waiting: float, late: float) -> float:
    """The wait that a share `late` of requests exceed, by Kingman's heavy-traffic approximation."""
    return (
        service / (2 * (1 - load)) * math.log(chance_of_waiting / late) if chance_of_waiting > late else 0.0
    )


def workload_of(usage: Usage, profile: Profile) -> Workload | None:
    """None until requests have run and have a cost."""
    if usage.requests < 1 or not usage.rows:
        return None
    cost, rows = profile.cost, usage.rows / usage.requests
    prompt, context = usage.prompt_tokens / usage.requests, usage.context_tokens / usage.requests
    tokens = prompt + usage.output_tokens / usage.requests
    work = cost.seconds(rows, tokens, context) - cost.fixed
    workload = Workload(
        fixed=cost.fixed,
        work=work,
        batches=max(rows / profile.max_batch_size, tokens / (profile.max_batch_tokens or math.inf)),
        prefill=min(cost.per_token * prompt, work) if profile.continuous else work,
        decode=cost.seconds(1, 1, context / rows) - cost.fixed,
        slots=profile.max_batch_size if profile.continuous else 0,
    )
    return workload if workload.at_full_batches > 0 else None


def is_reachable(workload: Workload, target: Target) -> bool:
    return _meets(workload, target, rate=0.0)


def capacity(workload: Workload, target: Target) -> float:
    peak = 1 / workload.at_full_batches
    if not is_reachable(workload, target):
        return _SHORT_BACKLOG * peak
    low, high = 0.0, _FULLEST * peak
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if _meets(workload, target, middle) else (low, middle)
    return high


def _meets(workload: Workload, target: Target, rate: float) -> bool:
    if target.per_token and workload.token_seconds(rate) > target.per_token.seconds:
        return False
    return workload.response_seconds(rate, target.share) <= target.response.seconds
