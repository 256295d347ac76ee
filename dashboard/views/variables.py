"""Variables. A value is in a page only if its reader has asked to see or edit it."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from dashboard.commands import DialogForm
from dashboard.filters import Filters
from dashboard.pages import action, form_page, page, paged, refusal_as_message
from scheduler_app.bus import Table
from scheduler_app.control import variables
from scheduler_app.control.errors import DeniedError
from scheduler_app.control.rights import ALL_NAMESPACES, Actor
from scheduler_app.models import Variable
from scheduler_app.spec.errors import SpecError, quoted


class _IndexForm(DialogForm):
    check_index = forms.IntegerField(min_value=0)


@page
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    filters, found = Filters(request, "Search by path"), variables.visible(actor, ALL_NAMESPACES)
    if namespace := filters.choose("namespace", sorted(set(found.values_list("namespace", flat=True)))):
        found = found.filter(namespace=namespace)
    shown = paged(request, found.filter(path__icontains=filters.search).order_by("path", "namespace"))
    context = {
        "topics": [Table.VARIABLES],
        "filters": filters,
        "page": shown,
        "rows": [(each, actor.may_variable("read", each.namespace, each.path)) for each in shown],
        "may_create": bool(variables.writable_namespaces(actor)),
    }
    return render(request, "dashboard/variables.html", context)


@page
def detail(request: HttpRequest, actor: Actor, path: str, namespace: str) -> HttpResponse:
    variable, shown = variables.get(actor, namespace, path), "show" in request.GET
    context = {
        "topics": [Table.VARIABLES],
        "variable": variable,
        "shown": shown,
        "items": [(key, value if shown else None) for key, value in variables.items(variable).items()],
        "may_write": actor.may_variable("write", namespace, path),
        "may_destroy": actor.may_variable("destroy", namespace, path),
    }
    return render(request, "dashboard/variable.html", context)


@form_page
def create(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not (namespaces := variables.writable_namespaces(actor)):
        raise DeniedError
    namespace = request.POST.get("namespace") or ("default" if "default" in namespaces else namespaces[0])
    draft = Variable(namespace=namespace, path=request.POST.get("path", "").strip(), modify_index=0)
    return _editor(request, actor, draft, {}, namespaces=namespaces)


@form_page
def edit(request: HttpRequest, actor: Actor, path: str, namespace: str) -> HttpResponse:
    actor.require_variable("write", namespace, path)
    variable = variables.get(actor, namespace, path)
    return _editor(request, actor, variable, variables.items(variable))


@action
def delete(request: HttpRequest, actor: Actor, path: str, namespace: str) -> HttpResponse:
    with refusal_as_message(request):
        variables.delete(actor, namespace, path, **_IndexForm(request.POST).read())
        messages.success(request, f"Deleted {path}.")
    return redirect("dashboard:variables")


def _editor(
    request: HttpRequest, actor: Actor, variable: Variable, stored: Mapping[str, str], **context: Any
) -> HttpResponse:
    """A refusal shows the form again, with what was typed and the index that its editor first saw."""
    rows, check_index, problems = list(stored.items()), variable.modify_index, []
    if request.method == "POST":
        sent = zip(request.POST.getlist("key"), request.POST.getlist("value"), strict=False)
        rows, check_index = [row for row in sent if any(row)], _IndexForm(request.POST).read()["check_index"]
    if request.method == "POST" and "more" not in request.POST:
        try:
            variables.save(actor, variable.namespace, variable.path, _items(rows, stored), check_index=check_index)
        except SpecError as error:
            problems = list(error.problems)
        except variables.StaleError as error:
            problems = [f"Nothing was saved, because {error}. Open it in another tab to compare."]
        except DeniedError:
            problems = [f"You may not write to {quoted(variable.path)} in this namespace."]
        else:
            messages.success(request, f"Saved {variable.path}.")
            if actor.may_variable("read", variable.namespace, variable.path):
                return redirect("dashboard:variable", variable.path, variable.namespace)
            return redirect("dashboard:variables")
    context |= {"variable": variable, "rows": [*rows, ("", "")], "check_index": check_index, "problems": problems}
    return render(request, "dashboard/variable_edit.html", context)


def _items(rows: list[tuple[str, str]], stored: Mapping[str, str]) -> dict[str, str]:
    items: dict[str, str] = {}
    for key, value in rows:
        if key in items or not key:
            raise SpecError(f"items: {quoted(key)} is there twice" if key else "items: each value needs a key")
        # A browser sends every line break as CRLF, which must not alter a value that nobody touched.
        untouched = key in stored and _with_line_feeds(stored[key]) == _with_line_feeds(value)
        items[key] = stored[key] if untouched else _with_line_feeds(value)
    return items


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
