"""`corral up` under load, on a small file system of its own that fills up."""

import errno
import re
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.faults.trial import config, join, small_local_node, under_load
from tests.harness import Server, eventually
from tests.jobs import batch

HEARTBEAT_PERIOD_S = 8
FULL = "disk that holds the server's database is full"


@contextmanager
def on_a_small_disk(server):
    database = server.data_dir / "corral.db"
    content = database.read_bytes()
    mounting = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", server.data_dir], capture_output=True
    )
    if mounting.returncode:
        pytest.skip(f"cannot mount a file system: {mounting.stderr.decode()}")
    try:
        database.write_bytes(content)
        with server:
            yield server
    finally:
        subprocess.run(["umount", "--lazy", server.data_dir], check=True)


def fill(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):  # noqa: PT012
        while True:
            file.write(bytes(2**20))


def post(browser, path, **fields):
    return browser.post(path, data={"csrfmiddlewaretoken": browser.cookies["corral_csrf"], **fields})


def test_writes_are_refused_by_name_while_reads_and_tasks_go_on_until_there_is_room(tmp_path):
    with on_a_small_disk(Server(tmp_path, config=config(HEARTBEAT_PERIOD_S) + small_local_node())) as server:
        join(server, "a", "b")
        with under_load(server) as trial, server.client() as browser:
            browser.get(server.first_login_link(), follow_redirects=True)
            trial.await_recovery()
            ballast, logged = server.data_dir / "ballast", len(server.process.output)

            def full_for_longer_than_a_heartbeat_period():
                fill(ballast)
                eventually(lambda: trial.load.ledger.refused and FULL in server.process.output)
                began = time.monotonic()
                refuses_writes(server, browser)
                serves_reads(server, browser)
                time.sleep(max(0, began + HEARTBEAT_PERIOD_S + 2 - time.monotonic()))
                ballast.unlink()

            trial.survive("full disk", full_for_longer_than_a_heartbeat_period)

        assert server.http.get("/v1/job/refused").status_code == 404
        assert "Traceback" not in server.process.output[logged:]
        assert len(re.findall(FULL, server.process.output)) < 10


def refuses_writes(server, browser):
    replies = (
        server.http.put("/v1/jobs", json={"Job": batch("refused")}),
        post(browser, "/ui/jobs/anchor@default/stop"),
        post(browser, "/admin/scheduler_app/namespace/add/", name="refused"),
    )
    for reply in replies:
        assert (reply.status_code, FULL in reply.text.replace("&#x27;", "'")) == (507, True), reply.url
    command = server.corral("stop", "anchor")
    assert (command.returncode, FULL in " ".join(command.stderr.split())) == (1, True), command.stderr


def serves_reads(server, browser):
    anchors = server.allocations("anchor", "running")
    assert len(anchors) == 3
    for each in anchors:
        server.get(f"client/fs/ls/{each['ID']}")
    for page in ("/ui/", "/ui/jobs", "/ui/jobs/anchor@default", "/ui/nodes", "/admin/"):
        assert browser.get(page).status_code == 200, page
