"""Bringing the database up to this release."""

import sqlite3
from contextlib import closing
from pathlib import Path

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from scheduler_app import __version__
from scheduler_app.server.home import ServerError


def migrate() -> Path | None:
    """Returns the copy of an SQLite database that was made first, if there was anything to lose."""
    executor = MigrationExecutor(connection)
    applied = executor.loader.applied_migrations
    if unknown := sorted(
        name for app, name in applied if app == "scheduler_app" and (app, name) not in executor.loader.graph
    ):
        raise ServerError(
            f"the database comes from a newer release: Corral {__version__} does not know its migration {unknown[-1]}"
        )
    if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
        return None
    copy = _copy_sqlite(len(applied)) if applied and connection.vendor == "sqlite" else None
    call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    return copy


def _copy_sqlite(migrations_applied: int) -> Path:
    path = Path(f"{connection.settings_dict['NAME']}.before-migration-{migrations_applied + 1}")
    with closing(sqlite3.connect(path)) as copy:
        connection.connection.backup(copy)
    return path
