"""Runs the tasks of one allocation, and derives its status from theirs."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from scheduler_app.agent.drivers.base import Driver
from scheduler_app.agent.layout import AllocationPaths, write_atomically
from scheduler_app.agent.outbox import Outbox
from scheduler_app.agent.records import JOB_FILE, Record, TaskRecord
from scheduler_app.agent.task_runner import TaskRunner
from scheduler_app.spec.allocation import ClientStatus
from scheduler_app.spec.job import Group, Job
from scheduler_app.spec.node import NodeSpec
from scheduler_app.spec.protocol import Assignment
from scheduler_app.spec.units import Nanos

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """What runners need of their node."""

    node_id: str
    spec: NodeSpec
    data_dir: Path
    drivers: Mapping[str, Driver]  # Also those that are switched off, whose tasks may still be running.
    max_kill_timeout: Nanos
    outbox: Outbox
    may_start: asyncio.Event


class AllocationRunner:
    def __init__(self, host: Host, record: Record, assignment: Assignment, job: Job, group: Group) -> None:
        self.host, self.record, self.assignment, self.job, self.group = host, record, assignment, job, group
        self.id = record.id
        self.paths = AllocationPaths(host.data_dir, record.id)
        self.tasks = {name: TaskRunner(self, name) for name in record.tasks}
        self.saved = True
        self._job_saved = record.admitted
        self._obstacle = ""
        self._decided = asyncio.Event()  # It is admitted, or will never be.
        if record.admitted or record.stopping:
            self._decided.set()

    @classmethod
    def receive(cls, host: Host, assignment: Assignment, job: Job, group: Group) -> "AllocationRunner":
        record = Record(
            id=assignment.id, assignment=assignment, tasks={task.name: TaskRecord() for task in group.tasks}
        )
        runner = cls(host, record, assignment, job, group)
        for task in runner.tasks.values():
            task.note("Received", "Task received by client")
        return runner

    @property
    def waiting(self) -> bool:
        return not self._decided.is_set()

    async def run(self) -> None:
        """Returns once the allocation has ended. Cancelling it leaves the tasks running."""
        await self._decided.wait()
        await asyncio.gather(*(task.run() for task in self.tasks.values()))
        self.publish()

    def hold(self, obstacle: str) -> None:
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            for task in self.tasks.values():
                task.note("Waiting", obstacle)
            self.publish()

    def admit(self) -> None:
        for task in self.tasks.values():
            task.note("Task Setup", "Building Task Directory")
        self.record.admitted = True
        self._decided.set()
        try:
            self._build_directories()
            # Nothing may start that a later agent would not know of.
            self._save()
        except OSError as error:
            for task in self.tasks.values():
                task.note("Setup Failure", f"Cannot set up the allocation: {error}", fails_task=True)
                task.finish(failed=True)

    def update(self, assignment: Assignment, job: Job) -> None:
        """Processes stay. Kill and restart settings apply at once, the rest at a task's next start."""
        if assignment == self.assignment and (job is self.job or job == self.job):
            return
        group = job.group(assignment.group)
        if group is None or {task.name for task in group.tasks} != self.tasks.keys():
            logger.warning("Allocation %r cannot be updated in place to a group with other tasks.", self.id)
            return
        self.assignment = self.record.assignment = assignment
        self.job, self.group, self._job_saved = job, group, False
        for task in self.tasks.values():
            task.refresh()
        self.try_save()

    def stop(self, failed_task: str | None = None) -> None:
        if self.record.stopping:
            return
        self.record.stopping = True
        for task in self.tasks.values():
            if failed_task is not None and not task.dead:
                task.note("Sibling Task Failed", f'Task\'s sibling "{failed_task}" failed')
            task.note_stop()
        # Saved first: a later agent must not take these exits for the node's shutdown, and start the tasks again.
        self.publish()
        self._decided.set()
        for task in self.tasks.values():
            task.refresh()

    def publish(self) -> None:
        if not self.record.status.ended:
            self.record.advance(*self._status())
            self.try_save()
            self.host.outbox.put(self.record.report())

    def try_save(self) -> None:
        try:
            self._save()
        except OSError as error:
            if self.saved:
                logger.warning("Cannot save the state of allocation %r: %s.", self.id, error.strerror)
            self.saved = False

    def _save(self) -> None:
        if not self._job_saved:
            self.paths.state.mkdir(exist_ok=True)
            write_atomically(self.paths.state / JOB_FILE, self.job.model_dump_json())
            self._job_saved = True
        self.record.save(self.paths)
        self.saved = True

    def _build_directories(self) -> None:
        names, disk = list(self.tasks), self.group.ephemeral_disk
        self.paths.build(names, other_users=any(task.user for task in self.group.tasks))
        if self.assignment.previous_id and (disk.sticky or disk.migrate):
            self.paths.inherit(AllocationPaths(self.host.data_dir, self.assignment.previous_id), names)

    def _status(self) -> tuple[ClientStatus, str]:
        """It ends only with its last process, because until then it occupies the node."""
        states = [task.state for task in self.record.tasks.values()]
        if any(state.state == "running" for state in states):
            return ClientStatus.RUNNING, "Tasks are running"
        if any(state.state == "pending" for state in states):
            return ClientStatus.PENDING, self._obstacle if self.waiting else "No tasks are running"
        if any(state.failed for state in states):
            return ClientStatus.FAILED, "Failed tasks"
        return ClientStatus.COMPLETE, "All tasks have completed"
