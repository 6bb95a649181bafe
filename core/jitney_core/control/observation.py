"""What all replicas did between two scrapes. This is all that the policy ever knows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

from jitney_core.control.cost import CostModel
from jitney_core.control.page import Page, Profile, Traffic
from jitney_core.spec.tuning import Levers


@dataclass(frozen=True)
class Observation:
    seconds: float
    reporting: int  # replicas whose traffic is counted
    complete: bool  # every ready replica is among them
    traffic: Traffic
    started: float  # requests that left the queue for the model
    queue_depth: float
    levers: Levers  # of the replica that is furthest behind in applying them
    profile: Profile
    forecast: Mapping[float, float] = field(default_factory=dict)  # of latency by delay, if any delay may pay


class Observer:
    """Turns successive scrapes into observations."""

    def __init__(self) -> None:
        self._pages: dict[str, Page] = {}
        self._scraped_at = 0.0

    def observe(self, pages: Mapping[str, Page | None], now: float) -> Observation | None:
        """`pages` has an entry for each ready replica, None where its scrape failed.

        A replica counts only when it answered twice in a row without restarting: unknown is not zero.
        """
        before, seconds = self._pages, now - self._scraped_at
        self._pages = {replica: page for replica, page in pages.items() if page}
        self._scraped_at = now

        counted, traffic, started = [], Traffic(), 0.0
        for replica, page in self._pages.items():
            if replica in before and (change := page.traffic.since(before[replica].traffic)):
                counted.append(page)
                traffic += change
                queued = page.queue_depth - before[replica].queue_depth
                started += max(change.offered - change.shed - queued, 0)
        if not counted or seconds <= 0:
            return None
        return Observation(
            seconds=seconds,
            reporting=len(counted),
            complete=len(counted) == len(pages),
            traffic=traffic,
            started=started,
            queue_depth=sum(page.queue_depth for page in counted),
            levers=min(counted, key=lambda page: page.tuning_version).levers,
            profile=_typical(counted),
            forecast=_pooled([page.forecast for page in counted if page.forecast]),
        )


def _typical(pages: list[Page]) -> Profile:
    """A replica that has served little still holds its warm-up's fit, so it weighs little."""
    weights = [page.traffic.batch_size.count + 1e-9 for page in pages]
    terms = zip(*(vars(page.profile.cost).values() for page in pages), strict=True)
    busiest = max(pages, key=lambda page: page.traffic.batch_size.count)
    return replace(busiest.profile, cost=CostModel(*(fmean(term, weights) for term in terms)))


def _pooled(forecasts: list[Mapping[float, float]]) -> dict[float, float]:
    delays = set(forecasts[0]).intersection(*forecasts) if forecasts else ()
    return {delay: fmean(forecast[delay] for forecast in forecasts) for delay in sorted(delays)}
