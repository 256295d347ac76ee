"""Nodes and their events."""

from scheduler_app.admin.base import StateAdmin
from scheduler_app.admin.columns import STAMPS, link, pretty, reference, related, when
from scheduler_app.admin.filters import AgeFilter, by_name
from scheduler_app.models import Allocation, Node, NodeEvent, NodePool

_POOL = reference("node_pool", "node pool", NodePool)
_SINCE = when("status_time", "since")
_TIME = when("create_time", "time")


class NodeAdmin(StateAdmin):
    list_display = ("name", "status", _SINCE, "datacenter", _POOL, "cpu", "memory_mb")
    list_filter = ("status", "datacenter", by_name("node_pool", NodePool))
    deferred = ("document",)
    ordering = ("name", "id")
    search_fields = ("name", "^id", "datacenter")
    fields = (
        *("id", "name", ("status", _SINCE), when("heartbeat_deadline", "heartbeat due"), "datacenter"),
        (_POOL, "bound_pool"),
        ("cpu", "memory_mb", "disk_mb"),
        related((Allocation, "node"), (NodeEvent, "node")),
        *(pretty("document", "as reported"), "stamp", *STAMPS),
    )

    def view_on_site(self, node: Node) -> str:
        return f"/ui/nodes/{node.id}"


class NodeEventAdmin(StateAdmin):
    list_display = ("message", link("node", "node"), _TIME)
    list_filter = (AgeFilter,)
    list_select_related = ("node",)
    deferred = ("node__document",)
    search_fields = ("message", "node__name", "^node__id")
    fields = ("node", "message", _TIME, "create_index")
