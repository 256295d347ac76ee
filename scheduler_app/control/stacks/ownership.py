"""What belonging to a stack means for a job: it drifts when edited, and runs only where its files are."""

from django.db.models import QuerySet

from scheduler_app.control.prepared import prepared
from scheduler_app.control.stacks.results import Result
from scheduler_app.control.writing import Change
from scheduler_app.models import Copy, Job, StackResource
from scheduler_app.scheduling.stacks import Outcome
from scheduler_app.spec import job as spec
from scheduler_app.spec.protocol import Difference
from scheduler_app.spec.stack import job_target
from scheduler_app.spec.stack_diff import as_scaled, job_differences

EDITED = "the job was changed outside the stack"


def owner(job: Job, *, of_parent: bool = False) -> StackResource | None:
    return _resource(job_target(job.namespace, job.parent_slug if of_parent else job.slug)).first()


@prepared
def _resource(target: str) -> QuerySet[StackResource]:
    return StackResource.objects.filter(target=target, removed=False).select_related("stack").order_by("pk")


def drift_of(job: Job | None, resource: StackResource) -> tuple[Difference, ...]:
    live = job.latest.spec if job and not job.purged else None
    return job_differences(live, as_scaled(spec.Job.model_validate(resource.intent), live))


def runs_once(job: spec.Job) -> bool:
    return job.type.runs_to_completion and not job.is_template


def note_edit(change: Change, job: Job) -> tuple[str, ...]:
    """The job has been submitted, scaled or stopped. Returns a warning if it now differs from its stack."""
    if (resource := owner(job)) is None:
        return ()
    copy, stack, found = Copy.objects.get(resource=resource), resource.stack, drift_of(job, resource)
    if copy.outcome == Outcome.DEPLOYED and runs_once(spec.Job.model_validate(resource.intent)):
        return ()  # It has done its work, whatever becomes of the job.
    if found and copy.outcome in (Outcome.DEPLOYED, Outcome.DRIFTED):
        Result(Outcome.DRIFTED, EDITED, found).write_to(copy)
    elif copy.outcome == Outcome.DRIFTED:
        copy.job, copy.watched_since = job, change.index  # It is deployed again once it is healthy.
    copy.save()
    change.touch_stack(stack)
    stack.save(update_fields=["modify_index", "modify_time"])
    warning = f'this job belongs to stack "{stack.name}", and now differs from it; a repair of the stack undoes that'
    return (warning,) if found else ()


def nodes_with_files(job: Job) -> dict[str, frozenset[str]]:
    """For each file or directory that the job or its parent requires, the nodes on which it is deployed."""
    if not (job.owned or job.parent_slug) or (resource := owner(job, of_parent=bool(job.parent_slug))) is None:
        return {}
    needed = resource.stack.resources.filter(key__in=resource.requires).exclude(selector="").only("key")
    deployed = Copy.objects.filter(outcome=Outcome.DEPLOYED).values_list("node_id", flat=True)
    return {each.key: frozenset(deployed.filter(resource=each)) for each in needed}
