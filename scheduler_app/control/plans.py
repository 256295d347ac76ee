"""Committing a plan, which was made on a snapshot and so is checked again under the write lock."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import orjson
from django.db.models import Q

from scheduler_app.bus import Table
from scheduler_app.control import database, evaluations
from scheduler_app.control.database import chunks
from scheduler_app.control.snapshots import usage_of
from scheduler_app.control.writing import Change
from scheduler_app.models import Allocation, Evaluation, Job, Node
from scheduler_app.models.allocation import BOOKED, LIVE, UNREPLACED_VICTIM, pinned_part
from scheduler_app.models.evaluation import Trigger
from scheduler_app.scheduling.admission import NodeRoom, admit, bandwidth_of
from scheduler_app.scheduling.plan import Followup, Placement, Plan, Stop
from scheduler_app.scheduling.preemption import PRIORITY_GAP
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus
from scheduler_app.spec.job import JobType
from scheduler_app.spec.node import NodeStatus

_BLANK_AT_FIRST = (
    "desired_description",
    "client_description",
    "next_id",
    "followup_eval_id",
    "evicted_by_id",
    "evicted_for",
)


class Committed(NamedTuple):
    whole: bool
    placements: int = 0
    evictions: int = 0


def commit(change: Change, evaluation: Evaluation, plan: Plan) -> Committed:
    """Store as much of the plan as still fits, at the job version that it was made for."""
    if not _still_lost(plan):
        return Committed(whole=False)
    admitted = _admitted(evaluation.job, plan)
    placements = _linked_to_evicted(evaluation.job, admitted.placements)
    _place(change, evaluation, placements)
    _stop(change, admitted.all_stops)
    _evict(change, placements)
    moved = ((allocation.id,) for allocation in admitted.updates)
    database.update(Allocation, {"version_id": evaluation.job.latest.pk, **change.modified}, (), moved)
    for followup in admitted.followups:
        _follow_up(change, evaluation, followup)

    nodes = {each.node_id for each in placements}
    nodes.update(allocation.node_id for allocation in admitted.updates)
    nodes.update(stop.allocation.node_id for stop in admitted.all_stops)
    if nodes or admitted.followups:
        change.touch_job(evaluation.job, Table.ALLOCATIONS)
        change.touch_nodes(nodes, new_work=True)
    return Committed(len(placements) == len(plan.placements), len(placements), len(admitted.evictions))


def _still_lost(plan: Plan) -> bool:
    """If a node has come back since the snapshot, its work is not lost, and may even have finished."""
    still = Allocation.objects.filter(LIVE, node__status=NodeStatus.DOWN)
    lost = chunks(stop.allocation.id for stop in plan.all_stops if stop.lost)
    return all(still.filter(id__in=ids).count() == len(ids) for ids in lost)


def _admitted(job: Job, plan: Plan) -> Plan:
    if not plan.placements:
        return plan
    victims = {eviction.tenant.id for eviction in plan.evictions}
    freeable = Allocation.objects.filter(BOOKED, Q(job=job) | Q(job__priority__lte=job.priority - PRIORITY_GAP))
    booked = {
        allocation_id
        for ids in chunks(victims.union(stop.allocation.id for stop in plan.all_stops))
        for allocation_id in freeable.filter(id__in=ids).values_list("id", flat=True)
    }
    rooms = _rooms(plan.placements)
    admitted = admit(plan, rooms, usage_of(rooms), booked)
    if victims <= booked:
        return admitted
    # A victim that has ended, been stopped or gained in priority in the meantime is no victim.
    placements = (
        replace(placement, evicts=tuple(each for each in placement.evicts if each.tenant.id in booked))
        for placement in admitted.placements
    )
    return replace(admitted, placements=tuple(placements))


def _rooms(placements: Sequence[Placement]) -> dict[str, NodeRoom]:
    rooms = {}
    for ids in chunks({placement.node_id for placement in placements}):
        columns = Node.objects.filter(id__in=ids).values_list("id", "status", "cpu", "memory_mb", "disk_mb")
        for key, status, cpu, memory_mb, disk_mb in columns:
            rooms[key] = NodeRoom(status == NodeStatus.READY, cpu, memory_mb, disk_mb)
    # Parsing a node's description is slow, and only bandwidth needs it.
    for node in Node.objects.in_bulk({each.node_id for each in placements if each.grant.bandwidth}).values():
        rooms[node.id] = replace(rooms[node.id], bandwidth=bandwidth_of(node.spec))
    return rooms


def _linked_to_evicted(job: Job, placements: Sequence[Placement]) -> Sequence[Placement]:
    """To the scheduler an evicted allocation's slot is simply empty. Whatever fills it is its replacement."""
    if not placements:
        return placements
    pinned_to_node = JobType(job.type).runs_on_every_node
    unreplaced = job.allocations.filter(UNREPLACED_VICTIM).order_by("create_index")
    evicted = {
        (group, index, node_id if pinned_to_node else ""): key
        for key, group, index, node_id in unreplaced.values_list("id", "group", "index", "node")
    }
    if not evicted:
        return placements
    slots = ((each, (each.group, each.index, each.node_id if pinned_to_node else "")) for each in placements)
    return [replace(each, previous_id=each.previous_id or evicted.get(slot, "")) for each, slot in slots]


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
        **dict.fromkeys(_BLANK_AT_FIRST, ""),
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
        "pinned": _json(pinned_part(grant)),
        "metrics": orjson.dumps(placement.metrics).decode(),
        "previous_id": placement.previous_id,
        "reschedules": _json(placement.reschedule_events),
        "evicted_ids": _json([eviction.tenant.id for eviction in placement.evicts]) if placement.evicts else None,
    }


def _json(value: object) -> str | None:
    return orjson.dumps(value).decode() if value else None


def _stop(change: Change, stops: Sequence[Stop]) -> None:
    shared = {"desired_status": DesiredStatus.STOP.value, **change.modified}
    database.update(Allocation, shared, ["desired_description"], ((stop.reason, stop.allocation.id) for stop in stops))
    for ids in chunks(stop.allocation.id for stop in stops if stop.lost):
        Allocation.objects.filter(LIVE, id__in=ids).update(
            client_status=ClientStatus.LOST,
            client_description="alloc is lost since its node is down",
            ended_at=change.now,
        )


def _evict(change: Change, placements: Sequence[Placement]) -> None:
    evictions = [(placement.id, eviction) for placement in placements for eviction in placement.evicts]
    if not evictions:
        return
    rows = (
        (f"Preempted by alloc ID {winner}", winner, ", ".join(eviction.short), eviction.tenant.id)
        for winner, eviction in evictions
    )
    shared = {"desired_status": DesiredStatus.EVICT.value, **change.modified}
    database.update(Allocation, shared, ["desired_description", "evicted_by_id", "evicted_for"], rows)
    for job in Job.objects.in_bulk({eviction.tenant.job_key for _, eviction in evictions}).values():
        change.touch_job(job, Table.ALLOCATIONS)
        evaluations.enqueue(change, job, Trigger.PREEMPTION)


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
