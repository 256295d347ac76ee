"""From stored rows to what `scheduling` decides on. Call these inside a `snapshot()` or a `write()`."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from django.db.models import QuerySet, Subquery, Sum
from django.db.models.functions import Coalesce

from scheduler_app.control.database import chunks
from scheduler_app.control.stacks.ownership import nodes_with_files
from scheduler_app.control.writing import has_touched_nodes
from scheduler_app.models import (
    Allocation,
    Cluster,
    Deployment,
    Evaluation,
    Job,
    JobVersion,
    Node,
    NodePool,
    SchedulerSettings,
)
from scheduler_app.models.allocation import BOOKED, ENDED_IN_SLOT, FINISHED, LIVE, read_grant
from scheduler_app.models.evaluation import EvalStatus
from scheduler_app.scheduling.preemption import PRIORITY_GAP
from scheduler_app.scheduling.state import AllocationInfo, DeploymentInfo, JobSubject, NodeInfo, Tenant, Usage
from scheduler_app.scheduling.view import ClusterView
from scheduler_app.spec import job as spec
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus, Grant, Move
from scheduler_app.spec.changes import starts_afresh
from scheduler_app.spec.deployment import DeploymentStatus
from scheduler_app.spec.node import NodeStatus
from scheduler_app.spec.scheduler_config import INITIAL_CONFIG, SchedulerConfig
from scheduler_app.spec.settings import PoolSettings, is_queued_work, pool_settings
from scheduler_app.spec.units import Nanos


@dataclass(frozen=True)
class ViewAt:
    index: int
    view: ClusterView


# Views are immutable, so threads share this with no lock. At worst two of them patch the same one.
_latest: ViewAt | None = None


def cluster_view() -> ViewAt:
    """The cluster as of this snapshot, patched from the last view that this process made."""
    global _latest
    known = _latest  # Read before the index, or it could be from a later commit than the snapshot.
    index, rebuild_index = Cluster.objects.values_list("index", "rebuild_index").get()
    if known is None or not rebuild_index <= known.index <= index:
        current = ViewAt(index, rebuilt_view())
    else:
        current = ViewAt(index, _patched(known))
    if not has_touched_nodes():  # Or else it may show what is yet to be rolled back.
        _latest = current
    return current


def rebuilt_view() -> ClusterView:
    nodes = [node_info(node) for node in Node.objects.only("status", "eligible", "document").iterator()]
    return ClusterView.build(nodes, usage_of([node.id for node in nodes]))


def _patched(known: ViewAt) -> ClusterView:
    stamped = Node.objects.filter(stamp__gt=known.index)
    modified_at = dict(stamped.values_list("id", "modify_index"))
    if not modified_at:
        return known.view
    changed = stamped.filter(modify_index__gt=known.index) if max(modified_at.values()) > known.index else []
    return known.view.patched([node_info(node) for node in changed], usage_of(modified_at))


def scheduler_config() -> SchedulerConfig:
    stored = SchedulerSettings.objects.only("document").first()
    return stored.config if stored else INITIAL_CONFIG


def settings_of_pool(name: str) -> PoolSettings:
    return pool_settings(NodePool.objects.filter(name=name).values_list("meta", flat=True).first() or {})


def node_info(node: Node) -> NodeInfo:
    return NodeInfo(node.id, node.spec, NodeStatus(node.status), node.eligible)


def usage_of(node_ids: Collection[str]) -> dict[str, Usage]:
    """What is booked on each of these nodes."""
    usage = dict.fromkeys(node_ids, Usage())
    for ids in chunks(node_ids):
        booked = Allocation.objects.filter(BOOKED, node__in=ids)
        pinned: defaultdict[str, list[Grant]] = defaultdict(list)
        for node_id, part in booked.filter(pinned__isnull=False).values_list("node", "pinned"):
            pinned[node_id].append(read_grant(0, 0, 0, part))
        totals = booked.values_list("node").annotate(Sum("cpu"), Sum("memory_mb"), Sum("disk_mb"))
        for node_id, cpu, memory_mb, disk_mb in totals:
            usage[node_id] = _usage(cpu, memory_mb, disk_mb, pinned.get(node_id))
    return usage


def _usage(cpu: int, memory_mb: int, disk_mb: int, pinned: list[Grant] | None) -> Usage:
    if pinned is None:
        return Usage(cpu, memory_mb, disk_mb)
    ports = frozenset(port for grant in pinned for port in grant.held_ports)
    cores = frozenset(core for grant in pinned for core in grant.held_cores)
    bandwidth = sum((Counter(grant.bandwidth) for grant in pinned if grant.bandwidth), Counter[str]())
    devices = sum((Counter(grant.held_devices) for grant in pinned if grant.devices), Counter[str]())
    return Usage(cpu, memory_mb, disk_mb, ports, cores, dict(bandwidth), dict(devices))


def tenants_below(winner: spec.Job) -> list[Tenant]:
    """The allocations that this job may evict. A job's present priority counts, not the one it was placed at."""
    rows = Allocation.objects.filter(BOOKED, job__priority__lte=winner.priority - PRIORITY_GAP).exclude(
        job__namespace=winner.namespace, job__slug=winner.id, job__purged=False
    )
    found = list(rows.values_list("id", "node", "job", "group", "cpu", "memory_mb", "disk_mb", "pinned"))
    jobs = Job.objects.select_related("current").defer("current__submission").in_bulk({row[2] for row in found})
    limit = cache(lambda job, group: jobs[job].latest.spec.max_parallel(group))
    return [
        Tenant(key, node, job, group, jobs[job].priority, limit(job, group), read_grant(cpu, memory, disk, pinned))
        for key, node, job, group, cpu, memory, disk, pinned in found
    ]


def subject(job: Job, now: Nanos, *, proposed: spec.Job | None = None, rebalance: bool = False) -> JobSubject:
    """The job as it stands, or as it would if `proposed` were submitted."""
    wanted, number = job.latest.spec, job.latest.number
    if proposed is not None and proposed != wanted:
        wanted, number = proposed, number + 1
    # Two queries, so that each has a partial index and neither reads the job's history.
    allocations = job.allocations.defer("metrics")
    rows, finished = list(allocations.filter(LIVE)), []
    if not wanted.type.runs_to_completion:
        rows += allocations.filter(ENDED_IN_SLOT)
    elif number == job.latest.number:
        ended = allocations.filter(ENDED_IN_SLOT, version=job.latest)
        rows += ended.exclude(FINISHED)
        finished = _finished(ended.filter(FINISHED), job.latest)
    _forget_spent_followups(rows, now)
    versions = {job.latest.pk: job.latest}
    versions |= JobVersion.objects.defer("submission").in_bulk({row.version_id for row in rows} - versions.keys())
    known = [allocation_info(row, versions[row.version_id]) for row in rows] + finished
    if any(group.disconnect for version in versions.values() for group in version.spec.task_groups):
        known = _with_claims(known)
    deployments = [] if wanted.type.runs_to_completion else _deployments(job)
    exclusions = _exclusions(job, wanted) if number or known else {}
    queued = any(is_queued_work(wanted, group) for group in wanted.task_groups)
    pool = settings_of_pool(wanted.node_pool) if queued or exclusions else PoolSettings()
    return JobSubject(wanted, number, known, deployments, rebalance, pool, exclusions, nodes_with_files(job))


def _finished(rows: QuerySet[Allocation], version: JobVersion) -> list[AllocationInfo]:
    """Most of a long array of work, of which little but the slot matters."""
    job, nothing = version.spec, Grant(0, 0, 0)
    return [
        AllocationInfo(key, group, index, node_id, job, version.number, nothing, status=ClientStatus.COMPLETE)
        for key, group, index, node_id in rows.values_list("id", "group", "index", "node")
    ]


def _exclusions(job: Job, wanted: spec.Job) -> dict[tuple[str, int], dict[str, str]]:
    by_run: defaultdict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for group, index, node_id, policy in job.exclusions.values_list("group", "index", "node", "policy"):
        by_run[group, index][node_id] = policy
    return {run: nodes for run, nodes in by_run.items() if not starts_afresh(job.latest.spec, wanted, run[0])}


def _deployments(job: Job) -> list[DeploymentInfo]:
    """Nothing falls back to a version before the last that succeeded."""
    recent = job.deployments.select_related("version").defer("version__submission").order_by("-create_index")
    succeeded = recent.filter(status=DeploymentStatus.SUCCESSFUL).values("create_index")[:1]
    return [deployment_info(each) for each in recent.filter(create_index__gte=Coalesce(Subquery(succeeded), 0))]


def deployment_info(row: Deployment) -> DeploymentInfo:
    return DeploymentInfo(row.id, row.version.spec, row.version.number, DeploymentStatus(row.status), row.groups)


def _with_claims(known: list[AllocationInfo]) -> list[AllocationInfo]:
    """Adds what decides between two allocations that are running in one slot."""
    running = [each for each in known if each.booked and each.status is ClientStatus.RUNNING]
    holders = Counter((each.group, each.index, each.version) for each in running)
    contested = [each.id for each in running if holders[each.group, each.index, each.version] > 1]
    rivals = Allocation.objects.prefetch_related("tasks").in_bulk(contested)

    def claim(allocation: AllocationInfo, row: Allocation) -> AllocationInfo:
        starts = [state.started_at for state in row.task_states.values() if state.state == "running"]
        score = row.metrics["ScoreMetaData"][0]["NormScore"]
        return replace(allocation, score=score, running_since=min(filter(None, starts), default=None))

    return [claim(each, rivals[each.id]) if each.id in rivals else each for each in known]


def _forget_spent_followups(rows: list[Allocation], now: Nanos) -> None:
    """If a retry was canceled, or came before a delay that has since been raised, another must be made."""
    if followups := {row.followup_eval_id for row in rows if row.followup_eval_id}:
        to_come = Evaluation.objects.filter(job=rows[0].job_id, status=EvalStatus.PENDING, wait_until__gt=now)
        spent = followups.difference(to_come.values_list("id", flat=True))
        for row in rows:
            if row.followup_eval_id in spent:
                row.followup_eval_id = ""


def allocation_info(row: Allocation, version: JobVersion) -> AllocationInfo:
    return AllocationInfo(
        id=row.id,
        group=row.group,
        index=row.index,
        node_id=row.node_id,
        job=version.spec,
        version=version.number,
        grant=row.grant,
        desired=DesiredStatus(row.desired_status),
        status=ClientStatus(row.client_status),
        started_at=row.create_time,
        finished_at=row.ended_at,
        followup_eval_id=row.followup_eval_id,
        reschedule_events=row.reschedule_events,
        serial=row.create_index,
        holds_slot=row.holds_slot,
        deployment_id=row.deployment_id or "",
        canary=row.canary,
        healthy=row.healthy,
        move=Move(row.move),
        unknown_since=row.unknown_since,
        attempt=row.gang["attempt"] if row.gang else 0,
        verdict=row.verdict,
        given_up=row.given_up,
        forced=row.forced,
        stop_reason=row.desired_description,
    )
