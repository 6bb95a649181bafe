"""Holds the simulator to a real server: sweeps each example to a profile, then replays new traces on both."""

import argparse
import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from bench.cpu.servers import serving
from jitney.load.batches import counted_batches
from jitney.load.errors import BenchError
from jitney.load.fit import fit_profile
from jitney.load.prompts import Lengths
from jitney.load.runner import Level, connect
from jitney.load.summary import Objective, summarize
from jitney.load.sweep import climb, throughput, vary
from jitney.overrides import model_for
from jitney.profiles.profile import Cost, CostProfile
from jitney.profiles.store import save_profile
from jitney.simulation.policies import Jitney
from jitney.simulation.run import Scenario, simulate
from jitney.traces.shapes import generate
from jitney.traces.trace import Trace
from jitney_core.control.page import Page
from jitney_core.spec import Spec
from jitney_core.spec.tuning import Levers
from jitney_core.spec.units import format_duration

EXAMPLES = Path(__file__).parents[1] / "examples"
SETTINGS = ("cache.mode=none", "scaling.maxReplicas=1")
THROUGHPUT_ERROR, P95_ERROR = 0.10, 0.20
# Shares of the sweep's peak, and of a replay's time. Below the peak, throughput is little more than the
# offered rate, so it is the flood that tests it.
LOADS = {"light": (0.25, 1.0), "medium": (0.5, 1.0), "heavy": (0.75, 1.0), "flood": (3.0, 0.125)}


@dataclass(frozen=True)
class Case:
    manifest: str
    profile_name: str
    endpoint: str
    lengths: Lengths
    most_clients: int
    level_seconds: float
    replay_seconds: float


class Replay(NamedTuple):
    trace: Trace
    levers: Levers  # as the runs before it left them
    level: Level


CASES = {
    "dynamic": Case("embeddings.yaml", "minilm-l6-cpu", "embeddings", Lengths(64, 0, 0.5), 64, 2.5, 20),
    "continuous": Case("model.yaml", "smollm2-135m-cpu", "completions", Lengths(48, 16, 0.5), 16, 5, 42),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.honesty", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time-scale", type=float, default=1.0, help="multiplies every run's length")
    parser.add_argument("--save-profiles", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if options.save_profiles and not options.save_profiles.is_dir():
        parser.error(f"--save-profiles: {options.save_profiles} is not a folder; create it")
    if options.time_scale <= 0 or options.seed < 0:
        parser.error("--time-scale must be above 0, and --seed 0 or more")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    hits = []
    for name in options.only:
        case = CASES[name]
        manifest = str(EXAMPLES / case.manifest)
        with _server(manifest) as (url, cores):
            try:
                profile, page, replays = asyncio.run(_measure(url, case, options.time_scale, options.seed))
            except BenchError as error:
                sys.exit(str(error))
        profile = profile.model_copy(update={"note": f"on {cores} of {_processor()}, {profile.note}"})
        if options.save_profiles:
            save_profile(profile, options.save_profiles / f"{case.profile_name}.yaml")
        print(f"\n{name}: {profile.model}, {profile.note}")
        hits += _compare(model_for(manifest, SETTINGS).spec, profile, page, replays)
    print(
        f"\n{sum(hits)} of {len(hits)} within {THROUGHPUT_ERROR:.0%} (throughput) and {P95_ERROR:.0%} (p95)"
    )
    if not all(hits):
        sys.exit("A target was missed")


@contextmanager
def _server(manifest: str) -> Iterator[tuple[str, str]]:
    """The engine gets half of the cores to itself. The HTTP server and this process share the rest."""
    command = [str(Path(sys.executable).with_name("jitney")), "serve", manifest]
    command += [word for setting in SETTINGS for word in ("--set", setting)]
    cores = sorted(os.sched_getaffinity(0))
    engine, others = cores[len(cores) // 2 :], cores[: len(cores) // 2] or cores
    os.sched_setaffinity(0, engine)  # inherited, and the engine counts its threads from it
    try:
        with serving(command) as url:
            (server,) = psutil.Process().children()
            for thread in (0, *(thread.id for thread in server.threads())):
                os.sched_setaffinity(thread, others)
            yield url, f"{len(engine)} core{'s' * (len(engine) > 1)}"
    finally:
        os.sched_setaffinity(0, cores)


async def _measure(
    url: str, case: Case, time_scale: float, seed: int
) -> tuple[CostProfile, Page, list[Replay]]:
    async with connect(url, endpoint=case.endpoint, seed=seed) as runner:
        lengths = case.lengths
        plan = lengths, case.level_seconds * time_scale, case.most_clients
        curve = await climb(runner, *plan)
        levels = curve + await vary(runner, curve, *plan)
        peak = max(throughput(level.run) for level in curve)
        replays = []
        for number, (name, (load, span)) in enumerate(LOADS.items(), 100 * (seed + 1)):
            seconds = case.replay_seconds * span * time_scale
            trace = generate("steady", load * peak, seconds, lengths.prompt, lengths.output, number)
            # Cut here, or the generator would warn of what the simulator does too.
            trace = replace(trace, prompt_tokens=trace.prompt_tokens.clip(max=runner.target.max_context))
            before = await runner.page()
            assert before
            replays.append(Replay(trace, before.levers, await runner.level(runner.replay(trace, name))))
            # A virtual machine's speed drifts, so the sweep lies around and among the runs that it predicts.
            if name in ("medium", "flood"):
                levels += await vary(runner, curve, *plan)
        page = await runner.page()
    assert page
    return fit_profile(levels, runner.target, page, lengths), page, replays


def _compare(spec: Spec, profile: CostProfile, page: Page, replays: list[Replay]) -> list[bool]:
    print(f"{'':18}{'requests/s':^32}{'p95 latency':^32}{'diagnosis':^22}")
    columns = f"{'real':>9}{'simulated':>11}{'error':>7}{'':5}"
    print(f"{'load':8}{'requests':>10}{columns * 2}{'cost':>8}{'p95 without':>14}")
    hits = []
    for trace, levers, level in replays:
        real = summarize(level.run, Objective())
        real_p95 = real.latency.p95 if real.latency else np.inf
        rate, p95 = _predict(Scenario(spec, profile, trace, levers=levers))
        rate_error, p95_error = rate / real.requests_per_second - 1, p95 / real_p95 - 1
        hits += [abs(rate_error) <= THROUGHPUT_ERROR, abs(p95_error) <= P95_ERROR]
        # No verdict rests on these two: they tell a wrong cost, or a drift, from a wrong simulator.
        slowdown = _slowdown(profile, page, level)
        cost = Cost(**{term: seconds * slowdown for term, seconds in profile.cost})
        _, corrected = _predict(
            Scenario(spec, profile.model_copy(update={"cost": cost}), trace, levers=levers)
        )
        print(
            f"{real.load:8}{len(trace):>10,}"
            f"{real.requests_per_second:>9.2f}{rate:>11.2f}{rate_error:>+7.0%}{'' if hits[-2] else 'MISS':>5}"
            f"{format_duration(real_p95):>9}{format_duration(p95):>11}{p95_error:>+7.0%}"
            f"{'' if hits[-1] else 'MISS':>5}{1 / slowdown - 1:>+8.0%}{corrected / real_p95 - 1:>+14.0%}"
        )
        for remark in [*real.warnings, *(f"{each.requests} of {each.cause}" for each in real.failures)]:
            print(f"  {remark}")
    return hits


def _predict(scenario: Scenario) -> tuple[float, float]:
    """Throughput and p95, defined as `jitney bench` defines them."""
    trace, latency = scenario.trace, simulate(scenario, Jitney()).latency
    served = np.isfinite(latency)
    seconds = max(trace.seconds, (trace.times + latency)[served].max())
    return float(served.sum() / seconds), float(np.percentile(latency[served], 95))


def _slowdown(profile: CostProfile, page: Page, level: Level) -> float:
    """The time that a run's batches took, over what the profile says of those same batches."""
    if not level.counted:
        sys.exit(f"{level.run.label}: the server's metrics do not match the requests")
    ran = counted_batches(level.run, level.counted, page.profile)
    mean = (total / ran.count for total in (ran.rows, ran.tokens, ran.context_tokens))
    return ran.seconds / ran.count / profile.cost.model.seconds(*mean)


def _processor() -> str:
    names = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    return next(names, ":a CPU").partition(":")[2].strip()


if __name__ == "__main__":
    main()
