"""What the scheduler has done and has yet to do.

Counters ride on the cluster row, which every commit writes anyway, so they cost nothing and survive a restart.
"""

import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from django.db.models import Case, Count, Sum, Value, When

from scheduler_app.bus import Table
from scheduler_app.control import queues, snapshots
from scheduler_app.control.database import snapshot
from scheduler_app.control.rights import Actor, Right
from scheduler_app.control.writing import Change, write
from scheduler_app.models import Allocation, Cluster, Evaluation, Node, Sample
from scheduler_app.models.allocation import BOOKED
from scheduler_app.models.evaluation import EvalStatus
from scheduler_app.scheduling.inventory import DEVICES
from scheduler_app.spec.job import JobType
from scheduler_app.spec.node import NodeStatus
from scheduler_app.spec.units import HOUR, MILLISECOND, SECOND, Nanos

# Latency runs from when an evaluation was due until its plan was committed.
LATENCY_BOUNDS = tuple(ms * MILLISECOND for ms in (5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 60_000))
QUEUE_STATES = ("ready", "running", "delayed", "blocked")
RESOURCES = ("cpu", "memory_mb", "disk_mb")
GPUS = "gpus"  # Healthy ones, in thousandths.

SAMPLE_INTERVAL = 5 * SECOND
HISTORY = HOUR


@dataclass(frozen=True)
class Counters:
    """Totals since the cluster began, or within one interval."""

    _values: Counter[str]

    @property
    def placements(self) -> int:
        return self._values["placements"]

    @property
    def evictions(self) -> int:
        return self._values["evictions"]

    @property
    def evaluations(self) -> dict[JobType, int]:
        return {job_type: self._values[f"evaluations.{job_type}"] for job_type in JobType}

    @property
    def latency_sum(self) -> Nanos:
        return self._values["latency"]

    @property
    def latency_buckets(self) -> list[int]:
        """How many took at most each of `LATENCY_BOUNDS`, and last, how many were timed in all."""
        return list(accumulate(self._values[f"latency.{bucket}"] for bucket in range(len(LATENCY_BOUNDS) + 1)))

    @property
    def mean_latency(self) -> Nanos | None:
        timed = self.latency_buckets[-1]
        return self.latency_sum // timed if timed else None


@dataclass(frozen=True)
class PoolCapacity:
    """A node pool's nodes by status, and the `RESOURCES` and `GPUS` of those that are ready."""

    nodes: Counter[str]
    usable: Counter[str]
    booked: Counter[str]


def count(change: Change, placements: int, evictions: int, finished: Evaluation | None) -> None:
    added = Counter(placements=placements, evictions=evictions)
    if finished is not None:
        added[f"evaluations.{finished.type}"] = 1
        # A blocked evaluation's wait is for room, and says nothing about the scheduler.
        if finished.status == EvalStatus.PENDING:
            latency = max(0, time.time_ns() - max(finished.create_time, finished.wait_until or 0))
            added.update({"latency": latency, f"latency.{bisect_left(LATENCY_BOUNDS, latency)}": 1})
    change.cluster.counters = dict(Counter(change.cluster.counters) + added)


def take_sample() -> None:
    """Only if something has happened since the last, so an idle cluster writes nothing."""
    last = Sample.objects.order_by("time").last()
    if last and last.time // SAMPLE_INTERVAL >= time.time_ns() // SAMPLE_INTERVAL:
        return
    if _totals() != Counter(last.counters if last else {}):
        with write() as change:
            Sample.objects.create(time=change.now, counters=change.cluster.counters)
            # The newest of the old ones stays, as what the first interval is counted from.
            if baseline := Sample.objects.filter(time__lt=change.now - HISTORY).order_by("time").last():
                Sample.objects.filter(time__lt=baseline.time).delete()
            change.nudge(Table.WORKERS)


def totals(actor: Actor) -> Counters:
    actor.require(Right.READ_AGENT)
    return Counters(_totals())


def history(actor: Actor, intervals: int, length: Nanos) -> list[tuple[Nanos, Counters]]:
    """What happened in each of the latest intervals, oldest first, with its start. The last is still going on."""
    actor.require(Right.READ_AGENT)
    now = time.time_ns()
    starts = [(now // length - back) * length for back in reversed(range(intervals))]
    baseline = Sample.objects.filter(time__lt=starts[0]).order_by("time").last()
    samples = Sample.objects.filter(time__gte=starts[0]).order_by("time").values_list("time", "counters")
    by_end = {at // length * length: Counter(counters) for at, counters in samples} | {starts[-1]: _totals()}
    before, series = Counter(baseline.counters if baseline else {}), []
    for start in starts:
        after = by_end.get(start, before)
        series.append((start, Counters(after - before)))
        before = after
    return series


def queue_depths(actor: Actor) -> dict[JobType, Counter[str]]:
    """Unfinished evaluations by type and by one of `QUEUE_STATES`."""
    actor.require(Right.READ_AGENT)
    state = Case(
        When(leased_until__isnull=False, then=Value("running")),
        When(ready_at__lte=time.time_ns(), then=Value("ready")),
        When(status=EvalStatus.PENDING, then=Value("delayed")),
        default=Value("blocked"),
    )
    depths: dict[JobType, Counter[str]] = {job_type: Counter() for job_type in JobType}
    # Apart, each half is served by a partial index, and neither reads history.
    queued = Evaluation.objects.filter(ready_at__isnull=False)
    for rows in (queued, Evaluation.objects.filter(status=EvalStatus.BLOCKED, ready_at__isnull=True)):
        for job_type, name, total in rows.annotate(state=state).values_list("type", "state").annotate(Count("pk")):
            depths[JobType(job_type)][name] += total
    return depths


@snapshot()
def capacity(actor: Actor) -> dict[str, PoolCapacity]:
    """By node pool."""
    actor.require(Right.READ_AGENT)
    sums = [Sum(resource) for resource in RESOURCES]
    pools: dict[str, PoolCapacity] = {}
    listed = Node.objects.filter(purged=False)
    for pool, status, nodes, *usable in listed.values_list("node_pool", "status").annotate(Count("pk"), *sums):
        pools.setdefault(pool, PoolCapacity(Counter(), Counter(), Counter())).nodes[status] = nodes
        if status == NodeStatus.READY:
            pools[pool].usable.update(dict(zip(RESOURCES, usable, strict=True)))
    booked = Allocation.objects.filter(BOOKED, node__status=NodeStatus.READY, node__node_pool__in=pools)
    for pool, *amounts in booked.values_list("node__node_pool").annotate(*sums):
        pools[pool].booked.update(dict(zip(RESOURCES, amounts, strict=True)))
    view = snapshots.cluster_view().view
    gpus = zip(view.inventory.nodes, view.inventory.usable[DEVICES].tolist(), view.free[DEVICES].tolist(), strict=True)
    for node, total, free in gpus:
        if total and node.status == NodeStatus.READY:
            pools[node.spec.node_pool].usable[GPUS] += total
            pools[node.spec.node_pool].booked[GPUS] += total - free
    return pools


def waiting_units(actor: Actor) -> dict[str, int]:
    """By node pool, for each that has a queue."""
    actor.require(Right.READ_AGENT)
    units = Sum("units", default=0)
    return {pool: queues.entries(pool).aggregate(total=units)["total"] for pool in queues.pools_with_queues()}


def _totals() -> Counter[str]:
    return Counter(Cluster.objects.values_list("counters", flat=True).get())
