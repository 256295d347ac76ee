"""A plain answer to "why is my job waiting?"."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from scheduler_app.bus import Table
from scheduler_app.control import snapshots
from scheduler_app.control.database import snapshot
from scheduler_app.control.planning import Planner
from scheduler_app.control.status import summary_of
from scheduler_app.control.writing import table_index
from scheduler_app.models import Allocation, Evaluation, Job, Worker, WorkerPool
from scheduler_app.models.allocation import BOOKED, UNREPLACED_VICTIM
from scheduler_app.models.evaluation import EvalStatus
from scheduler_app.models.job import JobStatus
from scheduler_app.models.worker import Wanted
from scheduler_app.scheduling.reschedule import next_attempt
from scheduler_app.scheduling.state import AllocationInfo
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus
from scheduler_app.spec.job import JobType
from scheduler_app.spec.units import SECOND, Nanos, format_duration

_EXAMPLES = 3
_NO_RETRY: dict[str, str] = {
    JobType.SYSTEM: "a system job tries again only when it is next evaluated",
    JobType.SYSBATCH: "a sysbatch job runs again only for a new version",
}


@dataclass(frozen=True)
class Reason:
    summary: str
    group: str = ""
    details: tuple[str, ...] = ()
    waiting: bool = True  # Something is still to come.


@dataclass(frozen=True)
class Answer:
    status: JobStatus
    reasons: tuple[Reason, ...]  # Never empty.

    @property
    def waiting(self) -> bool:
        return any(reason.waiting for reason in self.reasons)


def why(job: Job) -> Answer:
    now = time.time_ns()
    with snapshot():
        summary = summary_of(job)
        reasons = (*_unevaluated(job, now), *_unplaced(job, now), *_failed(job, now), *_not_started(job))
    running, complete = summary.total[ClientStatus.RUNNING], summary.total[ClientStatus.COMPLETE]
    if job.stopped:
        idle = "The job is stopped."
    elif job.is_template:
        idle = "Periodic and parameterized jobs are stored, but launch nothing yet."
    elif running or complete:
        idle = f"Nothing is waiting: {running:,} running, {complete:,} complete."
    else:
        idle = "Nothing is waiting: the job asks for no allocations on any node that is ready."
    return Answer(summary.status, reasons or (Reason(idle, waiting=False),))


def _unevaluated(job: Job, now: Nanos) -> Iterator[Reason]:
    pending = job.evaluations.filter(status=EvalStatus.PENDING, wait_until__isnull=True).order_by("create_index")
    if first := pending.first():
        ahead = Evaluation.objects.filter(ready_at__lte=now, priority__gte=first.priority).exclude(
            priority=first.priority, modify_index__gte=first.modify_index
        )
        waited = (
            f"Evaluation {first} has waited {_roughly(now - first.create_time)}, with {ahead.count():,} ahead of it."
        )
        yield Reason("The scheduler has not looked at the latest change yet.", details=(waited, *_held_up(job)))
    last = job.evaluations.filter(status__in=[EvalStatus.COMPLETE, EvalStatus.FAILED]).order_by("modify_index").last()
    if last and last.status == EvalStatus.FAILED:
        yield Reason("The last evaluation failed, and will be tried again.", details=(f"{last}: {last.description}",))


def _held_up(job: Job) -> Iterator[str]:
    pool = WorkerPool.objects.get()
    if snapshots.scheduler_config().pause_eval_broker:
        yield "All scheduling is paused."
    if not pool.size:
        yield "The worker pool is empty."
    elif job.type not in pool.types:
        yield f"The workers are not set to schedule {job.type} jobs."
    elif not Worker.objects.filter(wanted=Wanted.RUN).exists():
        yield "Every worker is paused."


def _unplaced(job: Job, now: Nanos) -> Iterator[Reason]:
    for blocked in job.evaluations.filter(status=EvalStatus.BLOCKED):
        woken = tuple(_held_up(job)) if blocked.ready_at is not None else ()
        shortfalls = blocked.shortfalls
        # A node that the job cannot use does not wake it, but does date what was stored.
        if blocked.ready_at is None and table_index(Table.NODES) > blocked.modify_index:
            shortfalls = Planner().plan(snapshots.subject(job, now), now).unplaced or shortfalls
        for group, shortfall in shortfalls.items():
            summary = f"{_allocations(shortfall.missing)} of {group} could not be placed."
            yield Reason(summary, group, (*_evicted(job, group), *shortfall.explain(), *woken))


def _evicted(job: Job, group: str) -> Iterator[str]:
    unreplaced = job.allocations.filter(UNREPLACED_VICTIM, group=group)
    for allocation in unreplaced.order_by("-modify_index")[:_EXAMPLES]:
        winner = f"allocation {allocation.evicted_by_id[:8]}, of a higher priority"
        yield f"{allocation} was evicted from {allocation.node.name} by {winner}, for lack of {allocation.evicted_for}."


def _failed(job: Job, now: Nanos) -> Iterator[Reason]:
    if job.stopped:
        return
    failed: defaultdict[tuple[str, bool], list[tuple[AllocationInfo, Nanos]]] = defaultdict(list)
    for allocation in snapshots.subject(job, now).allocations:
        group = job.latest.spec.group(allocation.group)
        if group and allocation.status is ClientStatus.FAILED and allocation.desired is DesiredStatus.RUN:
            due = next_attempt(allocation, group.reschedule_policy) if group.reschedule_policy else None
            failed[group.name, due is not None].append((allocation, due or 0))
    for (name, retried), members in failed.items():
        soonest = min(due for _, due in members)
        if not retried:
            outlook = f"will not be replaced: {_NO_RETRY.get(job.type, 'no reschedule attempt is left')}"
        else:
            outlook = f"will be replaced in {_roughly(soonest - now)}" if soonest > now else "is due to be replaced"
        examples = Allocation.objects.filter(id__in=[allocation.id for allocation, _ in members[:_EXAMPLES]])
        details = tuple(_last_words(example, failure=True) for example in examples)
        yield Reason(f"{_allocations(len(members))} of {name} failed, and {outlook}.", name, details, retried)


def _not_started(job: Job) -> Iterator[Reason]:
    for group in job.latest.spec.task_groups:
        pending = job.allocations.filter(BOOKED, group=group.name, client_status=ClientStatus.PENDING)
        if count := pending.count():
            details = tuple(_last_words(example) for example in pending.order_by("index")[:_EXAMPLES])
            yield Reason(f"{_allocations(count)} of {group.name} placed, but not running yet.", group.name, details)


def _last_words(allocation: Allocation, *, failure: bool = False) -> str:
    where = f"{allocation} on {allocation.node.name}"
    tasks = {
        name: task for name, task in allocation.task_states.items() if task.events and (task.failed or not failure)
    }
    if not tasks:
        return f"{where}: {allocation.client_description or 'its agent has not reported yet'}."
    name, task = max(tasks.items(), key=lambda item: item[1].events[-1].time)
    story = "; ".join(f"{event.type}: {event.message}" if event.message else event.type for event in task.events[-2:])
    return f"{where}, task {name}: {story}"


def _allocations(count: int) -> str:
    return "1 allocation" if count == 1 else f"{count:,} allocations"


def _roughly(duration: Nanos) -> str:
    return format_duration(max(1, round(duration / SECOND)) * SECOND)
