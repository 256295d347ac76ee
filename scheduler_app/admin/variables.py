"""Variables, by their metadata alone."""

from scheduler_app.admin.base import StateAdmin
from scheduler_app.admin.columns import MODIFIED, STAMPS


class VariableAdmin(StateAdmin):
    audited = True
    list_display = ("path", "namespace", MODIFIED)
    search_fields = ("path", "namespace")
    fields = ("path", "namespace", *STAMPS)
    deferred = ("sealed",)
