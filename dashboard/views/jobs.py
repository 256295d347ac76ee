"""The list of jobs, and one job's pages and actions."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from django.contrib import messages
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from dashboard.diffs import diff_lines
from dashboard.filters import Filters
from dashboard.pages import Context, action, job_url, page, paged
from dashboard.topics import HOLDUPS
from dashboard.victims import EVICTED
from dashboard.views.allocations import live_first, output_of
from scheduler_app import bus
from scheduler_app.bus import Table
from scheduler_app.control import allocations, evaluations, jobs
from scheduler_app.control.database import snapshot
from scheduler_app.control.rights import ALL_NAMESPACES, Actor, Right
from scheduler_app.control.status import Summary, summarize, with_status
from scheduler_app.control.why import why
from scheduler_app.models import Allocation, Job
from scheduler_app.models.allocation import UNREPLACED_VICTIM
from scheduler_app.models.job import JobStatus
from scheduler_app.spec.allocation import ClientStatus, DesiredStatus
from scheduler_app.spec.diff import diff_jobs
from scheduler_app.spec.job import JobType

_STATUSES = {"running": JobStatus.RUNNING, "pending": JobStatus.PENDING, "ended": JobStatus.DEAD}
_ALLOCATIONS_ON_OVERVIEW = 10


@dataclass(frozen=True)
class JobRow:
    job: Job
    status: str
    summary: Summary


@page
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    filters = Filters(request, "Search by job ID")
    namespaces = actor.namespaces(Right.LIST_JOBS)
    found = jobs.visible(actor, filters.choose("namespace", namespaces) or ALL_NAMESPACES)
    if status := filters.choose("status", _STATUSES):
        found = with_status(found, _STATUSES[status]) if status in _STATUSES else found.none()
    if job_type := filters.choose("type", JobType):
        found = found.filter(type=job_type)
    if filters.search:
        found = found.filter(slug__icontains=filters.search)
    # Not by last change: rows would jump from under the pointer.
    shown = paged(request, found.order_by("-pk"))
    context = {
        "topics": [Table.JOBS, HOLDUPS],
        "filters": filters,
        "page": shown,
        "rows": _rows(list(shown)),
        "namespaces": namespaces,
        "may_submit": bool(actor.namespaces(Right.SUBMIT_JOB)),
        "may_plan": bool(actor.namespaces(Right.PLAN_JOB)),
    }
    return render(request, "dashboard/jobs.html", context)


@page
def overview(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    job = jobs.get(actor, namespace, slug)
    latest = list(_allocations(actor, job)[:_ALLOCATIONS_ON_OVERVIEW])
    context = _frame(job, "overview")
    counts: dict[str, Counter[str]] = context["row"].summary.groups
    context |= {
        "why": why(job),
        "groups": [(group, counts.get(group.name, Counter())) for group in job.latest.spec.task_groups],
        "allocations": latest,
        "has_more": len(latest) == _ALLOCATIONS_ON_OVERVIEW,
        "output": output_of(actor, latest[0]) if latest else None,
    }
    return render(request, "dashboard/job_overview.html", context)


@page
def allocation_list(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    job = jobs.get(actor, namespace, slug)
    found = _allocations(actor, job)
    filters = Filters(request, "Search by allocation ID")
    evicted = Q(desired_status=DesiredStatus.EVICT)
    if status := filters.choose("status", (*ClientStatus, EVICTED)):
        found = found.filter(evicted if status == EVICTED else Q(client_status=status) & ~evicted)
    if group := filters.choose("group", (group.name for group in job.latest.spec.task_groups)):
        found = found.filter(group=group)
    if filters.search:
        found = found.filter(id__istartswith=filters.search)
    context = _frame(job, "allocations") | {"filters": filters, "page": paged(request, found)}
    return render(request, "dashboard/job_allocations.html", context)


@page
def evaluation_list(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    job = jobs.get(actor, namespace, slug)
    found = evaluations.visible(actor, namespace).filter(job=job).order_by("-create_index", "-id")
    context = _frame(job, "evaluations") | {"page": paged(request, found)}
    return render(request, "dashboard/job_evaluations.html", context)


@page
def versions(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    job = jobs.get(actor, namespace, slug)
    kept = list(job.versions.defer("submission").order_by("-number"))
    history = [
        (new, old, diff_lines(diff_jobs(old.spec, new.spec)) if old else []) for new, old in zip_longest(kept, kept[1:])
    ]
    return render(request, "dashboard/job_versions.html", _frame(job, "versions") | {"history": history})


@page
def definition(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    job = jobs.get(actor, namespace, slug)
    canonical = json.dumps(job.latest.spec.model_dump(mode="json"), indent=2, ensure_ascii=False)
    context = _frame(job, "definition") | {"submission": job.latest.submission, "canonical": canonical}
    return render(request, "dashboard/job_definition.html", context)


@page
def without_namespace(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    return redirect(job_url(jobs.get(actor, request.GET.get("namespace") or "default", slug)))


@action
def start(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    accepted = jobs.start(actor, namespace, slug)
    for warning in accepted.warnings:
        messages.warning(request, warning)
    return redirect(job_url(accepted.job))


@action
def evaluate(_request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    return redirect(f"{job_url(jobs.evaluate(actor, namespace, slug).job)}/evaluations")


@action
def stop(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    return redirect(job_url(jobs.stop(actor, namespace, slug).job))


@action
def purge(request: HttpRequest, actor: Actor, slug: str, namespace: str) -> HttpResponse:
    jobs.stop(actor, namespace, slug, purge=True)
    messages.success(request, f"Purged {slug}.")
    return redirect("dashboard:jobs")


def _frame(job: Job, tab: str) -> Context:
    return {
        "topics": [bus.job_topic(job.namespace, job.slug), HOLDUPS],
        "job": job,
        "spec": job.latest.spec,
        "row": _rows([job])[0],
        "tab": tab,
    }


def _allocations(actor: Actor, job: Job) -> QuerySet[Allocation]:
    return live_first(allocations.visible(actor, job.namespace).filter(job=job))


def _summaries(shown: Sequence[Job]) -> dict[int, Summary]:
    """Until it is replaced, an evicted allocation must not pass for completed work."""
    victims = Allocation.objects.filter(UNREPLACED_VICTIM, job__in=shown).values_list("job", "group", "client_status")
    with snapshot():
        summaries = summarize(shown)
        for key, group, status, count in victims.annotate(Count("pk")):
            summaries[key].groups[group] += Counter({status: -count, EVICTED: count})
    return summaries


def _rows(shown: Sequence[Job]) -> list[JobRow]:
    """Nomad calls a job "dead" however it ended. A person wants to know which way."""
    summaries = _summaries(shown)
    unreplaced = Allocation.objects.filter(
        job__in=shown,
        version__in=[job.latest for job in shown],
        client_status__in=[ClientStatus.FAILED, ClientStatus.LOST],
        next_id="",
    )
    failed = set(unreplaced.values_list("job", flat=True).distinct())

    def status(job: Job) -> str:
        if summaries[job.pk].status != JobStatus.DEAD:
            return summaries[job.pk].status
        if job.stopped:
            return "stopped"
        if job.pk in failed:
            return "failed"
        return "complete" if JobType(job.type).runs_to_completion else "idle"

    return [JobRow(job, status(job), summaries[job.pk]) for job in shown]
