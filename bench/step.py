"""A fourfold step in load on the local cluster: one decision must buy the replicas, and no other be made."""

import argparse
import math
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from dev import release
from dev.cluster import Cluster
from dev.replicas import decisions_of, holds, metrics_of, pods_of, wait_until_serving
from dev.sleeping import Answer, poisson, sending, sleeping_model
from dev.waiting import wait_for

NAME = "step"
RATE, FACTOR = 16.0, 4
PEAK = 2 / 0.07  # requests a second of one replica, which sleeps 70 ms for two rows
NEEDED = math.ceil(FACTOR * RATE / PEAK)
LATENCY, SHARE, DEADLINE = 1.0, 0.95, 15.0
SPEC: dict[str, Any] = {
    # The default queue holds 36 s of this model's work, and would take the first replica minutes to clear.
    "batching": {"maxBatchSize": 2, "maxQueueSize": 64},
    "objective": {"latency": f"{LATENCY:g}s"},
    # Well above the need, so that it hides no overshoot.
    "scaling": {"maxReplicas": 8},
}


@dataclass(frozen=True)
class Decided:
    at: float  # rounded up, since an Event's time is cut to the second
    reason: str
    message: str


@dataclass(frozen=True)
class Run:
    stepped: float
    serving: float  # from when every replica that was asked for is ready
    settled: float  # from when the backlog is gone too
    ended: float
    decisions: Sequence[Decided]
    answers: Sequence[Answer]

    def decided(self, start: float = -math.inf, end: float = math.inf) -> list[Decided]:
        return [decision for decision in self.decisions if start < decision.at <= end]

    def attainment(self, start: float = -math.inf, end: float = math.inf) -> float:
        answers = [answer for answer in self.answers if start < answer.planned <= end]
        return sum(answer.outcome == "ok" and answer.seconds <= LATENCY for answer in answers) / len(answers)


def run_step(cluster: Cluster, steady: float, seed: int = 0) -> Run:
    """On a model of `SPEC` that serves. Load is steady for that many seconds on each side of the step."""

    def has_grown() -> bool:
        status = cluster.get("bm", NAME)["status"]
        return bool(status["readyReplicas"] == status["replicas"] > 1)

    def has_no_backlog() -> bool:
        ready = [pod for pod in pods_of(cluster, cluster.get("bm", NAME)) if holds(pod, "Ready")]
        return all(metrics_of(pod)["jitney_queue_depth"] < PEAK * LATENCY / 4 for pod in ready)

    with sending(cluster, NAME, poisson(RATE, 2 * seed)) as base:
        time.sleep(steady)
        stepped = time.time()
        # Two Poisson streams add up to one.
        with sending(cluster, NAME, poisson((FACTOR - 1) * RATE, 2 * seed + 1)) as added:
            wait_for(has_grown, "more replicas to serve", every=1)
            serving = time.time()
            wait_for(has_no_backlog, "the backlog to clear", every=2)
            settled = time.time()
            time.sleep(steady)
            events, ended = decisions_of(cluster, NAME), time.time()
    decisions = [
        Decided(datetime.fromisoformat(e["lastTimestamp"]).timestamp() + 1, e["reason"], e["message"])
        for e in events
    ]
    return Run(stepped, serving, settled, ended, decisions, base + added)


def checks(run: Run) -> list[tuple[bool, str]]:
    before, after = run.decided(end=run.stepped), run.decided(run.settled)
    scalings = [decision for decision in run.decided(run.stepped) if decision.reason.startswith("Scaled")]
    took = scalings[0].at - run.stepped if scalings else math.inf
    counts = ", ".join(scaling.message.rpartition(": ")[2] for scaling in scalings)
    attained = run.attainment(run.settled)
    return [
        (not before, f"changes under steady load before the step: {len(before)}"),
        (counts == f"1 → {NEEDED} replicas", f"one decision for the {NEEDED} replicas needed: {counts}"),
        (took <= DEADLINE, f"decided within {took:.1f} s, against {DEADLINE:g} s"),
        (not after, f"changes under steady load after the step: {len(after)}"),
        (attained >= SHARE, f"attainment once the backlog is gone: {attained:.1%}, against {SHARE:.0%}"),
    ]


def report(run: Run) -> str:
    moments = [
        (
            run.stepped,
            f"from {RATE:g}/s to {FACTOR * RATE:g}/s, where a replica peaks at {PEAK:.1f}/s",
        ),
        *((decision.at, f"{decision.reason}: {decision.message}") for decision in run.decisions),
        (run.serving, "the replicas serve"),
        (run.settled, "the backlog is gone"),
        (run.ended, "the load ends"),
    ]
    outcomes = Counter(answer.outcome for answer in run.answers)
    return "\n".join(
        [
            *(f"{at - run.stepped:+7.1f} s  {what}" for at, what in sorted(moments)),
            "",
            f"answers: {', '.join(f'{count:,} {outcome}' for outcome, count in outcomes.most_common())}",
            f"within {LATENCY:g} s: {run.attainment(end=run.stepped):.1%} before the step, "
            f"{run.attainment(run.stepped, run.serving):.1%} until the replicas serve, "
            f"{run.attainment(run.serving):.1%} from then on",
            "",
            *(f"{'ok  ' if passed else 'MISS'}  {what}" for passed, what in checks(run)),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.step", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the arrivals")
    seed = parser.parse_args().seed
    print("Starting the local cluster. The whole run takes under four minutes.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="step-") as folder, Cluster(Path(folder)) as cluster:
        release.install(cluster, scale_down_after="")
        with sleeping_model(cluster, NAME, **SPEC):
            wait_until_serving(cluster, NAME)
            try:
                run = run_step(cluster, steady=60, seed=seed)
            except TimeoutError as error:
                decisions = (event["message"] for event in decisions_of(cluster, NAME))
                sys.exit("\n".join([*decisions, f"MISS  {error}"]))
    print(report(run))
    sys.exit(not all(passed for passed, _ in checks(run)))


if __name__ == "__main__":
    main()
