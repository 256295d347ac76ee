"""A job in its canonical form: every default filled in, in the shape that `GET /v1/job/:id` returns.

Fields typed `Json` (but for a task's config) hold blocks that are kept as written and not acted on: see `unsupported`.
"""

from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from scheduler_app.spec.units import HOUR, MINUTE, SECOND, Nanos
from scheduler_app.spec.wire import Json, Wire

# Stored beside each job. Raise it, with a migration, when an old document would no longer read the same.
FORMAT_VERSION = 1


class JobType(StrEnum):
    SERVICE = "service"
    BATCH = "batch"
    SYSTEM = "system"
    SYSBATCH = "sysbatch"

    @property
    def runs_to_completion(self) -> bool:
        return self in (JobType.BATCH, JobType.SYSBATCH)

    @property
    def runs_on_every_node(self) -> bool:
        return self in (JobType.SYSTEM, JobType.SYSBATCH)


class Constraint(Wire):
    l_target: str = ""
    r_target: str = ""
    operand: str = "="


class Affinity(Constraint):
    weight: int = 50


class SpreadTarget(Wire):
    value: str = ""
    percent: int = 0


class Spread(Wire):
    attribute: str = ""
    weight: int = 50
    spread_target: tuple[SpreadTarget, ...] = ()


class Port(Wire):
    label: str = ""
    value: int = 0  # 0 asks for a dynamic port.
    to: int = 0
    host_network: str = "default"
    ignore_collision: bool = False


class Network(Wire):
    mode: str = ""
    m_bits: int = 0
    reserved_ports: tuple[Port, ...] = ()
    dynamic_ports: tuple[Port, ...] = ()
    hostname: str = ""
    dns: Json | None = None


class Resources(Wire):
    cpu: int = 100  # MHz; 0 when whole cores are asked for.
    cores: int = 0
    memory_mb: int = 300
    memory_max_mb: int = 0  # -1 means no limit.
    networks: tuple[Network, ...] = ()
    devices: tuple[Json, ...] = ()


class RestartPolicy(Wire):
    attempts: int = 2
    interval: Nanos = 30 * MINUTE
    delay: Nanos = 15 * SECOND
    mode: Literal["fail", "delay"] = "fail"
    render_templates: bool = False


class ReschedulePolicy(Wire):
    attempts: int = 0
    interval: Nanos = 0
    delay: Nanos = 30 * SECOND
    delay_function: Literal["constant", "exponential", "fibonacci"] = "exponential"
    max_delay: Nanos = HOUR
    unlimited: bool = True


class LogConfig(Wire):
    max_files: int = 10
    max_file_size_mb: int = 10
    disabled: bool = False


class EphemeralDisk(Wire):
    size_mb: int = 300
    sticky: bool = False
    migrate: bool = False


class Task(Wire):
    name: str = ""
    driver: str = ""
    user: str = ""
    config: Json = Field(default_factory=dict)
    env: dict[str, str] = Field(default_factory=dict)
    meta: dict[str, str] = Field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    resources: Resources = Resources()
    restart_policy: RestartPolicy = RestartPolicy()
    log_config: LogConfig = LogConfig()
    kill_signal: str = ""  # Empty means SIGINT.
    kill_timeout: Nanos = 5 * SECOND
    leader: bool = False
    shutdown_delay: Nanos = 0
    lifecycle: Json | None = None
    services: tuple[Json, ...] = ()
    templates: tuple[Json, ...] = ()
    artifacts: tuple[Json, ...] = ()
    volume_mounts: tuple[Json, ...] = ()
    dispatch_payload: Json | None = None
    identity: Json | None = None
    identities: tuple[Json, ...] = ()
    actions: tuple[Json, ...] = ()


class Group(Wire):
    name: str = ""
    count: int = 1
    tasks: tuple[Task, ...] = ()
    meta: dict[str, str] = Field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    networks: tuple[Network, ...] = ()
    ephemeral_disk: EphemeralDisk = EphemeralDisk()
    restart_policy: RestartPolicy = RestartPolicy()
    reschedule_policy: ReschedulePolicy | None = None  # System and sysbatch jobs have none.
    shutdown_delay: Nanos | None = None
    update: Json | None = None
    migrate: Json | None = None
    disconnect: Json | None = None
    scaling: Json | None = None
    services: tuple[Json, ...] = ()
    volumes: dict[str, Json] = Field(default_factory=dict)

    @property
    def ports(self) -> tuple[Port, ...]:
        """Every port that the group asks for, those of its tasks' own network blocks included."""
        networks = (*self.networks, *(network for task in self.tasks for network in task.resources.networks))
        return tuple(port for network in networks for port in (*network.reserved_ports, *network.dynamic_ports))


class Job(Wire):
    id: str = ""
    name: str = ""
    namespace: str = "default"
    region: str = "global"
    type: JobType = JobType.SERVICE
    priority: int = 50
    stop: bool = False
    all_at_once: bool = False
    datacenters: tuple[str, ...] = ("*",)
    node_pool: str = "default"
    meta: dict[str, str] = Field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    task_groups: tuple[Group, ...] = ()
    periodic: Json | None = None
    parameterized_job: Json | None = None
    update: Json | None = None
    migrate: Json | None = None
    ui: Json | None = Field(default=None, alias="UI")

    def max_parallel(self, group: str) -> int:
        """The group's `migrate.max_parallel`: how many of its allocations should be moved at once. 0 is no limit."""
        found = self.group(group)
        for block in (found.migrate if found else None, self.migrate):
            if type(limit := member(block or {}, "MaxParallel")) is int:
                return max(0, limit)
        return 1 if self.type is JobType.SERVICE else 0

    @property
    def is_template(self) -> bool:
        """A periodic or parameterized job describes its children and never runs itself."""
        return self.periodic is not None or self.parameterized_job is not None

    def group(self, name: str) -> Group | None:
        return next((group for group in self.task_groups if group.name == name), None)


def member(block: Json, key: str) -> Any:
    """A field of a block that was stored as written, and so in any case."""
    return next((value for written, value in block.items() if written.lower() == key.lower()), None)
