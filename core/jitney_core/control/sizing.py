"""What the policy has learned of a model and its load, and the demand that follows from it."""

from dataclasses import dataclass, field, replace

from jitney_core.control.bursts import Bursts
from jitney_core.control.capacity import Capacity, Survey, surveyed
from jitney_core.control.demand import Demand, demand_of
from jitney_core.control.objective import Target
from jitney_core.control.observation import Observation
from jitney_core.control.rates import Rates
from jitney_core.control.record import Budget, Calibration
from jitney_core.control.usage import Usage
from jitney_core.control.workload import Workload, workload_of
from jitney_core.spec import Spec

_SHORTEST_HOLD = 60.0
_BURST_MEMORY = 1200.0
_ACQUAINTANCE = 600.0


@dataclass(frozen=True)
class Pace:
    """Seconds."""

    lead: float  # from a rise in load until a new replica serves it
    hold: float  # that load must stay low before a replica goes
    burst_memory: float
    acquaintance: float = 0.0  # with the load, before any replica goes: its bursts may be yet to come

    @classmethod
    def of(cls, lead: float, scale_down_after: float | None) -> "Pace":
        """A replica that is started again idles for its start-up time, so it is kept that long first."""
        if scale_down_after is None:
            return cls(lead, max(lead, _SHORTEST_HOLD), _BURST_MEMORY, _ACQUAINTANCE)
        return cls(lead, scale_down_after, max(min(4 * scale_down_after, _BURST_MEMORY), 1e-3))


@dataclass(frozen=True)
class Sizing:
    usage: Usage = field(default_factory=Usage)
    rates: Rates = field(default_factory=Rates)
    bursts: Bursts = field(default_factory=Bursts)
    budget: Budget = field(default_factory=Budget)
    calibration: Calibration = field(default_factory=Calibration)
    workload: Workload | None = None
    survey: Survey | None = None
    demand: Demand | None = None  # None while there are requests of unknown cost

    def after(
        self, spec: Spec, seen: Observation, target: Target | None, prefill_budget: int, pace: Pace
    ) -> "Sizing":
        usage, rates = self.usage.after(seen), self.rates.after(seen)
        workload = workload_of(usage, seen.profile)
        if not (workload and target):
            is_idle = not (rates.level or seen.traffic.batch_size.count or seen.queue_depth)
            return replace(
                self,
                usage=usage,
                rates=rates,
                workload=None,
                survey=None,
                demand=Demand() if is_idle else None,
            )

        survey = surveyed(self.survey, workload, target, prefill_budget, seen.seconds)
        budget, calibration = self.budget, self.calibration
        if self.survey and self.survey.target != target:
            budget, calibration = Budget(), Calibration()
        # Instances serve side by side until the device is full.
        peak = workload.peak * min(seen.levers.instances, 1 / usage.device_share)
        budget = budget.after(seen, survey, rates.mean)
        calibration = calibration.after(seen, survey, rates.level / seen.reporting, peak)
        capacity = Capacity(survey, peak / calibration.stretch)
        bursts = self.bursts.after(
            rates, rates.expected(pace.lead), capacity, pace.lead, pace.hold, pace.burst_memory
        )
        demand = demand_of(
            seen,
            rates,
            bursts,
            capacity,
            budget.aim(rates.mean * survey.allowance),
            pace.lead,
            spec.batching.max_queue_size,
        )
        return Sizing(usage, rates, bursts, budget, calibration, workload, survey, demand)
