"""The scheduler configuration, and rebalancing."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from dashboard.forms import RebalanceForm, SettingsForm
from dashboard.pages import PAGE_SIZE, form_page, page
from dashboard.topics import HOLDUPS
from scheduler_app.bus import Table
from scheduler_app.control import rebalancing, scheduler_config
from scheduler_app.control.errors import ConflictError
from scheduler_app.control.rights import Actor, Right
from scheduler_app.spec.errors import SpecError


@form_page
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Both forms post here, since a live page fetches its own address again."""
    if request.method == "POST":
        actor.require(Right.WRITE_OPERATOR)
    form, rebalance = _forms(request, actor)
    try:
        if form.is_valid():
            form.save(actor)
            messages.success(request, "Saved. It applies from the next evaluation.")
            return redirect("dashboard:settings")
        if rebalance.is_valid():
            rebalance.save(actor)
            messages.success(request, "Saved the rebalancing settings.")
            return redirect("dashboard:settings")
    except ConflictError:
        messages.error(request, next(each for each in _forms(request, actor) if each.is_bound).conflict())
        return redirect("dashboard:settings")
    except SpecError as error:
        messages.error(request, str(error))
    context = {"topics": [Table.SETTINGS, HOLDUPS], "form": form, "rebalance": rebalance}
    return render(request, "dashboard/settings.html", context)


@page
def preview(request: HttpRequest, actor: Actor) -> HttpResponse:
    """It runs the planner, so no refresh repeats it."""
    moves = rebalancing.preview(actor)
    context = {"moves": moves[:PAGE_SIZE], "total": len(moves), "enabled": rebalancing.get(actor).enabled}
    return render(request, "dashboard/parts/moves.html", context)


def _forms(request: HttpRequest, actor: Actor) -> tuple[SettingsForm, RebalanceForm]:
    sent = request.POST if request.method == "POST" else None
    for_settings, for_rebalancing = (None, sent) if "rebalancing" in request.POST else (sent, None)
    return (
        SettingsForm(scheduler_config.get(actor), for_settings),
        RebalanceForm(rebalancing.get(actor), for_rebalancing),
    )
