from django.contrib.auth.views import LogoutView
from django.urls import path, re_path
from django.views.generic import RedirectView

from dashboard.views import accounts, allocations, evaluations, jobs, nodes, settings, submit, workers

app_name = "dashboard"

# An ID may hold any character, but a namespace has neither "@" nor "/", so the last "@" always divides the two.
_JOB = r"^ui/jobs/(?P<slug>[\s\S]+)@(?P<namespace>[a-zA-Z0-9-]+)"

_to_jobs = RedirectView.as_view(pattern_name="dashboard:jobs")

urlpatterns = [
    path("", _to_jobs),
    path("ui/", _to_jobs),
    path("ui/login", accounts.SignIn.as_view(), name="login"),
    path("ui/login/<secret>", accounts.login_link),
    path("ui/logout", LogoutView.as_view(next_page="dashboard:login"), name="logout"),
    path("ui/password", accounts.password, name="password"),
    path("ui/jobs", jobs.index, name="jobs"),
    re_path(_JOB + r"\Z", jobs.overview),
    re_path(_JOB + r"/allocations\Z", jobs.allocation_list),
    re_path(_JOB + r"/evaluations\Z", jobs.evaluation_list),
    re_path(_JOB + r"/versions\Z", jobs.versions),
    re_path(_JOB + r"/definition\Z", jobs.definition),
    re_path(_JOB + r"/edit\Z", submit.edit),
    re_path(_JOB + r"/start\Z", jobs.start),
    re_path(_JOB + r"/evaluate\Z", jobs.evaluate),
    re_path(_JOB + r"/stop\Z", jobs.stop),
    re_path(_JOB + r"/purge\Z", jobs.purge),
    path("ui/submit", submit.editor, name="submit"),
    path("ui/allocations/<allocation_id>", allocations.detail, name="allocation"),
    path("ui/nodes", nodes.index, name="nodes"),
    path("ui/nodes/join", nodes.join, name="join"),
    path("ui/nodes/<node_id>", nodes.detail, name="node"),
    path("ui/evaluations", evaluations.index, name="evaluations"),
    path("ui/evaluations/<evaluation_id>", evaluations.detail, name="evaluation"),
    path("ui/workers", workers.index, name="workers"),
    path("ui/workers/pause", workers.set_all_paused, {"paused": True}, name="pause_scheduling"),
    path("ui/workers/resume", workers.set_all_paused, {"paused": False}, name="resume_scheduling"),
    path("ui/workers/<worker_id>/pause", workers.set_paused, {"paused": True}, name="pause_worker"),
    path("ui/workers/<worker_id>/resume", workers.set_paused, {"paused": False}, name="resume_worker"),
    path("ui/settings", settings.index, name="settings"),
    # Addresses that the nomad CLI prints.
    path("ui/clients", RedirectView.as_view(pattern_name="dashboard:nodes")),
    path("ui/clients/<node_id>", RedirectView.as_view(pattern_name="dashboard:node")),
    path("ui/jobs/<path:slug>/deployments", jobs.without_namespace),
    path("ui/jobs/<path:slug>", jobs.without_namespace),
]
