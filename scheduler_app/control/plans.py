"""Committing a plan, which was made on a snapshot and so is checked again under the write lock."""

from collections.abc import Sequence

import orjson

from scheduler_app.bus import Table
from scheduler_app.control import database, evaluations
from scheduler_app.control.database import chunks
from scheduler_app.control.snapshots import usage_of
from scheduler_app.control.writing import Change
from scheduler_app.models import Allocation, Evaluation, Node
from scheduler_app.models.allocation import BOOKED, LIVE
from scheduler_app.models.evaluation import Trigger
from scheduler_app.scheduling.admission import NodeRoom, admit
from scheduler_app.scheduling.plan import Followup, Placement, Plan, Stop
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus
from scheduler_app.spec.node import NodeStatus


def commit(change: Change, evaluation: Evaluation, plan: Plan) -> Plan:
    """Store as much of the plan as still fits, at the job version that it was made for, and return that part."""
    admitted = _admitted(plan)
    stops = _stops(admitted)
    _place(change, evaluation, admitted.placements)
    _stop(change, stops)
    moved = ((allocation.id,) for allocation in admitted.updates)
    database.update(Allocation, {"version_id": evaluation.job.latest.pk, **change.modified}, (), moved)
    for followup in admitted.followups:
        _follow_up(change, evaluation, followup)

    nodes = {each.node_id for each in admitted.placements}
    nodes.update(allocation.node_id for allocation in (*admitted.updates, *(stop.allocation for stop in stops)))
    if nodes or admitted.followups:
        change.touch_job(evaluation.job, Table.ALLOCATIONS)
        change.touch_nodes(nodes, new_work=True)
    return admitted


def _admitted(plan: Plan) -> Plan:
    if not plan.placements:
        return plan
    gaining = {placement.node_id for placement in plan.placements}
    columns = Node.objects.values_list("id", "status", "cpu", "memory_mb", "disk_mb")
    rooms = {
        node_id: NodeRoom(status == NodeStatus.READY, cpu, memory_mb, disk_mb)
        for ids in chunks(gaining)
        for node_id, status, cpu, memory_mb, disk_mb in columns.filter(id__in=ids)
    }
    booked = {
        allocation_id
        for ids in chunks(stop.allocation.id for stop in _stops(plan))
        for allocation_id in Allocation.objects.filter(BOOKED, id__in=ids).values_list("id", flat=True)
    }
    return admit(plan, rooms, usage_of(gaining), booked)


def _stops(plan: Plan) -> list[Stop]:
    return [*plan.stops, *(placement.stops for placement in plan.placements if placement.stops)]


def _place(change: Change, evaluation: Evaluation, placements: Sequence[Placement]) -> None:
    if not placements:
        return
    shared = {
        "job_id": evaluation.job.pk,
        "version_id": evaluation.job.latest.pk,
        "evaluation_id": evaluation.id,
        "desired_status": DesiredStatus.RUN.value,
        "client_status": ClientStatus.PENDING.value,
        "report_sequence": 0,
        **dict.fromkeys(("desired_description", "client_description", "next_id", "followup_eval_id"), ""),
        **change.created,
    }
    rows = [_row(placement) for placement in placements]
    database.insert(Allocation, shared, list(rows[0]), (tuple(row.values()) for row in rows))
    links = ((placement.id, placement.previous_id) for placement in placements if placement.previous_id)
    database.update(Allocation, change.modified, ["next_id"], links)


def _row(placement: Placement) -> dict[str, object]:
    grant = placement.grant
    return {
        "id": placement.id,
        "node_id": placement.node_id,
        "group": placement.group,
        "index": placement.index,
        "cpu": grant.cpu,
        "memory_mb": grant.memory_mb,
        "disk_mb": grant.disk_mb,
        "pinned": _json({"ports": grant.ports, "cores": grant.cores}) if grant.ports or grant.cores else None,
        "metrics": _json(placement.metrics),
        "previous_id": placement.previous_id,
        "reschedules": _json(placement.reschedule_events) if placement.reschedule_events else None,
    }


def _json(value: object) -> str:
    return orjson.dumps(value).decode()


def _stop(change: Change, stops: Sequence[Stop]) -> None:
    shared = {"desired_status": DesiredStatus.STOP.value, **change.modified}
    database.update(Allocation, shared, ["desired_description"], ((stop.reason, stop.allocation.id) for stop in stops))
    for ids in chunks(stop.allocation.id for stop in stops if stop.lost):
        Allocation.objects.filter(LIVE, id__in=ids).update(
            client_status=ClientStatus.LOST,
            client_description="alloc is lost since its node is down",
            ended_at=change.now,
        )


def _follow_up(change: Change, cause: Evaluation, followup: Followup) -> None:
    retry = evaluations.enqueue(
        change,
        cause.job,
        Trigger.ALLOC_RESCHEDULE,
        wait_until=followup.at,
        previous_id=cause.id,
        description="created for delayed rescheduling",
    )
    waiting = ((allocation_id,) for allocation_id in followup.allocation_ids)
    database.update(Allocation, {"followup_eval_id": retry.id, **change.modified}, (), waiting)
