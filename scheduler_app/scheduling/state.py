"""What a decision is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from scheduler_app.spec.allocation import ClientStatus, DesiredStatus, Grant, RescheduleEvent
from scheduler_app.spec.job import Job
from scheduler_app.spec.node import NodeSpec, NodeStatus
from scheduler_app.spec.units import Nanos


@dataclass(frozen=True, slots=True)
class NodeInfo:
    id: str
    spec: NodeSpec
    status: NodeStatus = NodeStatus.READY
    eligible: bool = True

    @property
    def open(self) -> bool:
        """It takes new allocations."""
        return self.status == NodeStatus.READY and self.eligible


@dataclass(frozen=True, slots=True)
class Usage:
    """What is booked on a node: the grants of its allocations that are wanted and have not ended."""

    cpu: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    ports: frozenset[tuple[str, int]] = frozenset()  # Address and number.
    cores: frozenset[int] = frozenset()
    bandwidth: dict[str, int] = field(default_factory=dict)  # Mbit/s by network device, without zeros.


@dataclass(frozen=True, slots=True)
class Tenant:
    """A booked allocation of another job, as far as evicting it goes."""

    id: str
    node_id: str
    job_key: int  # The same for all allocations of one job.
    group: str
    priority: int
    max_parallel: int  # See `Job.max_parallel`.
    grant: Grant


@dataclass(frozen=True, slots=True)
class AllocationInfo:
    id: str
    group: str
    index: int
    node_id: str
    job: Job  # The version that it runs.
    version: int
    grant: Grant
    desired: DesiredStatus = DesiredStatus.RUN
    status: ClientStatus = ClientStatus.PENDING
    started_at: Nanos = 0  # When it was placed.
    finished_at: Nanos | None = None
    followup_eval_id: str = ""
    reschedule_events: tuple[RescheduleEvent, ...] = ()

    @property
    def booked(self) -> bool:
        return self.desired is DesiredStatus.RUN and not self.status.ended


@dataclass(frozen=True, slots=True)
class JobSubject:
    """A job's latest version, and those of its allocations that still matter.

    These are the ones that have not ended, and the ended ones that are still wanted (a replaced allocation is not).
    Work that runs to completion starts afresh with each version, so there the ended ones are of the latest only.
    """

    job: Job
    version: int
    allocations: Sequence[AllocationInfo] = ()
    force_reschedule: bool = False  # Replace failed allocations now, whatever their policy says.
