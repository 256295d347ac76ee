"""Deployments, and the record of scaling."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from scheduler_app.admin.base import StateAdmin, by_id
from scheduler_app.admin.columns import (
    CREATED,
    SHORT_ID,
    STAMPS,
    brief,
    job_page,
    link,
    pretty,
    reference,
    related,
    when,
)
from scheduler_app.admin.filters import AgeFilter, by_name
from scheduler_app.control import deployments
from scheduler_app.models import Allocation, Deployment, Evaluation, Namespace

_JOB = link("job", "job")
_BY_JOBS_NAMESPACE = by_name("job__namespace", Namespace)


class DeploymentAdmin(StateAdmin):
    list_display = (SHORT_ID, _JOB, link("version", "version"), "status", brief("description", "description"), CREATED)
    list_filter = ("status", _BY_JOBS_NAMESPACE, AgeFilter)
    list_select_related = ("job", "version")
    deferred = ("progress", "version__document", "version__submission")
    ordering = ("-create_index", "-id")
    search_fields = ("^id", "job__slug")
    fields = (
        *("id", ("job", "version"), "status", "description", when("deadline", "fails without progress at")),
        *(related((Allocation, "deployment")), pretty("progress", "groups"), *STAMPS),
    )
    actions = ("promote", "pause", "resume", "fail")
    audited = True

    def view_on_site(self, deployment: Deployment) -> str:
        return job_page(deployment.job, "/deployments")

    def audit_filter(self, row: Deployment) -> dict[str, str]:
        return {"target": str(row.job), "detail__startswith": row.id}

    @admin.action(description="Promote")
    def promote(self, request: HttpRequest, queryset: QuerySet[Deployment]) -> None:
        self.apply(request, self.selected(request, queryset), "Promoted", by_id(deployments.promote))

    @admin.action(description="Pause")
    def pause(self, request: HttpRequest, queryset: QuerySet[Deployment]) -> None:
        self.apply(request, self.selected(request, queryset), "Paused", by_id(deployments.pause))

    @admin.action(description="Resume")
    def resume(self, request: HttpRequest, queryset: QuerySet[Deployment]) -> None:
        self.apply(request, self.selected(request, queryset), "Resumed", by_id(deployments.pause, paused=False))

    @admin.action(description="Fail")
    def fail(self, request: HttpRequest, queryset: QuerySet[Deployment]) -> HttpResponse | None:
        rows = self.selected(request, queryset)
        warning = "A failed deployment cannot be resumed. With auto_revert, its job goes back to its stable version."
        if question := self.confirmation(request, rows, "Fail", warning):
            return question
        self.apply(request, rows, "Failed", by_id(deployments.fail))
        return None


class ScalingEventAdmin(StateAdmin):
    list_display = ("__str__", _JOB, "previous_count", "count", brief("message", "message"), "error", CREATED)
    list_filter = ("error", _BY_JOBS_NAMESPACE, AgeFilter)
    list_select_related = ("job",)
    deferred = ("meta",)
    search_fields = ("job__slug", "group", "message")
    fields = (
        *("job", "group", ("previous_count", "count"), "message", "error", pretty("meta", "meta")),
        *(reference("evaluation_id", "evaluation", Evaluation), (CREATED, "create_index")),
    )
