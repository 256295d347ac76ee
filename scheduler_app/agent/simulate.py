"""Pretend nodes that speak the real protocol and run nothing."""

import asyncio
import hmac
import logging
import time
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence

from scheduler_app.agent import stats
from scheduler_app.agent.admission import waiting_for_victim
from scheduler_app.agent.config import AgentError, SimulationConfig
from scheduler_app.agent.dialer import Dialer, raise_open_file_limit
from scheduler_app.agent.fingerprint import describe_invalid, node_attributes
from scheduler_app.agent.identity import Identity
from scheduler_app.agent.link import Link
from scheduler_app.agent.main import run_until_signalled
from scheduler_app.agent.outbox import Outbox, next_sequence
from scheduler_app.racing import first_of
from scheduler_app.spec import protocol
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus, TaskEvent, TaskState
from scheduler_app.spec.job import Job
from scheduler_app.spec.node import HostNetwork, NodeSpec
from scheduler_app.spec.protocol import AllocationReport, Assignment, StreamMessage, StreamRequest

__all__ = ["SimulationConfig", "run_simulation", "simulate"]

logger = logging.getLogger(__name__)

BATCH_SECONDS = 1.0
_DRIVERS = ("docker", "exec", "java", "podman", "qemu", "raw_exec")
_CORE_MHZ = 2_000
_DISK_MB = 2**20
_CONCURRENT_HANDSHAKES = 32
_SPARE_FILES = 64
_OUTPUT = b"This node is simulated: the task runs no process.\n"


def run_simulation(config: SimulationConfig) -> None:
    """Blocks until SIGINT or SIGTERM."""
    if (limit := raise_open_file_limit()) < config.nodes + _SPARE_FILES:
        raise AgentError(f"{config.nodes} nodes need more than the {limit} open files that `ulimit -Hn` allows.")
    run_until_signalled(simulate(config))


async def simulate(config: SimulationConfig) -> None:
    """Runs the nodes until it is cancelled."""
    if config.nodes < 1 or config.racks < 0:
        raise AgentError("A simulation needs at least one node, and cannot have fewer than 0 racks.")
    dialer, handshakes = Dialer(config.address, config.token, config.ca_file), asyncio.Semaphore(_CONCURRENT_HANDSHAKES)
    links = [Link(dialer, SimulatedNode(config, number), handshakes) for number in range(config.nodes)]
    await first_of(_announce(links, config.address), *(link.run() for link in links))


async def _announce(links: Sequence[Link], address: str) -> None:
    began, announced, known_problem = time.monotonic(), False, ""
    while True:
        await asyncio.sleep(1 if announced else 0.05)
        if not announced and all(link.registered.is_set() for link in links):
            announced = True
            print(f"Registered {len(links)} simulated nodes in {time.monotonic() - began:.1f} s.", flush=True)
        problem = next((link.problem for link in links if link.problem), "")
        if problem and not known_problem:
            logger.warning("No connection to %s (%s); trying again.", address, problem)
        known_problem = problem


class SimulatedNode:
    def __init__(self, config: SimulationConfig, number: int) -> None:
        self.spec, self.outbox = _describe(config, number), Outbox()
        self.identity = _identity(config.token, self.spec.name)
        self.wants_work = not config.passive
        self._reports: dict[str, AllocationReport] = {}
        self._began = time.monotonic()

    def sync(self, assignments: Sequence[Assignment], jobs: Mapping[int, Job]) -> None:
        if not self.wants_work:
            return
        listed = {assignment.id for assignment in assignments}
        wanted = {assignment.id for assignment in assignments if assignment.desired == DesiredStatus.RUN}
        exiting = {allocation_id for allocation_id in self._reports.keys() - wanted if self._running(allocation_id)}
        # Exits take no time here, so whatever waits for one can start right after.
        for allocation_id in exiting:
            self._end(allocation_id, "Killed", "Task successfully killed")
        for allocation_id in self._reports.keys() - listed:
            del self._reports[allocation_id]
        for assignment in assignments:
            if assignment.id not in self._reports:
                self._receive(assignment, jobs.get(assignment.job_key), exiting)

    def end_acknowledged(self, allocation_id: str) -> None:
        """It is forgotten when the server stops listing it."""

    def log_tails(self, allocation_id: str) -> tuple[protocol.LogTail, ...]:
        report = self._reports.get(allocation_id)
        return tuple(
            protocol.LogTail(task=task, stream="stdout", data=_OUTPUT) for task in (report.tasks if report else ())
        )

    async def answer(self, request: StreamRequest) -> AsyncGenerator[StreamMessage, None]:
        report = self._reports.get(request.allocation_id)
        if not isinstance(request, protocol.LogsRequest) and not request.allocation_id:
            idle, memory = [stats.Usage()] * len(self.spec.cores), self.spec.memory_mb * 2**20
            uptime = int(time.monotonic() - self._began)
            yield protocol.Stats(body=stats.host_stats(idle, self.spec.mhz_per_core, memory, memory, uptime))
        elif report is None:
            yield protocol.NotAvailable(reason="the node does not have this allocation")
        elif not isinstance(request, protocol.LogsRequest):
            yield protocol.Stats(body=stats.allocation_stats(dict.fromkeys(report.tasks, stats.Usage()), _CORE_MHZ))
        elif request.task not in report.tasks:
            yield protocol.NotAvailable(reason=f'the allocation has no task "{request.task}"')
        else:
            output = _OUTPUT if request.stream == "stdout" else b""
            skip = request.offset if request.origin == "start" else len(output) - request.offset
            file = f"alloc/logs/{request.task}.{request.stream}.0"
            yield protocol.LogFrame(file=file, offset=len(output), data=output[max(0, skip) :])
            while request.follow and self._running(report.id):
                await asyncio.sleep(0.25)

    def _receive(self, assignment: Assignment, job: Job | None, exited: set[str]) -> None:
        group = job.group(assignment.group) if job else None
        if job is None or group is None or assignment.desired != DesiredStatus.RUN:
            self._publish(assignment.id, ClientStatus.COMPLETE, "Stopped before it started", {})
            return
        now = time.time_ns()
        started = TaskEvent(type="Started", time=now, message="Task started by client")
        victim = next((each for each in assignment.evicted_ids if each in exited), None)
        waited = [TaskEvent(type="Waiting", time=now, message=waiting_for_victim(victim))] if victim else []
        state = TaskState(state="running", started_at=now, events=(*waited, started))
        self._publish(
            assignment.id, ClientStatus.RUNNING, "Tasks are running", {task.name: state for task in group.tasks}
        )
        if job.type.runs_to_completion:
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self._end, assignment.id, "Terminated", "Exit Code: 0")

    def _running(self, allocation_id: str) -> bool:
        return allocation_id in self._reports and not self._reports[allocation_id].status.ended

    def _end(self, allocation_id: str, kind: str, message: str) -> None:
        if self._running(allocation_id):
            event = TaskEvent(type=kind, time=time.time_ns(), message=message, exit_code=0)
            tasks = {
                name: state.model_copy(
                    update={"state": "dead", "finished_at": event.time, "events": (*state.events, event)}
                )
                for name, state in self._reports[allocation_id].tasks.items()
            }
            self._publish(allocation_id, ClientStatus.COMPLETE, "All tasks have completed", tasks)

    def _publish(self, allocation_id: str, status: ClientStatus, description: str, tasks: dict[str, TaskState]) -> None:
        previous = self._reports.get(allocation_id)
        sequence = next_sequence(previous.sequence if previous else 0)
        report = AllocationReport(
            id=allocation_id, sequence=sequence, status=status, description=description, tasks=tasks
        )
        self._reports[allocation_id] = report
        self.outbox.put(report)


def _identity(token: str, name: str) -> Identity:
    """The same on every run, so that a new simulation takes over the nodes of the last."""
    node_id, secret = (hmac.digest(token.encode(), f"{use}:{name}".encode(), "sha256") for use in ("id", "secret"))
    return Identity(id=str(uuid.UUID(bytes=node_id[:16], version=4)), secret=secret.hex())


def _describe(config: SimulationConfig, number: int) -> NodeSpec:
    name = f"{config.prefix}-{number:05d}"
    with describe_invalid():
        node = NodeSpec(
            name=name,
            node_pool=config.node_pool,
            meta={"rack": f"r{number % config.racks}"} if config.racks else {},
            drivers=_DRIVERS,
            cpu=config.cpu,
            cores=tuple(range(min(max(1, config.cpu // _CORE_MHZ), 1_024))),
            memory_mb=config.memory_mb,
            disk_mb=_DISK_MB,
            networks=(HostNetwork(address="127.0.0.1", device="lo"),),
        )
    machine = {"cpu.arch": "amd64", "kernel.name": "linux", "os.name": "simulated", "unique.hostname": name}
    return node.model_copy(update={"attributes": node_attributes(node) | machine | {"corral.simulated": "true"}})
