"""What a scheduler worker does: claim a batch of evaluations, plan them on a snapshot, and commit the plans."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from scheduler_app.control import evaluations, leases, plans, snapshots
from scheduler_app.control.database import snapshot
from scheduler_app.control.writing import Change, write
from scheduler_app.models import Evaluation, Job
from scheduler_app.scheduling.plan import Plan
from scheduler_app.scheduling.scheduler import schedule
from scheduler_app.spec.job import JobType

logger = logging.getLogger(__name__)

BATCH_SIZE = 32
# Every writer waits for a commit, so a batch is cut short once its plans change this many allocations.
COMMIT_SIZE = 1_000


@dataclass
class Work:
    """A leased evaluation on its way through a batch."""

    evaluation: Evaluation
    plan: Plan = field(default_factory=Plan)
    snapshot_index: int = 0
    fruitless_attempts: int = 0
    settled: bool = False
    raised: bool = False

    @property
    def attempt_limit(self) -> int:
        return 2 if JobType(self.evaluation.type).runs_to_completion else 5


def run_batch(limit: int = BATCH_SIZE) -> bool:
    """False if there was nothing to do."""
    batch = [Work(evaluation) for evaluation in leases.claim(limit)]
    try:
        while remaining := [work for work in batch if not (work.settled or work.raised)]:
            commit(plan(remaining))
    except Exception:
        leases.hand_back([work.evaluation for work in batch])
        raise
    if raised := [work.evaluation for work in batch if work.raised]:
        leases.hand_back(raised)
    return bool(batch)


def plan(batch: Sequence[Work]) -> list[Work]:
    """Plan the head of the batch, in order, each as if those before it had been committed."""
    planned: list[Work] = []
    size = 0
    with snapshot():
        current = snapshots.cluster_view()
        view = current.view
        jobs = Job.objects.select_related("current").defer("current__submission")
        by_key = jobs.in_bulk({work.evaluation.job_id for work in batch})
        for work in batch:
            with _contained(work):
                evaluation = work.evaluation
                evaluation.job = by_key[evaluation.job_id]
                now = time.time_ns()
                subject = snapshots.subject(evaluation.job, now, force_reschedule=evaluation.force_reschedule)
                work.plan, work.snapshot_index = schedule(view, subject, now, secrets.randbits(128)), current.index
                planned.append(work)
                size += len(work.plan.placements) + len(work.plan.stops) + len(work.plan.updates)
                if size >= COMMIT_SIZE or work is batch[-1]:
                    break
                view = view.after(work.plan)
    return planned


def commit(batch: Sequence[Work]) -> None:
    """Whatever is neither settled nor has raised afterwards needs a new plan."""
    with write() as change:
        current_versions = leases.still_held([work.evaluation for work in batch])
        as_planned = True
        for work in batch:
            evaluation, whole = work.evaluation, False
            if evaluation.id not in current_versions:
                logger.warning("evaluation %s: its lease has expired, so its plan is dropped", evaluation.id)
                work.settled = True
            # A plan is stale if its job has changed, or if it lacked room that an earlier plan did not take after all.
            elif current_versions[evaluation.id] == evaluation.job.current_id and (
                as_planned or not work.plan.unplaced
            ):
                with _contained(work), write():
                    whole = _commit_one(change, work)
            as_planned &= whole


def _commit_one(change: Change, work: Work) -> bool:
    admitted = plans.commit(change, work.evaluation, work.plan)
    if len(admitted.placements) == len(work.plan.placements):
        evaluations.complete(change, work.evaluation, work.plan, work.snapshot_index)
        work.settled = True
        return True
    work.fruitless_attempts = 0 if admitted.placements else work.fruitless_attempts + 1
    if work.fruitless_attempts >= work.attempt_limit:
        evaluations.give_up(change, work.evaluation, work.attempt_limit)
        work.settled = True
    return False


@contextmanager
def _contained(work: Work) -> Iterator[None]:
    """One evaluation's error fails only that one."""
    try:
        yield
    except Exception:
        logger.exception("evaluation %s failed", work.evaluation.id)
        work.raised = True
