"""Whether the objective is met and, if not, what is in the way."""

from dataclasses import dataclass

from jitney_core.control.capacity import Workload, is_reachable
from jitney_core.control.objective import Limit, Target
from jitney_core.control.page import Traffic
from jitney_core.control.replicas import Demand
from jitney_core.spec.units import format_duration as show


@dataclass(frozen=True)
class Verdict:
    met: bool | None
    reason: str
    message: str


METRICS_UNAVAILABLE = Verdict(None, "MetricsUnavailable", "no ready replica has reported its traffic")
NO_TRAFFIC = Verdict(None, "NoTraffic", "the model has served no request lately")


def show_rate(rate: float) -> str:
    return f"{rate:,.0f}/s" if rate >= 100 else f"{rate:.3g}/s"


def show_times(traffic: Traffic) -> str:
    return f"backlog {show(traffic.backlog_wait.mean)} against compute {show(traffic.compute.mean)}"


def judge(
    traffic: Traffic, target: Target, workload: Workload, demand: Demand, ready: int, ceiling: int
) -> Verdict:
    limits = [limit for limit in target.limits if limit.measured(traffic).count]
    if not limits:
        return NO_TRAFFIC
    missed = [limit for limit in limits if _share_within(limit, traffic) < target.share]
    figures = ", ".join(_figures(limit, traffic, target.share) for limit in missed or limits)
    if not missed:
        return Verdict(True, "WithinObjective", figures)
    if traffic.shed:
        figures += f", and {traffic.shed:,.0f} requests were shed"
    if not is_reachable(workload, target):
        alone = f"a lone request takes {show(workload.alone)}"
        if target.per_token:
            alone += f" to its first token and {show(workload.token_seconds(0))} a token"
        advice = "so no replica helps; relax the objective, or use a smaller model or a faster device"
        return Verdict(False, "ComputeExceedsObjective", f"{figures}; {alone}, {advice}")
    load = f"{show_rate(max(demand.mean, demand.certain))} offered, {show_rate(demand.capacity)} a replica"
    if demand.needs > ceiling:
        advice = f"{demand.needs} replicas are needed; raise scaling.maxReplicas from {ceiling}"
        return Verdict(False, "AtMaxReplicas", f"{figures}; {load}: {advice}")
    if demand.needs > ready:
        return Verdict(
            False, "WaitingForReplicas", f"{figures}; {load}: {ready} of {demand.needs} are serving"
        )
    return Verdict(False, "ObjectiveMissed", f"{figures}; {show_times(traffic)}; {load}")


def _share_within(limit: Limit, traffic: Traffic) -> float:
    measured = limit.measured(traffic)
    return measured.count_up_to(limit.seconds) / (measured.count + traffic.shed)


def _figures(limit: Limit, traffic: Traffic, share: float) -> str:
    seconds = limit.measured(traffic).quantile(share)
    return (
        f"p{100 * share:g} {limit.field.replace('_', ' ')} is {show(seconds)} against {show(limit.seconds)}"
    )
