"""What a decision comes to."""

from dataclasses import dataclass, field

from scheduler_app.scheduling.state import AllocationInfo, Tenant
from scheduler_app.spec.allocation import Grant, RescheduleEvent
from scheduler_app.spec.shortfall import Shortfall
from scheduler_app.spec.units import Nanos
from scheduler_app.spec.wire import Json


@dataclass(frozen=True, slots=True)
class Stop:
    """The allocation is no longer wanted. It may have ended already, as a failed one that is replaced has."""

    allocation: AllocationInfo
    reason: str  # Nomad's `DesiredDescription`.
    lost: bool = False  # Its node is down, so no exit will be reported.


@dataclass(frozen=True, slots=True)
class Eviction:
    tenant: Tenant
    short: tuple[str, ...]  # What would be lacking if it stayed, such as "memory" or "port 8080".


@dataclass(frozen=True, slots=True)
class Placement:
    id: str
    group: str
    index: int
    node_id: str
    grant: Grant
    metrics: Json  # Nomad's `AllocMetric`, without its empty fields.
    previous_id: str = ""
    stops: Stop | None = None  # Happens only if this placement does.
    reschedule_events: tuple[RescheduleEvent, ...] = ()
    evicts: tuple[Eviction, ...] = ()  # On its own node. No other placement of the plan names the same.


@dataclass(frozen=True, slots=True)
class Followup:
    """Failed allocations whose replacement is due later, and that no evaluation is waiting for yet."""

    at: Nanos
    allocation_ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class GroupChanges:
    """What the job needs, placeable or not: Nomad's `DesiredTGUpdates`."""

    place: int = 0
    stop: int = 0
    in_place_update: int = 0
    destructive_update: int = 0
    ignore: int = 0
    preemptions: int = 0


@dataclass(frozen=True, slots=True)
class Plan:
    placements: tuple[Placement, ...] = ()
    stops: tuple[Stop, ...] = ()
    updates: tuple[AllocationInfo, ...] = ()  # These move to the latest version in place.
    followups: tuple[Followup, ...] = ()
    unplaced: dict[str, Shortfall] = field(default_factory=dict)  # By group.
    changes: dict[str, GroupChanges] = field(default_factory=dict)  # By group.
    all_at_once: bool = False

    @property
    def all_stops(self) -> tuple[Stop, ...]:
        """Those that hang on a placement included."""
        return (*self.stops, *(placement.stops for placement in self.placements if placement.stops))

    @property
    def evictions(self) -> tuple[Eviction, ...]:
        return tuple(eviction for placement in self.placements for eviction in placement.evicts)
