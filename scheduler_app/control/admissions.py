"""Moving the pools' queues. It is done under the write lock, so one decision is made at a time."""

import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from scheduler_app.control import evaluations, metrics, plans, queues, snapshots
from scheduler_app.control.queues import PoolQueue
from scheduler_app.control.writing import Change, write
from scheduler_app.models import Cluster, Evaluation, Job, Worker
from scheduler_app.models.evaluation import EvalStatus, Trigger
from scheduler_app.models.worker import Wanted, leased_evaluations
from scheduler_app.scheduling.capacity import free_slots, members_of
from scheduler_app.scheduling.queue import Entry, Unit, evicting, fewest_victims
from scheduler_app.scheduling.scheduler import schedule
from scheduler_app.spec.job import JobType

logger = logging.getLogger(__name__)

# Every writer waits meanwhile, so a pass ends after this many plans, and another follows.
PLANS_PER_PASS = 32


def any_due() -> bool:
    return Cluster.objects.values_list("queues_due", flat=True).get() and _is_scheduling()


def run_if_due() -> bool:
    """True if anything was admitted."""
    if not any_due():
        return False
    with write() as change:
        return run(change, {})


def run(change: Change, causes: Mapping[int, Evaluation]) -> bool:
    """`causes` are the evaluations that this commit has finished, by job. What starts at once counts as theirs."""
    if not (change.cluster.queues_due and _is_scheduling()):
        return False
    turn = _Pass(change, causes)
    finished = [
        turn.advance(PoolQueue(pool, settings, turn.view))
        for pool, settings in queues.pools_with_queues().items()
        if queues.entries(pool).exists()
    ]
    change.cluster.queues_due = not all(finished)
    change.cluster.save(update_fields=["queues_due"])
    return turn.plans > 0


def _is_scheduling() -> bool:
    types = Worker.objects.filter(wanted=Wanted.RUN).values_list("types", flat=True).first() or ()
    return JobType.BATCH in types and not snapshots.scheduler_config().pause_eval_broker


class _Pass:
    def __init__(self, change: Change, causes: Mapping[int, Evaluation]) -> None:
        self._change, self._causes = change, causes
        self._config = snapshots.scheduler_config()
        self._busy = set(leased_evaluations().values_list("job", flat=True))
        self.view = snapshots.cluster_view().view.patched((), snapshots.usage_of(change.touched_nodes))
        self.plans = 0

    def advance(self, queue: PoolQueue) -> bool:
        """False if there may be more to do."""
        refused: set[tuple[int, str]] = set()  # Their own job's plan did not place them after all.
        evictor = None
        for _ in range(PLANS_PER_PASS):
            waiting = (each for each in queue.line.in_turn() if (each.work.job_key, each.work.group) not in refused)
            if (turn := self._next(queue, waiting)) is None:
                return True
            entry, victims = turn
            # A worker's plan for that job would be out of date, and victims must rejoin the queue before others go.
            if entry.work.job_key in self._busy or evictor not in (None, entry.work):
                return False
            if units := self._admit(entry, 1 if victims else queue.line.quota(entry), victims):
                queue.line.admitted(entry, units, victims)
                evictor = entry.work if victims else evictor
                self.plans += 1
            else:
                refused.add((entry.work.job_key, entry.work.group))
        return False

    def _next(self, queue: PoolQueue, waiting: Iterator[Entry]) -> tuple[Entry, Sequence[Unit]] | None:
        if (head := next(waiting, None)) is None:
            return None
        if queue.fits(head, self.view):
            return head, ()
        for node_id in ("", *queue.line.victim_nodes(head)):
            if victims := fewest_victims(self.view, queue.line.victims_for(head, node_id), partial(queue.fits, head)):
                return head, victims
        free = free_slots(self.view, queue.pool)
        backfill = (each for each in waiting if each.work.preemptible and each.slots <= free)
        return next(((each, ()) for each in backfill if queue.fits(each, self.view)), None)

    def _admit(self, entry: Entry, quota: int, victims: Sequence[Unit]) -> int:
        """How many units were placed. One job's error holds up no other."""
        try:
            with write():
                return self._place(entry, quota, victims)
        except Exception:
            logger.exception("could not admit group %s of job %d", entry.work.group, entry.work.job_key)
            return 0

    def _place(self, entry: Entry, quota: int, victims: Sequence[Unit]) -> int:
        change, name = self._change, entry.work.group
        job = Job.objects.select_related("current").defer("current__submission").get(pk=entry.work.job_key)
        cause = self._cause(job)
        subject = snapshots.subject(job, change.now, force_reschedule=cause.force_reschedule)
        view = self.view.without(tenant for unit in victims for tenant in unit.tenants)
        plan = schedule(view, replace(subject, quotas={name: quota}), change.now, secrets.randbits(128), self._config)
        placed = sum(placement.group == name for placement in plan.placements)
        if victims and not placed:
            return 0
        if victims:
            plan = evicting(plan, name, victims, "GPUs" if entry.slots else "room")
        committed = plans.commit(change, cause, plan)
        assert committed.whole, "the view is exact under the write lock"
        evaluations.complete(change, cause, plan, change.index)
        metrics.count(change, committed.placements, committed.evictions, None)
        self.view = self.view.after(plan)
        group = subject.job.group(name)
        return placed // members_of(subject.job, group) if placed and group else 0

    def _cause(self, job: Job) -> Evaluation:
        blocked = job.evaluations.filter(status=EvalStatus.BLOCKED)
        if cause := self._causes.get(job.pk):
            blocked.filter(create_index=self._change.index).delete()  # Nobody has seen it yet.
        cause = cause or blocked.first() or evaluations.enqueue(self._change, job, Trigger.QUEUED_ALLOCS)
        cause.job = job
        return cause
