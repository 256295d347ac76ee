"""What a group lacks and what it must lose, before any node is chosen."""

from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler_app.scheduling.plan import GroupChanges, Stop
from scheduler_app.scheduling.state import AllocationInfo
from scheduler_app.spec.allocation import RescheduleEvent
from scheduler_app.spec.units import Nanos


class Demand(NamedTuple):
    """One allocation to place."""

    slot: int  # The index in its name.
    node_id: str = ""  # Set for a job that runs on every node.
    previous: AllocationInfo | None = None
    stop: Stop | None = None  # Happens only if it is placed.
    events: tuple[RescheduleEvent, ...] = ()
    shunned: frozenset[str] = frozenset()  # Nodes on which its predecessors failed.

    @property
    def displaced(self) -> AllocationInfo | None:
        """The allocation whose grant counts as free for this one."""
        return self.stop.allocation if self.stop and self.stop.allocation.booked else None


@dataclass(slots=True)
class Vacancies:
    """Slots that nothing holds. They are counted, not listed, since most of a huge count may never fit."""

    count: int
    held: set[int]  # Indexes.
    node_id: str = ""
    _index: int = 0

    def next_demand(self) -> Demand:
        while self._index in self.held:
            self._index += 1
        return Demand(self._index, self.node_id)

    def fill(self) -> None:
        self.count -= 1
        self._index += 1


@dataclass(slots=True)
class Needs:
    stops: list[Stop] = field(default_factory=list)
    updates: list[AllocationInfo] = field(default_factory=list)
    replacements: list[Demand] = field(default_factory=list)
    vacancies: list[Vacancies] = field(default_factory=list)
    retries: list[tuple[Nanos, str]] = field(default_factory=list)  # When which failed allocation is due.
    ignored: int = 0

    @property
    def missing(self) -> int:
        return len(self.replacements) + sum(vacancies.count for vacancies in self.vacancies)

    def changes(self, placed: int, displaced: int, evicted: int) -> GroupChanges:
        """`placed` demands have been met already, `displaced` of them by a destructive update."""
        destructive = displaced + sum(demand.displaced is not None for demand in self.replacements)
        return GroupChanges(
            place=placed + self.missing - destructive,
            stop=len(self.stops),
            in_place_update=len(self.updates),
            destructive_update=destructive,
            ignore=self.ignored,
            preemptions=evicted,
        )
