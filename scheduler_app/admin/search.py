"""The search box of a list. Django's own joins every table that it searches, and reads each joined row."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

from django.db.models import Model, Q, QuerySet
from django.utils.text import smart_split, unescape_string_literal

from scheduler_app.models.base import starts_with

_FEW = 500


def search(rows: QuerySet[Any], fields: Iterable[str], text: str) -> QuerySet[Any]:
    """Each word or quoted phrase must be in one of the fields. `^` marks an ID, which must start with it."""
    found = rows
    for word in smart_split(text):
        phrase = unescape_string_literal(word) if word[0] in "\"'" and word[0] == word[-1] else word
        found = found.filter(reduce(or_, (_matching(rows.model, field, phrase) for field in fields), Q()))
    if found is rows:
        return rows
    # To find only a few takes a scan of the whole table, which the count and the page would each repeat.
    keys = list(found.order_by().values_list("pk", flat=True)[:_FEW])
    return rows.filter(pk__in=keys) if len(keys) < _FEW else found


def _matching(model: type[Model], field: str, phrase: str) -> Q:
    """A related table is searched by itself, and then its keys are looked up by index."""
    mark = "^" if field.startswith("^") else ""
    name, _, rest = field.removeprefix(mark).partition("__")
    if not rest:
        return starts_with(name, phrase.lower()) if mark else Q(**{f"{name}__icontains": phrase})
    related: Any = model._meta.get_field(name).related_model
    return Q(**{f"{name}__in": related._default_manager.filter(_matching(related, mark + rest, phrase)).values("pk")})
