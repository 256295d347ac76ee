"""Nodes and their events."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from scheduler_app.admin.base import StateAdmin, by_id
from scheduler_app.admin.columns import STAMPS, link, pretty, reference, related, when
from scheduler_app.admin.filters import AgeFilter, by_name
from scheduler_app.control import drains, strays
from scheduler_app.control.errors import RefusedError
from scheduler_app.control.rights import Actor
from scheduler_app.control.stacks import commands as stacks
from scheduler_app.models import Allocation, Exclusion, Node, NodeEvent, NodePool, Stray
from scheduler_app.spec.units import HOUR

_POOL = reference("node_pool", "node pool", NodePool)
_SINCE = when("status_time", "since")
_TIME = when("create_time", "time")


class NodeAdmin(StateAdmin):
    list_display = ("name", "status", _SINCE, "eligible", "draining", "datacenter", _POOL, "cpu", "memory_mb")
    list_filter = ("status", "eligible", "draining", "datacenter", by_name("node_pool", NodePool))
    deferred = ("document",)
    ordering = ("name", "id")
    search_fields = ("name", "^id", "datacenter")
    fields = (
        *("id", "name", ("status", _SINCE), when("heartbeat_deadline", "heartbeat due"), "datacenter"),
        (_POOL, "bound_pool"),
        *(("eligible", "draining", "lane_paused", "purged"), pretty("drain_document", "latest drain")),
        ("cpu", "memory_mb", "disk_mb"),
        related((Allocation, "node"), (NodeEvent, "node"), (Exclusion, "node")),
        *(pretty("document", "as reported"), "dynamic_meta", "stamp", *STAMPS),
    )
    actions = ("drain", "cancel_drain", "mark_eligible", "mark_ineligible", "pause_lane", "resume_lane")
    audited = True

    def view_on_site(self, node: Node) -> str:
        return f"/ui/nodes/{node.id}"

    @admin.action(description="Drain")
    def drain(self, request: HttpRequest, queryset: QuerySet[Node]) -> HttpResponse | None:
        rows = self.selected(request, queryset)
        warning = "Whatever has not left a node in an hour is stopped. Its page in the dashboard takes other deadlines."
        if question := self.confirmation(request, rows, "Drain", warning):
            return question
        self.apply(request, rows, "Draining", by_id(drains.start, deadline=HOUR))
        return None

    @admin.action(description="Cancel drain")
    def cancel_drain(self, request: HttpRequest, queryset: QuerySet[Node]) -> None:
        self.apply(request, self.selected(request, queryset), "Cancelled the drain of", _cancel)

    @admin.action(description="Mark eligible")
    def mark_eligible(self, request: HttpRequest, queryset: QuerySet[Node]) -> None:
        command = by_id(drains.set_eligibility, eligible=True)
        self.apply(request, self.selected(request, queryset), "Marked as eligible", command)

    @admin.action(description="Mark ineligible")
    def mark_ineligible(self, request: HttpRequest, queryset: QuerySet[Node]) -> None:
        command = by_id(drains.set_eligibility, eligible=False)
        self.apply(request, self.selected(request, queryset), "Marked as ineligible", command)

    @admin.action(description="Pause lane")
    def pause_lane(self, request: HttpRequest, queryset: QuerySet[Node]) -> None:
        self.apply(request, self.selected(request, queryset), "Paused the lane of", by_id(stacks.pause_lane))

    @admin.action(description="Resume lane")
    def resume_lane(self, request: HttpRequest, queryset: QuerySet[Node]) -> None:
        command = by_id(stacks.pause_lane, paused=False)
        self.apply(request, self.selected(request, queryset), "Resumed the lane of", command)


def _cancel(actor: Actor, node: Node) -> None:
    # Or "select all" would put every node that was set aside back to work.
    if not node.draining:
        raise RefusedError("this node is not draining")
    drains.cancel(actor, node.id)


class StrayAdmin(StateAdmin):
    list_display = ("__str__", "job_slug", "namespace", "group", link("node", "node"), "stopping")
    list_filter = ("stopping",)
    list_select_related = ("node",)
    deferred = ("node__document",)
    search_fields = ("^id", "job_slug", "node__name")
    fields = (
        *("id", "node", ("job_slug", "namespace"), ("group", "index"), ("cpu", "memory_mb", "disk_mb")),
        *(pretty("pinned", "ports, cores and devices"), "stopping", *STAMPS),
    )
    actions = ("stop",)

    def view_on_site(self, stray: Stray) -> str:
        return f"/ui/nodes/{stray.node_id}#strays"

    @admin.action(description="Stop")
    def stop(self, request: HttpRequest, queryset: QuerySet[Stray]) -> HttpResponse | None:
        rows = self.selected(request, queryset)
        if question := self.confirmation(request, rows, "Stop", "Nothing replaces a stray."):
            return question
        self.apply(request, rows, "Stopping", by_id(strays.stop))
        return None


class NodeEventAdmin(StateAdmin):
    list_display = ("message", link("node", "node"), _TIME)
    list_filter = (AgeFilter,)
    list_select_related = ("node",)
    deferred = ("node__document",)
    search_fields = ("message", "node__name", "^node__id")
    fields = ("node", "message", _TIME, "create_index")
