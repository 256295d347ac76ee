"""Runs a command with a throw-away PostgreSQL on loopback: `python -m tests.postgres pytest tests/control`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


def _programs():
    found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    if found is None:
        sys.exit("PostgreSQL is not installed")
    return Path(found).parent


@contextmanager
def postgres():
    """Yields its URL."""
    programs = _programs()
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="corral-postgres-") as directory:

        def run(program, *args):
            command = [programs / program, "--pgdata", f"{directory}/data", *args]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(directory, user)
        # A collation that is not bytewise, as most servers have, shows any order that depends on it.
        locale = ("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en")
        run("initdb", "--username=corral", "--auth=trust", "--no-sync", *locale)
        options = f"-h 127.0.0.1 -p {port} -k {directory} -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log", f"{directory}/log", "--options", options)
        try:
            yield f"postgres://corral@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


if __name__ == "__main__":
    with postgres() as url:
        status = subprocess.call(sys.argv[1:], env=os.environ | {"CORRAL_TEST_DATABASE_URL": url})
    sys.exit(status)
