"""Finding allocations and their stored output."""

from django.db.models import QuerySet

from scheduler_app.control.errors import NotFoundError, RefusedError
from scheduler_app.control.rights import Actor, Right
from scheduler_app.models import Allocation, LogTail
from scheduler_app.spec.job import Group
from scheduler_app.spec.protocol import LogsRequest


def visible(actor: Actor, namespace: str) -> QuerySet[Allocation]:
    return _allocations().filter(actor.within(Right.READ_JOB, namespace, field="job__namespace"))


def get(actor: Actor, allocation_id: str, right: Right = Right.READ_JOB) -> Allocation:
    allocation = _allocations().filter(id=allocation_id).first()
    if allocation is None:
        raise NotFoundError("alloc")
    actor.require(right, allocation.job.namespace)
    return allocation


def group_of(allocation: Allocation) -> Group:
    group = allocation.version.spec.group(allocation.group)
    assert group is not None, "an allocation only ever points to a version that has its group"
    return group


def for_logs(actor: Actor, request: LogsRequest) -> Allocation:
    """The allocation, if it has that task and the actor may read its output."""
    allocation = get(actor, request.allocation_id, Right.READ_LOGS)
    if request.task not in (task.name for task in group_of(allocation).tasks):
        raise RefusedError(f'unknown task name "{request.task}"')
    return allocation


def stored_tail(request: LogsRequest) -> bytes | None:
    tails = LogTail.objects.filter(allocation=request.allocation_id, task=request.task, stream=request.stream)
    tail = tails.first()
    return None if tail is None else bytes(tail.data)


def _allocations() -> QuerySet[Allocation]:
    # Fetched beside the rows rather than joined, so that a thousand allocations share one copy of their job.
    return Allocation.objects.prefetch_related("job", "version", "node", "tasks")
