"""Fields and columns that most tables share."""

import uuid
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

if TYPE_CHECKING:
    _Text = models.TextField[str, str]
else:
    _Text = models.TextField


class KeyField(_Text):
    """Text that sorts bytewise, so that prefixes and pages are the same ranges on SQLite and PostgreSQL."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        # Spelt out in full, the type spares each index the twin that Django would add for LIKE.
        return "character varying" if connection.vendor == "postgresql" else super().db_type(connection)

    def db_parameters(self, connection: BaseDatabaseWrapper) -> dict[str, Any]:
        return {**super().db_parameters(connection), "collation": "C" if connection.vendor == "postgresql" else None}


class Indexed(models.Model):
    """A row that knows which commits made it and last changed it. Times are Unix nanoseconds."""

    create_index = models.BigIntegerField(editable=False)
    modify_index = models.BigIntegerField(editable=False)
    create_time = models.BigIntegerField(editable=False)
    modify_time = models.BigIntegerField(editable=False)

    class Meta:
        abstract = True


def new_id() -> str:
    return str(uuid.uuid4())


def choices(values: type[StrEnum]) -> list[tuple[Any, str]]:
    return [(member.value, member.value) for member in values]


def starts_with(field: str, prefix: str) -> models.Q:
    """Unlike LIKE, a range is case-sensitive on both databases, and uses the index."""
    return models.Q(**{f"{field}__gte": prefix, f"{field}__lt": prefix + "\U0010ffff"}) if prefix else models.Q()
