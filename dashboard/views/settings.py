"""The scheduler configuration."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from dashboard.forms import SettingsForm
from dashboard.pages import form_page
from dashboard.topics import HOLDUPS
from scheduler_app.bus import Table
from scheduler_app.control import scheduler_config
from scheduler_app.control.errors import ConflictError
from scheduler_app.control.rights import Actor, Right


@form_page
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    if posted := request.method == "POST":
        actor.require(Right.WRITE_OPERATOR)
    form = SettingsForm(scheduler_config.get(actor), request.POST if posted else None)
    if not form.is_valid():
        return render(request, "dashboard/settings.html", {"topics": [Table.SETTINGS, HOLDUPS], "form": form})
    try:
        form.save(actor)
        messages.success(request, "Saved. It applies from the next evaluation.")
    except ConflictError:
        messages.error(request, SettingsForm(scheduler_config.get(actor), request.POST).conflict())
    return redirect("dashboard:settings")
