from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from scheduler_app.api.shapes.common import indexes, query_meta
from scheduler_app.control.jobs import Accepted, DryRun
from scheduler_app.control.status import QUEUED, Summary, summarize
from scheduler_app.control.why import Answer
from scheduler_app.models import Job, JobVersion
from scheduler_app.spec.allocation import ClientStatus
from scheduler_app.spec.wire import Json, wire_name

_SUMMARY_COLUMNS = {
    "Queued": QUEUED,
    "Starting": ClientStatus.PENDING,
    "Running": ClientStatus.RUNNING,
    "Complete": ClientStatus.COMPLETE,
    "Failed": ClientStatus.FAILED,
    "Lost": ClientStatus.LOST,
    "Unknown": "unknown",
}
# What the nomad CLI calls each kind of change in a diff.
_UPDATE_NAMES = {
    "place": "create",
    "stop": "destroy",
    "in_place_update": "in-place update",
    "destructive_update": "create/destroy update",
    "ignore": "ignore",
    "preemptions": "preemption",
}


def full(job: Job, version: JobVersion, status: str) -> Json:
    return {
        **version.spec.model_dump(mode="json"),
        **_state(job, version, status),
        "Version": version.number,
        "Stable": False,
        "Dispatched": False,
    }


def stubs(jobs: Iterable[Job]) -> list[Json]:
    page = list(jobs)
    summaries = summarize(page)
    return [_stub(job, summaries[job.pk]) for job in page]


def filterable(jobs: Iterable[Job]) -> list[Json]:
    """As in Nomad, a filter sees the whole job, although the list gives stubs."""
    page = list(jobs)
    return [stub | full(job, job.latest, stub["Status"]) for job, stub in zip(page, stubs(page), strict=True)]


def summary(job: Job, counted: Summary) -> Json:
    return {
        "JobID": job.slug,
        "Namespace": job.namespace,
        "Summary": {
            group: {column: counts[key] for column, key in _SUMMARY_COLUMNS.items()}
            for group, counts in counted.groups.items()
        },
        "Children": {"Pending": 0, "Running": 0, "Dead": 0},
        **indexes(job),
    }


def submission(job: Job, version: JobVersion) -> Json:
    return {
        **version.submission,
        "JobID": job.slug,
        "Namespace": job.namespace,
        "Version": version.number,
        "JobModifyIndex": version.create_index,
    }


def accepted(result: Accepted) -> Json:
    return {
        "EvalID": result.evaluation.id if result.evaluation else "",
        "EvalCreateIndex": result.index if result.evaluation else 0,
        "JobModifyIndex": result.job.latest.create_index,
        "Warnings": warnings(result.warnings),
        **query_meta(result.index),
    }


def dry_run(result: DryRun, victims: list[Json], *, with_diff: bool) -> Json:
    changes = {group: asdict(counts) for group, counts in result.plan.changes.items()}
    groups = [
        {**group, "Updates": {_UPDATE_NAMES[kind]: n for kind, n in changes.get(group["Name"], {}).items() if n}}
        for group in result.diff["TaskGroups"] or ()
    ]
    return {
        "JobModifyIndex": result.job_modify_index,
        "Annotations": annotations(changes) | {"PreemptedAllocs": victims or None},
        "Diff": {**result.diff, "TaskGroups": groups} if with_diff else None,
        "FailedTGAllocs": {group: why.model_dump(mode="json") for group, why in result.plan.unplaced.items()} or None,
        "CreatedEvals": None,
        "NextPeriodicLaunch": None,
        "Warnings": warnings(result.warnings),
        "Index": result.job_modify_index,
    }


def annotations(changes: Mapping[str, Mapping[str, int]]) -> Json:
    never = dict.fromkeys(("Canary", "Migrate"), 0)
    updates = {group: never | {wire_name(kind): n for kind, n in counts.items()} for group, counts in changes.items()}
    return {"DesiredTGUpdates": updates, "PreemptedAllocs": None}


def warnings(messages: Sequence[str]) -> str:
    if not messages:
        return ""
    heading = "1 warning:" if len(messages) == 1 else f"{len(messages)} warnings:"
    return "\n".join([heading, "", *(f"* {message}" for message in messages)])


def why(job: Job, answer: Answer) -> Json:
    return {
        "JobID": job.slug,
        "Namespace": job.namespace,
        "Status": answer.status,
        "Waiting": answer.waiting,
        "Reasons": [{"Group": each.group, "Summary": each.summary, "Details": each.details} for each in answer.reasons],
    }


def _state(job: Job, version: JobVersion, status: str) -> Json:
    return {
        "ParentID": "",
        "Status": status,
        "StatusDescription": "",
        "SubmitTime": version.create_time,
        "JobModifyIndex": version.create_index,
        **indexes(job),
    }


def _stub(job: Job, counted: Summary) -> Json:
    spec = job.latest.spec
    return {
        "ID": job.slug,
        "Name": spec.name,
        "Namespace": job.namespace,
        "Type": job.type,
        "Priority": job.priority,
        "Datacenters": spec.datacenters,
        "NodePool": job.node_pool,
        "Meta": spec.meta,
        "Stop": job.stopped,
        "Periodic": spec.periodic is not None,
        "ParameterizedJob": spec.parameterized_job is not None,
        "JobSummary": summary(job, counted),
        **_state(job, job.latest, counted.status),
    }
