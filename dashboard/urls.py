from django.contrib.auth.views import LogoutView
from django.urls import path, re_path
from django.views.generic import RedirectView

from dashboard.views import (
    accounts,
    allocations,
    evaluations,
    jobs,
    launches,
    nodes,
    queues,
    rollouts,
    settings,
    submit,
    variables,
    workers,
)

app_name = "dashboard"

# An ID may hold any character, but a namespace has neither "@" nor "/", so the last "@" always divides the two.
_JOB = r"^ui/jobs/(?P<slug>[\s\S]+)@(?P<namespace>[a-zA-Z0-9-]+)"
_VARIABLE = "ui/variables/var/<path:path>@<namespace>"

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
    re_path(_JOB + r"/versions\Z", rollouts.versions),
    re_path(_JOB + r"/deployments\Z", rollouts.deployment_list),
    re_path(_JOB + r"/services\Z", jobs.service_list),
    re_path(_JOB + r"/runs\Z", launches.run_list),
    re_path(_JOB + r"/definition\Z", jobs.definition),
    re_path(_JOB + r"/edit\Z", submit.edit),
    re_path(_JOB + r"/start\Z", jobs.start),
    re_path(_JOB + r"/evaluate\Z", jobs.evaluate),
    re_path(_JOB + r"/retry\Z", jobs.retry),
    re_path(_JOB + r"/clear-exclusions\Z", jobs.clear_exclusions),
    re_path(_JOB + r"/stop\Z", jobs.stop),
    re_path(_JOB + r"/purge\Z", jobs.purge),
    re_path(_JOB + r"/revert\Z", rollouts.revert),
    re_path(_JOB + r"/scale\Z", rollouts.scale),
    re_path(_JOB + r"/launch\Z", launches.force),
    re_path(_JOB + r"/dispatch\Z", launches.dispatch),
    path("ui/deployments/<deployment_id>/promote", rollouts.promote, name="promote"),
    path("ui/deployments/<deployment_id>/pause", rollouts.set_paused, {"paused": True}, name="pause_deployment"),
    path("ui/deployments/<deployment_id>/resume", rollouts.set_paused, {"paused": False}, name="resume_deployment"),
    path("ui/deployments/<deployment_id>/fail", rollouts.fail, name="fail_deployment"),
    path("ui/submit", submit.editor, name="submit"),
    path("ui/allocations/<allocation_id>", allocations.detail, name="allocation"),
    path("ui/allocations/<allocation_id>/stop", allocations.stop, name="stop_allocation"),
    path("ui/allocations/<allocation_id>/restart", allocations.restart, name="restart"),
    path("ui/allocations/<allocation_id>/signal", allocations.signal, name="signal"),
    path("ui/nodes", nodes.index, name="nodes"),
    path("ui/nodes/join", nodes.join, name="join"),
    path("ui/nodes/<node_id>", nodes.detail, name="node"),
    path("ui/nodes/<node_id>/drain", nodes.drain, name="drain"),
    path("ui/nodes/<node_id>/cancel-drain", nodes.cancel_drain, name="cancel_drain"),
    path("ui/nodes/<node_id>/eligible", nodes.set_eligibility, {"eligible": True}, name="mark_eligible"),
    path("ui/nodes/<node_id>/ineligible", nodes.set_eligibility, {"eligible": False}, name="mark_ineligible"),
    path("ui/queue", queues.index, name="queue"),
    path("ui/queue/<name>", queues.switch, name="switch_queue"),
    path("ui/evaluations", evaluations.index, name="evaluations"),
    path("ui/evaluations/<evaluation_id>", evaluations.detail, name="evaluation"),
    path("ui/variables", variables.index, name="variables"),
    path("ui/variables/new", variables.create, name="create_variable"),
    path(_VARIABLE, variables.detail, name="variable"),
    path(_VARIABLE + "/edit", variables.edit, name="edit_variable"),
    path(_VARIABLE + "/delete", variables.delete, name="delete_variable"),
    path("ui/workers", workers.index, name="workers"),
    path("ui/workers/pause", workers.set_all_paused, {"paused": True}, name="pause_scheduling"),
    path("ui/workers/resume", workers.set_all_paused, {"paused": False}, name="resume_scheduling"),
    path("ui/workers/<worker_id>/pause", workers.set_paused, {"paused": True}, name="pause_worker"),
    path("ui/workers/<worker_id>/resume", workers.set_paused, {"paused": False}, name="resume_worker"),
    path("ui/settings", settings.index, name="settings"),
    path("ui/settings/moves", settings.preview, name="moves"),
    # Addresses that the nomad CLI prints.
    path("ui/clients", RedirectView.as_view(pattern_name="dashboard:nodes")),
    path("ui/clients/<node_id>", RedirectView.as_view(pattern_name="dashboard:node")),
    path("ui/jobs/<path:slug>/deployments", jobs.without_namespace),
    path("ui/jobs/<path:slug>", jobs.without_namespace),
]
