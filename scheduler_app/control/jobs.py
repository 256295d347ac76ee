"""Submitting, planning, stopping and finding jobs."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from scheduler_app.control import allocations, evaluations, snapshots
from scheduler_app.control.database import snapshot
from scheduler_app.control.errors import BusyError, ConflictError, DeniedError, NotFoundError, RefusedError
from scheduler_app.control.planning import Planner
from scheduler_app.control.rights import ALL_NAMESPACES, Actor, Right
from scheduler_app.control.writing import Change, write
from scheduler_app.models import Allocation, Evaluation, Job, JobVersion, Namespace, NodePool
from scheduler_app.models.evaluation import Trigger
from scheduler_app.scheduling.plan import Plan
from scheduler_app.scheduling.state import JobSubject
from scheduler_app.spec import job as spec
from scheduler_app.spec.canonical import load_job
from scheduler_app.spec.diff import diff_jobs
from scheduler_app.spec.errors import SpecError
from scheduler_app.spec.wire import Json

VICTIMS_LISTED = 5_000
VERSIONS_KEPT = 50  # And any older one that an allocation still points to.

_dry_runs = threading.Semaphore(2)


@dataclass(frozen=True)
class Accepted:
    job: Job
    index: int
    evaluation: Evaluation | None  # A periodic or parameterized job has none.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    diff: Json
    job_modify_index: int  # Pass it to `submit` to be sure that the job has not changed since.
    warnings: tuple[str, ...]

    def victims(self, actor: Actor) -> QuerySet[Allocation]:
        """Those of the plan's evictions that the actor may know about."""
        evicted = [eviction.tenant.id for eviction in self.plan.evictions[:VICTIMS_LISTED]]
        return allocations.visible(actor, ALL_NAMESPACES).filter(id__in=evicted).order_by("job__slug", "group", "index")


def visible(actor: Actor, namespace: str) -> QuerySet[Job]:
    return _jobs().filter(actor.within(Right.LIST_JOBS, namespace, field="namespace"))


def find(actor: Actor, namespace: str, slug: str) -> Job | None:
    actor.require(Right.READ_JOB, namespace)
    return _find(namespace, slug)


def get(actor: Actor, namespace: str, slug: str) -> Job:
    return _found(find(actor, namespace, slug))


def validate(actor: Actor, written: Json) -> tuple[str, ...]:
    """Raise as `submit` would, or return its warnings."""
    loaded = load_job(written)
    actor.require(Right.READ_JOB, loaded.job.namespace)
    return loaded.warnings + _check_against_cluster(loaded.job)


def submit(
    actor: Actor,
    written: Json,
    *,
    source: Json | None = None,
    check_index: int | None = None,
    eval_priority: int = 0,
) -> Accepted:
    """Store the job, as a new version if it differs from the latest, and have it evaluated."""
    loaded = load_job(written)
    wanted = loaded.job
    actor.require(Right.SUBMIT_JOB, wanted.namespace)
    with write() as change:
        if snapshots.scheduler_config().reject_job_registration and not actor.may(Right.MANAGE):
            raise DeniedError("Job registration is disabled by the scheduler configuration")
        warnings = loaded.warnings + _check_against_cluster(wanted)
        job = _find(wanted.namespace, wanted.id)
        if check_index is not None:
            _enforce_index(job, check_index)
        _check_update(job, wanted)
        changed = job is None or job.latest.spec != wanted
        job = job or Job(namespace=wanted.namespace, slug=wanted.id, **change.created)
        if changed:
            _add_version(change, actor, job, wanted, source)
        change.touch_job(job)
        change.audit(actor, "submit job", job, f"version {job.latest.number}{'' if changed else ', unchanged'}")
        if wanted.is_template:
            return Accepted(job, change.index, None, warnings)
        evaluation = evaluations.enqueue(change, job, Trigger.JOB_REGISTER, priority=eval_priority)
        return Accepted(job, change.index, evaluation, warnings)


def dry_run(actor: Actor, written: Json) -> DryRun:
    """What submitting would do now, decided by the real scheduler. Nothing is stored."""
    loaded = load_job(written)
    wanted = loaded.job
    actor.require(Right.PLAN_JOB, wanted.namespace)
    now = time.time_ns()
    with _turn_to_plan(), snapshot():
        warnings = loaded.warnings + _check_against_cluster(wanted)
        job = _find(wanted.namespace, wanted.id)
        _check_update(job, wanted)
        subject = snapshots.subject(job, now, proposed=wanted) if job else JobSubject(wanted, 0)
        plan = Planner().plan(subject, now)
    diff = diff_jobs(job.latest.spec if job else None, wanted)
    return DryRun(plan, diff, job.latest.create_index if job else 0, warnings)


def stop(actor: Actor, namespace: str, slug: str, *, purge: bool = False, eval_priority: int = 0) -> Accepted:
    actor.require(Right.PURGE_JOB if purge else Right.STOP_JOB, namespace)
    with write() as change:
        job = _found(_find(namespace, slug))
        if not job.stopped:
            _add_version(change, actor, job, job.latest.spec.model_copy(update={"stop": True}), job.latest.submission)
        if purge:
            hide(change, [job])
        change.audit(actor, "purge job" if purge else "stop job", job)
        evaluation = evaluations.enqueue(change, job, Trigger.JOB_DEREGISTER, priority=eval_priority)
        return Accepted(job, change.index, evaluation)


def start(actor: Actor, namespace: str, slug: str) -> Accepted:
    """Run a stopped job again."""
    actor.require(Right.SUBMIT_JOB, namespace)
    latest = _found(_find(namespace, slug)).latest
    written = latest.spec.model_copy(update={"stop": False}).model_dump(mode="json")
    return submit(actor, written, source=latest.submission, check_index=latest.create_index)


def evaluate(actor: Actor, namespace: str, slug: str, *, force_reschedule: bool = False) -> Accepted:
    actor.require(Right.EVALUATE_JOB, namespace)
    with write() as change:
        job = _found(_find(namespace, slug))
        if job.is_template:
            raise RefusedError("can't evaluate a periodic or parameterized job")
        change.audit(actor, "evaluate job", job, "force reschedule" if force_reschedule else "")
        evaluation = evaluations.enqueue(change, job, Trigger.JOB_REGISTER, force_reschedule=force_reschedule)
        return Accepted(job, change.index, evaluation)


def hide(change: Change, jobs: Iterable[Job]) -> None:
    """Purge jobs that are stopped or dead. Retention deletes their rows."""
    for job in jobs:
        job.purged = True
        job.save(update_fields=["purged"])
        change.touch_job(job)


@contextmanager
def _turn_to_plan() -> Iterator[None]:
    """A dry run plans in the web process, so a few huge ones must not take all its threads."""
    if not _dry_runs.acquire(timeout=1):
        raise BusyError("other dry runs are in progress; try again in a moment")
    try:
        yield
    finally:
        _dry_runs.release()


def _jobs() -> QuerySet[Job]:
    return Job.objects.filter(purged=False).select_related("current").defer("current__submission")


def _find(namespace: str, slug: str) -> Job | None:
    return _jobs().filter(namespace=namespace, slug=slug).first()


def _found(job: Job | None) -> Job:
    if job is None:
        raise NotFoundError("job")
    return job


def _add_version(change: Change, actor: Actor, job: Job, wanted: spec.Job, source: Json | None) -> None:
    number = job.current.number + 1 if job.current else 0
    job.type, job.priority, job.node_pool = wanted.type, wanted.priority, wanted.node_pool
    job.stopped, job.is_template = wanted.stop, wanted.is_template
    if job.pk is None:
        job.save()
    job.current = JobVersion.objects.create(
        job=job,
        number=number,
        document=wanted.model_dump_json(),
        submitted_by=actor.name,
        submission=source,
        create_index=change.index,
        create_time=change.now,
    )
    job.save()
    if number >= VERSIONS_KEPT:
        in_use = Exists(Allocation.objects.filter(version=OuterRef("pk")))
        job.versions.filter(~in_use, number__lte=number - VERSIONS_KEPT).delete()


def _check_against_cluster(wanted: spec.Job) -> tuple[str, ...]:
    """Raises, or returns warnings."""
    namespace = Namespace.objects.filter(name=wanted.namespace).first()
    if namespace is None:
        raise SpecError(f'namespace: "{wanted.namespace}" does not exist')
    if not NodePool.objects.filter(name=wanted.node_pool).exists():
        raise SpecError(f'node_pool: "{wanted.node_pool}" does not exist')
    if problems := [
        f'group "{group.name}", task "{task.name}": driver: "{task.driver}" is not enabled in namespace '
        f'"{namespace.name}" (see its Capabilities.EnabledTaskDrivers)'
        for group in wanted.task_groups
        for task in group.tasks
        if not namespace.allows(task.driver)
    ]:
        raise SpecError(*problems)
    limited = [task.name for group in wanted.task_groups for task in group.tasks if task.resources.memory_max_mb]
    if limited and not snapshots.scheduler_config().memory_oversubscription_enabled:
        return (f'task "{limited[0]}": resources.memory_max: is ignored until memory oversubscription is switched on',)
    return ()


def _check_update(job: Job | None, wanted: spec.Job) -> None:
    if job is None:
        return
    if job.type != wanted.type:
        raise SpecError(f'type: cannot update job from type "{job.type}" to "{wanted.type}"; purge it first')
    if job.is_template != wanted.is_template:
        raise SpecError("periodic, parameterized: cannot be added to a job or removed from it; purge it first")


def _enforce_index(job: Job | None, expected: int) -> None:
    actual = job.latest.create_index if job else 0
    if actual == expected:
        return
    if job is None:
        reason = "job does not exist"
    else:
        reason = f"job exists with conflicting job modify index: {actual}" if expected else "job already exists"
    raise ConflictError(f"Enforcing job modify index {expected}: {reason}")
