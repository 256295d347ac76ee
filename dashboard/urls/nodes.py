from django.urls import path
from django.views.generic import RedirectView

from dashboard.views import nodes

urlpatterns = [
    path("ui/nodes", nodes.index, name="nodes"),
    path("ui/nodes/join", nodes.join, name="join"),
    path("ui/nodes/<node_id>", nodes.detail, name="node"),
    path("ui/nodes/<node_id>/drain", nodes.drain, name="drain"),
    path("ui/nodes/<node_id>/cancel-drain", nodes.cancel_drain, name="cancel_drain"),
    path("ui/nodes/<node_id>/eligible", nodes.set_eligibility, {"eligible": True}, name="mark_eligible"),
    path("ui/nodes/<node_id>/ineligible", nodes.set_eligibility, {"eligible": False}, name="mark_ineligible"),
    path("ui/nodes/<node_id>/pause-lane", nodes.set_lane_paused, {"paused": True}, name="pause_lane"),
    path("ui/nodes/<node_id>/resume-lane", nodes.set_lane_paused, {"paused": False}, name="resume_lane"),
    # Addresses that the nomad CLI prints.
    path("ui/clients", RedirectView.as_view(pattern_name="dashboard:nodes")),
    path("ui/clients/<node_id>", RedirectView.as_view(pattern_name="dashboard:node")),
]
