"""`corral backup` and `corral restore`. Each returns what to tell the operator."""

import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

from scheduler_app.disk import write_atomically
from scheduler_app.server import backup_file
from scheduler_app.server.backup_file import Header
from scheduler_app.server.commands import django_in
from scheduler_app.server.home import Home, ServerError, on_postgres
from scheduler_app.spec.units import SECOND


def backup(home: Home, path: Path) -> str:
    home.check_database()
    if not on_postgres() and not home.database.exists():
        raise ServerError(f"there is no database in {home.path}: give the server's --data-dir, or CORRAL_DATABASE_URL")
    if not os.environ.get("CORRAL_SECRET_KEY") and not home.key_file.exists():
        raise ServerError("a backup includes the secret key: set CORRAL_SECRET_KEY as the servers have it")
    with django_in(home):
        from scheduler_app.server import backup_tables

        header, rows = backup_tables.dump(path, home.token())
    return (
        f"Backed up {rows:,} rows, as of index {header.index}, to {path}.\n"
        "It holds the cluster's keys: whoever can read it can read every variable and act as the admin."
    )


def extract_key(path: Path, key_file: Path) -> str:
    header = backup_file.verify(path)
    if key_file.exists():
        raise ServerError(f"{key_file} exists, and was not overwritten")
    write_atomically(key_file, header.secret_key, durable=True)
    return f"Wrote the backup's secret key to {key_file}, for use as CORRAL_SECRET_KEY. Nothing was restored."


def restore(home: Home, path: Path, *, force: bool) -> str:
    header = backup_file.verify(path)
    given = os.environ.get("CORRAL_SECRET_KEY")
    if given != header.secret_key and (given or on_postgres()):
        raise ServerError(
            f"CORRAL_SECRET_KEY {'is not' if given else 'must be set to'} the secret key of the backup, which its "
            "variables are encrypted with. `corral restore FILE --extract-key KEY_FILE` writes that to a private file"
        )
    aside = f"before_restore_{datetime.now(UTC):%Y%m%d_%H%M%S_%f}"
    kept = (_to_postgres if on_postgres() else _to_sqlite)(home, path, header, aside, force=force)
    taken = datetime.fromtimestamp(header.taken_at / SECOND, UTC)
    start = "the servers, workers and beat, with this CORRAL_SECRET_KEY" if on_postgres() else home.command("up")
    lines = (
        f"Restored the backup of {taken:%Y-%m-%d %H:%M:%S} UTC.",
        kept and f"What it replaced is kept in {kept}.",
        f"Start {start}. `corral strays` then lists what runs on the nodes that the backup does not know.",
    )
    return "\n".join(filter(None, lines))


def _to_sqlite(home: Home, path: Path, header: Header, aside: str, *, force: bool) -> str:
    """The old database is never opened, since it may be what is broken."""
    if pid := home.server_pid():
        raise ServerError(
            f"a server (pid {pid}) is running in {home.path}: stop it with SIGTERM, which leaves its tasks running"
        )
    with home.locked():
        if home.database.exists() and not force:
            raise ServerError(f"{home.path} already holds a cluster; --force sets that aside and restores")
        draft = Home(home.path / "restore.draft")
        shutil.rmtree(draft.path, ignore_errors=True)
        try:
            draft.create()
            write_atomically(draft.key_file, header.secret_key, durable=True)
            if header.admin_token:
                write_atomically(draft.token_file, header.admin_token, durable=True)
            with django_in(draft):
                from django.db import connection

                from scheduler_app.server import backup_tables

                backup_tables.build(path, header)
                connection.close()  # Folds the write-ahead log into the one file.
            home.replace_state(draft, aside)
            home.record_database()
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)
    return str(home.path / aside) if (home.path / aside).exists() else ""


def _to_postgres(home: Home, path: Path, header: Header, aside: str, *, force: bool) -> str:
    with django_in(home):
        from scheduler_app.server import backup_tables

        with backup_tables.emptied_postgres(aside, force=force) as replaced:
            backup_tables.build(path, header)
            if header.admin_token and not home.token():
                home.create()
                write_atomically(home.token_file, header.admin_token, durable=True)
    return f"the schema {aside}" if replaced else ""
