"""Restarting and signalling an allocation's tasks. Neither is stored: `live.streams` takes them to the agent."""

import signal

from scheduler_app.control import allocations
from scheduler_app.control.errors import ConflictError, RefusedError
from scheduler_app.control.rights import Actor, Right
from scheduler_app.control.writing import write
from scheduler_app.models import Allocation
from scheduler_app.spec.errors import quoted
from scheduler_app.spec.node import NodeStatus
from scheduler_app.spec.protocol import RestartRequest, SignalRequest


def authorize(actor: Actor, request: RestartRequest | SignalRequest) -> Allocation:
    """The allocation, if the request may be sent to its node. The audit log then has it, whatever the node answers."""
    allocation = allocations.get(actor, request.allocation_id, Right.CONTROL_ALLOCATION)
    if request.task and request.task not in (task.name for task in allocations.group_of(allocation).tasks):
        raise RefusedError(f"unknown task name {quoted(request.task)}")
    whom = f"task {request.task}" if request.task else "running tasks"
    if isinstance(request, SignalRequest):
        if request.signal not in signal.Signals.__members__:
            raise RefusedError(f'Signal: {quoted(request.signal)} is not a signal, such as "SIGHUP"')
        whom = f"{request.signal} to {whom}"
    elif request.all_tasks:
        if request.task:
            raise RefusedError("AllTasks: cannot be set together with TaskName")
        whom = "all tasks"
    if allocation.ended_at is not None:
        raise ConflictError("the allocation has ended")
    if allocation.node.status != NodeStatus.READY:
        raise ConflictError(f"node {allocation.node.name} is {allocation.node.status}")
    with write() as change:
        change.touch_job(allocation.job)
        change.audit(actor, f"{request.kind} allocation", allocation.id, whom)
    return allocation
