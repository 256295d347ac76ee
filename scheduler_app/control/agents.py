"""What agents are told to run, and what they report."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from scheduler_app.bus import Table
from scheduler_app.control import database, evaluations
from scheduler_app.control.database import chunks, snapshot
from scheduler_app.control.writing import Change, write
from scheduler_app.models import Allocation, JobVersion, LogTail, TaskRecord
from scheduler_app.models.allocation import LIVE
from scheduler_app.models.evaluation import Trigger
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus
from scheduler_app.spec.job import Job, JobType
from scheduler_app.spec.protocol import AllocationReport, Assignment

_Reported = list[tuple[Allocation, AllocationReport]]


@dataclass(frozen=True)
class Work:
    by_node: Mapping[str, list[Assignment]]
    jobs: Mapping[int, Job]  # By the assignments' `job_key`.


def work_for(node_ids: Collection[str]) -> Work:
    by_node: defaultdict[str, list[Assignment]] = defaultdict(list)
    with snapshot():
        for ids in chunks(node_ids):
            for row in Allocation.objects.filter(LIVE, node__in=ids).defer("metrics", "reschedules"):
                by_node[row.node_id].append(_assignment(row))
        keys = {assignment.job_key for assignments in by_node.values() for assignment in assignments}
        versions = JobVersion.objects.only("document").in_bulk(keys)
    return Work(by_node, {key: version.spec for key, version in versions.items()})


def record_reports(reports: Iterable[tuple[str, AllocationReport]]) -> None:
    """Store what nodes, given by ID, say of their own allocations. Anything stale, repeated or foreign is dropped."""
    newest = {(node_id, report.id): report for node_id, report in sorted(reports, key=lambda each: each[1].sequence)}
    with write() as change:
        rows = Allocation.objects.select_related("job").defer("metrics").in_bulk({key for _, key in newest})
        news = [
            (row, report)
            for row in rows.values()
            if (report := newest.get((row.node_id, row.id))) and report.sequence > row.report_sequence
        ]
        ended = [row for row, report in news if _advance(change, row, report)]
        columns = ("client_status", "client_description", "report_sequence", "ended_at")
        values = ((*(getattr(row, column) for column in columns), row.id) for row, _ in news)
        database.update(Allocation, change.modified, columns, values)
        _store_tasks(news)
        for row, _ in news:
            change.touch_job(row.job, Table.ALLOCATIONS)
            change.touch_nodes([row.node_id])
        if ended:
            _react_to_exits(change, ended)


def _assignment(row: Allocation) -> Assignment:
    return Assignment(
        id=row.id,
        job_key=row.version_id,
        group=row.group,
        index=row.index,
        desired=DesiredStatus(row.desired_status),
        grant=row.grant,
        previous_id=row.previous_id,
        evicted_ids=tuple(row.evicted_ids or ()),
    )


def _advance(change: Change, row: Allocation, report: AllocationReport) -> bool:
    """True if this report ends the allocation. One that has ended, as a lost one has, keeps its status."""
    row.report_sequence = report.sequence
    if row.ended_at is not None:
        return False
    row.client_status, row.client_description = report.status.value, report.description
    if report.status.ended:
        # Reschedule delays run from the last exit, but the agent's clock is trusted only within our own bounds.
        exits = [task.finished_at for task in report.tasks.values() if task.finished_at]
        row.ended_at = min(change.now, max(row.create_time, max(exits, default=change.now)))
    return report.status.ended


def _store_tasks(news: _Reported) -> None:
    """Only the tasks that the job has, which bounds what an agent can make us keep."""
    versions = JobVersion.objects.only("document").in_bulk({row.version_id for row, _ in news})

    def has(row: Allocation, task: str) -> bool:
        group = versions[row.version_id].spec.group(row.group)
        return group is not None and any(each.name == task for each in group.tasks)

    records = [
        TaskRecord(allocation=row, task=task, document=state.model_dump_json())
        for row, report in news
        for task, state in report.tasks.items()
        if has(row, task)
    ]
    TaskRecord.objects.bulk_create(
        records, update_conflicts=True, unique_fields=["allocation", "task"], update_fields=["document"]
    )
    tails = [
        LogTail(allocation=row, task=tail.task, stream=tail.stream, size=len(tail.data), data=tail.data)
        for row, report in news
        for tail in report.log_tails
        if has(row, tail.task)
    ]
    LogTail.objects.bulk_create(tails, ignore_conflicts=True)


def _react_to_exits(change: Change, ended: list[Allocation]) -> None:
    unexpected = {
        row.job
        for row in ended
        if row.desired_status == DesiredStatus.RUN
        and not (row.client_status == ClientStatus.COMPLETE and JobType(row.job.type).runs_to_completion)
    }
    for job in unexpected:
        evaluations.enqueue(change, job, Trigger.ALLOC_FAILURE)
    evaluations.wake(change, {row.node_id for row in ended})
