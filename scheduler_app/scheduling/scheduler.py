"""From a job and a view of the cluster to a plan."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from scheduler_app.scheduling.diagnosis import diagnose
from scheduler_app.scheduling.ledger import Ledger
from scheduler_app.scheduling.needs import Needs
from scheduler_app.scheduling.placer import BestNodePlacer, EvictingPlacer, OwnNodePlacer, Placer
from scheduler_app.scheduling.plan import Followup, GroupChanges, Placement, Plan
from scheduler_app.scheduling.preemption import Evictor, may_evict
from scheduler_app.scheduling.reconcile import reconcile, wanted_groups
from scheduler_app.scheduling.state import AllocationInfo, JobSubject, Tenant
from scheduler_app.scheduling.view import ClusterView
from scheduler_app.spec.job import Group
from scheduler_app.spec.scheduler_config import INITIAL_CONFIG, SchedulerConfig
from scheduler_app.spec.units import SECOND, Nanos

# Retries that are due this close together share one evaluation, at the time of the last.
_FOLLOWUP_WINDOW = SECOND


def schedule(
    view: ClusterView,
    subject: JobSubject,
    now: Nanos,
    seed: int,
    config: SchedulerConfig = INITIAL_CONFIG,
    tenants: Sequence[Tenant] = (),
) -> Plan:
    """The same arguments give the same plan. IDs come from the seed, so no seed may be used twice.

    Only `tenants` can be evicted, and none is until all that fits without has been placed. So they may be left out at
    first, and loaded only if `may_preempt` says so of that plan.
    """
    job = subject.job
    needs = reconcile(view, subject, now)
    groups = wanted_groups(job)
    stops = tuple(stop for need in needs.values() for stop in need.stops)
    ledger = Ledger(view, subject, seed, config)
    for old in (stop.allocation for stop in stops if stop.allocation.booked):
        if (row := view.inventory.rows.get(old.node_id)) is not None:
            ledger.release(old.group, row, old.grant)

    placed: dict[str, list[Placement]] = {name: [] for name in needs}
    while _place_round(ledger, groups, needs, placed):
        pass
    if tenants and may_evict(job, config) and any(need.missing for need in needs.values()):
        placed = _place_by_evicting(ledger, Evictor(ledger, subject, tenants), needs, placed)
    if job.type.runs_on_every_node:
        for group in groups:
            _forget_barred_nodes(ledger, group, needs[group.name])

    plan = Plan(
        placements=tuple(placement for placements in placed.values() for placement in placements),
        stops=stops,
        updates=tuple(allocation for need in needs.values() for allocation in need.updates),
        followups=_followups(retry for need in needs.values() for retry in need.retries),
        changes={name: _changes(need, placed[name]) for name, need in needs.items()},
        all_at_once=job.all_at_once,
    )
    short = [group for group in groups if needs[group.name].missing or _has_no_node(ledger, group, needs[group.name])]
    if not short:
        return plan
    stopped = {stop.allocation.id for stop in plan.all_stops}
    kept = (each for each in subject.allocations if each.booked and each.id not in stopped)
    own: list[AllocationInfo | Placement] = [*kept, *plan.placements]
    return replace(plan, unplaced={group.name: diagnose(ledger, group, needs[group.name], own) for group in short})


def _place_by_evicting(
    ledger: Ledger, evictor: Evictor, needs: dict[str, Needs], placed: dict[str, list[Placement]]
) -> dict[str, list[Placement]]:
    while _place_round(ledger, wanted_groups(ledger.job), needs, placed, evictor):
        pass
    settled: dict[str, list[Placement]] = {name: [] for name in placed}
    for placement in evictor.settle([placement for placements in placed.values() for placement in placements]):
        settled[placement.group].append(placement)
    return settled


def _place_round(
    ledger: Ledger,
    groups: Iterable[Group],
    needs: dict[str, Needs],
    placed: dict[str, list[Placement]],
    evictor: Evictor | None = None,
) -> bool:
    """True if another round may place more, because a destructive update gave up room."""
    gave_up_room = False
    for group in groups:
        if needs[group.name].missing:
            placer: Placer
            if ledger.job.type.runs_on_every_node:
                placer = OwnNodePlacer(ledger, group, evictor)
            elif evictor:
                placer = EvictingPlacer(ledger, group, len(placed[group.name]), evictor)
            else:
                placer = BestNodePlacer(ledger, group, len(placed[group.name]))
            placements = _meet(needs[group.name], placer)
            placed[group.name] += placements
            gave_up_room |= _displaced(placements) > 0
    return gave_up_room


def _meet(needs: Needs, placer: Placer) -> list[Placement]:
    """Places what fits, and leaves the rest in `needs`."""
    placements, unmet = [], []
    for demand in needs.replacements:
        if placement := placer.place(demand):
            placements.append(placement)
        else:
            unmet.append(demand)
    needs.replacements = unmet
    for vacancies in needs.vacancies:
        while vacancies.count and (placement := placer.place(vacancies.next_demand())):
            placements.append(placement)
            vacancies.fill()
    return placements


def _changes(needs: Needs, placements: list[Placement]) -> GroupChanges:
    evicted = sum(len(placement.evicts) for placement in placements)
    return needs.changes(len(placements), _displaced(placements), evicted)


def _displaced(placements: list[Placement]) -> int:
    return sum(placement.stops.allocation.booked for placement in placements if placement.stops)


def _forget_barred_nodes(ledger: Ledger, group: Group, needs: Needs) -> None:
    """A job that runs on every node is not meant to run on those that `distinct_property` rules out."""

    def allowed(node_id: str) -> bool:
        return not ledger.census.full_share(group.name, ledger.inventory.nodes[ledger.inventory.rows[node_id]])

    needs.vacancies = [vacancies for vacancies in needs.vacancies if vacancies.count and allowed(vacancies.node_id)]
    needs.replacements = [demand for demand in needs.replacements if demand.displaced or allowed(demand.node_id)]


def _has_no_node(ledger: Ledger, group: Group, needs: Needs) -> bool:
    """A job for every node that finds none lacks nothing by count, but its owner still wants to know why."""
    runs_or_ran = needs.ignored or any(ledger.copies[group.name].values())
    return ledger.job.type.runs_on_every_node and group.count > 0 and not runs_or_ran


def _followups(retries: Iterable[tuple[Nanos, str]]) -> tuple[Followup, ...]:
    batches: list[list[tuple[Nanos, str]]] = []
    for due, allocation_id in sorted(retries):
        if not batches or due - batches[-1][0][0] > _FOLLOWUP_WINDOW:
            batches.append([])
        batches[-1].append((due, allocation_id))
    return tuple(Followup(batch[-1][0], tuple(allocation_id for _, allocation_id in batch)) for batch in batches)
