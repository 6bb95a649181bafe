"""How long a new replica takes to serve, and the waits that follow from that."""

from dataclasses import dataclass

from jitney_core.control.observation import Observation

# Longer than this, the pod was waiting for a GPU, which says nothing of the next one.
_LONGEST = 900.0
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
    def of(cls, lead: float, scale_down_after: float | None, is_falling: bool) -> "Pace":
        if scale_down_after is None:
            # Starting a replica again costs its start-up time, so it is kept that long if it may be missed.
            hold = _SHORTEST_HOLD if is_falling else max(lead, _SHORTEST_HOLD)
            return cls(lead, hold, _BURST_MEMORY, _ACQUAINTANCE)
        return cls(lead, scale_down_after, max(min(4 * scale_down_after, _BURST_MEMORY), 1e-3))


@dataclass(frozen=True)
class Startup:
    measured: float = 0.0
    awaited: int = 0  # the count that is being timed
    waited: float = 0.0

    def lead(self, seen: Observation) -> float:
        """From a rise in load until a replica serves it. Its own page leaves out the image's pull."""
        return min(max(self.measured, seen.profile.startup), _LONGEST) + 2 * seen.seconds

    def after(self, seen: Observation, before: int, count: int) -> "Startup":
        """`before` and `count` are the replicas wanted before and after this observation."""
        waited = self.waited + seen.seconds
        if not self.awaited:
            return Startup(self.measured, count if count > max(before, seen.reporting) else 0)
        if count < self.awaited or waited > _LONGEST:
            return Startup(self.measured)
        if seen.reporting < self.awaited:
            return Startup(self.measured, self.awaited, waited)
        # A replica counts from its second scrape.
        took = max(waited - 1.5 * seen.seconds, 0.0)
        return Startup((self.measured + took) / 2 if self.measured else took)
