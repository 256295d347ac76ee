"""Compares a job with its allocations: which stay, which stop, and which must be placed."""

from collections import defaultdict
from dataclasses import dataclass

from scheduler_app.scheduling.distinct import Census
from scheduler_app.scheduling.feasibility import screen
from scheduler_app.scheduling.inventory import Mask
from scheduler_app.scheduling.needs import Demand, Needs, Vacancies
from scheduler_app.scheduling.plan import Stop
from scheduler_app.scheduling.reschedule import history_after, next_attempt
from scheduler_app.scheduling.state import AllocationInfo, JobSubject
from scheduler_app.scheduling.view import ClusterView
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus
from scheduler_app.spec.changes import is_destructive
from scheduler_app.spec.job import Group, Job, JobType
from scheduler_app.spec.node import NodeStatus
from scheduler_app.spec.units import SECOND, Nanos

NOT_NEEDED = "alloc not needed due to job update"
UPDATING = "alloc is being updated due to job update"
LOST = "alloc is lost since its node is down"
RESCHEDULED = "alloc was rescheduled because it failed"
ENDED = "alloc was replaced because it ended"

# Any evaluation places a failed system allocation again. The failure itself may cause one, so there must be a pause.
SYSTEM_RETRY_PAUSE = 30 * SECOND


def reconcile(view: ClusterView, subject: JobSubject, now: Nanos) -> dict[str, Needs]:
    """By group, those that the job no longer has included."""
    return _Reconciler(view, subject, now).run()


def wanted_groups(job: Job) -> tuple[Group, ...]:
    return () if job.stop or job.is_template else job.task_groups


@dataclass(slots=True)
class _Slots:
    """`count` places for a group: anywhere in the cluster or, for a job that runs on every node, on one node."""

    group: Group
    qualified: Mask
    holders: list[AllocationInfo]
    node_id: str = ""
    open: bool = True  # Whether anything may be placed in them.


class _Reconciler:
    def __init__(self, view: ClusterView, subject: JobSubject, now: Nanos) -> None:
        self._view = view
        self._subject = subject
        self._job = subject.job
        self._now = now
        self._needs: defaultdict[str, Needs] = defaultdict(Needs)
        self._lost: set[str] = set()
        self._census = Census(subject.job)  # Of the allocations known to stay where they are.
        self._destructive: dict[tuple[int, str], bool] = {}

    def run(self) -> dict[str, Needs]:
        wanted = self._wanted_by_group()
        groups = wanted_groups(self._job)
        all_slots = [slots for group in groups for slots in self._slots(group, wanted.pop(group.name, []))]
        for allocations in wanted.values():
            self._stop(allocations)
        for slots in all_slots:
            self._trim(slots)
        for slots in all_slots:
            self._fill(slots)
        return {group.name: Needs() for group in groups} | self._needs

    def _wanted_by_group(self) -> dict[str, list[AllocationInfo]]:
        """Also marks as lost what was on a node that is down. A lost allocation keeps its slot for its replacement."""
        wanted = defaultdict(list)
        for allocation in sorted(self._subject.allocations, key=lambda allocation: (allocation.index, allocation.id)):
            if not allocation.status.ended:
                node = self._view.node(allocation.node_id)
                if node is None or node.status == NodeStatus.DOWN:
                    self._lost.add(allocation.id)
                    self._needs[allocation.group].stops.append(Stop(allocation, LOST, lost=True))
            elif self._job.type.runs_to_completion and self._is_outdated(allocation):
                continue
            if allocation.desired is DesiredStatus.RUN:
                wanted[allocation.group].append(allocation)
        return wanted

    def _slots(self, group: Group, allocations: list[AllocationInfo]) -> list[_Slots]:
        inventory = self._view.inventory
        screening = screen(inventory, self._job, group)
        if not self._job.type.runs_on_every_node:
            return [_Slots(group, screening.qualified, allocations)]
        by_node = {
            node.id: _Slots(group, screening.qualified, [], node.id)
            for node, is_candidate in zip(inventory.nodes, screening.candidates.tolist(), strict=True)
            if is_candidate
        }
        for allocation in allocations:
            node_id = allocation.node_id
            row = inventory.rows.get(node_id)
            if not allocation.status.ended and (row is None or not screening.covered[row]):
                self._stop([allocation])
                continue
            if node_id not in by_node:
                by_node[node_id] = _Slots(group, screening.qualified, [], node_id, open=False)
            by_node[node_id].holders.append(allocation)
        return list(by_node.values())

    def _trim(self, slots: _Slots) -> None:
        """Stops the surplus: first what does no work anyway, then the highest indexes."""
        count = slots.group.count
        # Work that runs to completion tells its parts apart by index, so those must be the lowest.
        strict = self._job.type is not JobType.SERVICE
        kept: dict[int, AllocationInfo] = {}
        for allocation in sorted(slots.holders, key=lambda a: (not self._is_sound(a), a.index, -a.version)):
            if len(kept) == count or allocation.index in kept or (strict and allocation.index >= count):
                self._stop([allocation])
                continue
            kept[allocation.index] = allocation
            if self._is_live(allocation) and not self._is_outdated(allocation):
                self._stays(allocation)
        slots.holders = [kept[index] for index in sorted(kept)]

    def _fill(self, slots: _Slots) -> None:
        needs = self._needs[slots.group.name]
        for allocation in slots.holders:
            if allocation.id in self._lost:
                if slots.open:
                    needs.replacements.append(
                        Demand(allocation.index, previous=allocation, events=allocation.reschedule_events)
                    )
            elif allocation.status.ended:
                self._replace_or_ignore(slots, self._successor(slots, allocation))
            elif self._is_outdated(allocation):
                self._update(slots, allocation)
            else:
                needs.ignored += 1
        if slots.open and (vacant := slots.group.count - len(slots.holders)):
            needs.vacancies.append(Vacancies(vacant, {holder.index for holder in slots.holders}, slots.node_id))

    def _update(self, slots: _Slots, allocation: AllocationInfo) -> None:
        row = self._view.inventory.rows[allocation.node_id]
        node = self._view.inventory.nodes[row]
        qualifies = slots.qualified[row] and not self._census.full_share(allocation.group, node)
        if qualifies and not self._needs_new_allocation(allocation):
            self._stays(allocation)
            self._needs[allocation.group].updates.append(allocation)
        elif slots.node_id and not qualifies:
            self._stop([allocation])
        else:
            if slots.node_id:
                self._stays(allocation)
            self._replace_or_ignore(slots, _replacing(slots, allocation, UPDATING))

    def _successor(self, slots: _Slots, ended: AllocationInfo) -> Demand | None:
        """What replaces an allocation that has ended, if anything does now."""
        if ended.status is ClientStatus.FAILED:
            return self._retry(slots, ended)
        if ended.status is ClientStatus.COMPLETE and self._job.type.runs_to_completion:
            return None
        return _replacing(slots, ended, ENDED)._replace(events=ended.reschedule_events)

    def _retry(self, slots: _Slots, failed: AllocationInfo) -> Demand | None:
        policy = slots.group.reschedule_policy
        if self._job.type is JobType.SYSTEM:
            due: Nanos | None = (failed.finished_at or failed.started_at) + SYSTEM_RETRY_PAUSE
        else:
            due = next_attempt(failed, policy)
        if self._is_outdated(failed) and (due is None or not self._keeps_waiting(slots, failed)):
            return _replacing(slots, failed, UPDATING)
        if self._subject.force_reschedule or (due is not None and due <= self._now):
            events = history_after(failed, policy, self._now)
            shunned = frozenset(event.previous_node_id for event in events)
            return _replacing(slots, failed, RESCHEDULED)._replace(events=events, shunned=shunned)
        if due is not None and not slots.node_id and not failed.followup_eval_id:
            self._needs[failed.group].retries.append((due, failed.id))
        return None

    def _keeps_waiting(self, slots: _Slots, failed: AllocationInfo) -> bool:
        """A new version cuts the wait short if it may cure the failure, or would move the time of the followup."""
        old = failed.job.group(failed.group)
        same_policy = old is not None and old.reschedule_policy == slots.group.reschedule_policy
        return same_policy and not slots.node_id and not self._needs_new_allocation(failed)

    def _replace_or_ignore(self, slots: _Slots, demand: Demand | None) -> None:
        needs = self._needs[slots.group.name]
        if demand and slots.open:
            needs.replacements.append(demand)
        else:
            needs.ignored += 1

    def _stop(self, allocations: list[AllocationInfo]) -> None:
        for allocation in allocations:
            if allocation.id not in self._lost:
                self._needs[allocation.group].stops.append(Stop(allocation, NOT_NEEDED))

    def _stays(self, allocation: AllocationInfo) -> None:
        if node := self._view.node(allocation.node_id):
            self._census.count(allocation.group, node, 1)

    def _needs_new_allocation(self, allocation: AllocationInfo) -> bool:
        key = (allocation.version, allocation.group)
        if key not in self._destructive:
            self._destructive[key] = is_destructive(allocation.job, self._job, allocation.group)
        return self._destructive[key]

    def _is_outdated(self, allocation: AllocationInfo) -> bool:
        return allocation.version != self._subject.version

    def _is_live(self, allocation: AllocationInfo) -> bool:
        return not allocation.status.ended and allocation.id not in self._lost

    def _is_sound(self, allocation: AllocationInfo) -> bool:
        finished = allocation.status is ClientStatus.COMPLETE and self._job.type.runs_to_completion
        return finished or self._is_live(allocation)


def _replacing(slots: _Slots, old: AllocationInfo, reason: str) -> Demand:
    return Demand(old.index, slots.node_id, old, Stop(old, reason))
