"""`alloc exec` and `alloc fs`, through the real `nomad` CLI, `corral exec` and the bare socket."""

import base64
import json
import sqlite3
from contextlib import closing
from urllib.parse import urlencode

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from tests.agent.harness import alive
from tests.harness import eventually

SCRIPT = """printf 'one\\ntwo\\nthree\\n' > local/notes; echo hush > secrets/key; mkfifo local/pipe
ln -s notes local/near; ln -s ../secrets local/shortcut; ln -s / local/out; ln -s loop local/loop; exec sleep 600"""


def start(server, name, driver):
    task = {"Name": "main", "Driver": driver, "Config": {"command": "/bin/sh", "args": ["-c", SCRIPT]}}
    task |= {"Resources": {"CPU": 20, "MemoryMB": 64}, "Env": {"WHO": name}}
    server.submit({"ID": name, "TaskGroups": [{"Name": "g", "Tasks": [task]}]})
    id = eventually(lambda: server.allocations(name, "running"))[0]["ID"]
    eventually((server.data_dir / "agent/alloc" / id / "main/local/loop").is_symlink)
    return id


@pytest.fixture(scope="module")
def raw(server):
    return start(server, "raw", "raw_exec")


@pytest.fixture(scope="module")
def boxed(server, bwrap_binary):
    return start(server, "boxed", "exec")


def token_with(server, *capabilities):
    name, rules = "-".join(capabilities), f'namespace "default" {{\n capabilities = {json.dumps(capabilities)}\n}}'
    server.call("PUT", f"acl/policy/{name}", {"Name": name, "Rules": rules})
    return server.call("PUT", "acl/token", {"Type": "client", "Policies": [name]})["SecretID"]


def session(server, id, *command, tty=False, token=None, origin=None, task="main"):
    query = urlencode({"task": task, "tty": json.dumps(tty), "command": json.dumps(command)})
    address = f"{server.address.replace('http', 'ws')}/v1/client/allocation/{id}/exec?{query}"
    return connect(address, additional_headers={"X-Nomad-Token": token or server.token}, origin=origin, proxy=None)


def read_until(socket, text):
    shown = ""
    while text not in shown:
        shown += base64.b64decode(json.loads(socket.recv(45)).get("stdout", {}).get("data", "")).decode()
    return shown


def exit_of(socket):
    return next(frame["result"] for frame in map(json.loads, socket) if frame.get("exited"))


def refusal(*arguments, **options):
    with pytest.raises(InvalidStatus) as caught:
        session(*arguments, **options)
    return caught.value.response.status_code, caught.value.response.body.decode()


def test_nomad_runs_a_command_in_a_task_and_takes_its_exit_code(server, nomad_binary, boxed):
    script = 'head -1 /local/notes; echo "$WHO" >&2; wc -c; exit 3'
    result = server.run(nomad_binary, "alloc", "exec", "-t=false", boxed[:8], "sh", "-c", script, stdin="x" * 300_000)
    assert (result.returncode, result.stdout, result.stderr) == (3, "one\n300000\n", "boxed\n")

    missing = server.run(nomad_binary, "alloc", "exec", boxed[:8], "nothing")
    assert missing.returncode == 1
    assert "Cannot run nothing" in missing.stderr

    with closing(sqlite3.connect(server.data_dir / "corral.db")) as database:
        audited = database.execute("SELECT action, detail FROM scheduler_app_auditrecord WHERE target = ?", [boxed])
        assert ("exec in allocation", "task main: nothing") in list(audited)


def test_corral_runs_a_command_in_a_job(server, raw):
    result = server.corral("exec", "raw", "--", "sh", "-c", "cat - local/notes; echo $WHO >&2; exit 4", stdin="zero\n")
    assert (result.returncode, result.stdout, result.stderr) == (4, "zero\none\ntwo\nthree\n", "raw\n")

    denied = server.corral("exec", "raw", "--", "true", token=token_with(server, "read-job", "list-jobs", "alloc-exec"))
    assert denied.returncode == 1
    assert "alloc-node-exec" in denied.stderr


@pytest.mark.parametrize("which", ["raw", "boxed"])
def test_a_terminal_is_resized_and_passes_on_an_interrupt(server, request, which):
    script = "trap 'stty size' WINCH; trap 'exit 7' INT; echo ready; while :; do sleep 0.02; done"
    with session(server, request.getfixturevalue(which), "sh", "-c", script, tty=True) as socket:
        read_until(socket, "ready\r\n")
        socket.send("{}")
        socket.send(json.dumps({"tty_size": {"height": 50, "width": 132}}))
        read_until(socket, "50 132")
        socket.send(json.dumps({"stdin": {"data": base64.b64encode(b"\x03").decode()}}))
        assert exit_of(socket) == {"exit_code": 7}


def test_a_command_ends_when_its_user_leaves_or_its_task_ends(server):
    id = start(server, "brief", "raw_exec")
    with session(server, id, "sh", "-c", "sleep 600 & echo $!; wait") as socket:
        pid = int(read_until(socket, "\n"))
        assert alive(pid)
    eventually(lambda: not alive(pid))

    with session(server, id, "sh", "-c", "echo up; exec sleep 600") as socket:
        read_until(socket, "up")
        server.call("DELETE", "job/brief")
        assert exit_of(socket) == {"exit_code": 137}


def test_exec_needs_its_rights_our_origin_and_sound_input(server, raw, boxed):
    token = token_with(server, "alloc-exec")
    with session(server, boxed, "true", token=token, origin=server.address) as socket:
        assert exit_of(socket) == {}
    assert refusal(server, raw, "true", token=token) == (403, "Permission denied")
    assert refusal(server, boxed, "true", token=token_with(server, "read-fs")) == (403, "Permission denied")
    assert refusal(server, boxed, "true", origin="http://127.0.0.1:1")[0] == 403
    assert refusal(server, boxed, "true", task="other") == (400, 'unknown task name "other"')
    assert refusal(server, boxed)[1].startswith("Invalid request: command")
    with session(server, boxed, "cat") as socket:
        socket.send(json.dumps({"tty_size": {"height": -1}}))
        with pytest.raises(ConnectionClosedError, match=r"Invalid frame: tty_size\.height"):
            exit_of(socket)


def test_nomad_lists_and_reads_files(nomad, raw):
    assert "Lrwxrwxrwx" in nomad(f"alloc fs {raw} main/local")
    assert "14 B" in nomad(f"alloc fs -stat {raw} main/local/notes")
    assert nomad(f"alloc fs {raw} main/local/near") == "one\ntwo\nthree\n"
    assert nomad(f"alloc fs -tail -c 6 {raw} main/local/notes") == "three\n"
    assert "secrets directory" in nomad(f"alloc fs {raw} main/secrets/key", expect=1)


def test_a_file_is_followed_until_it_is_deleted(server, raw):
    (file := server.data_dir / "agent/alloc" / raw / "alloc/data/growing").write_text("old")
    asked = {"path": "alloc/data/growing", "origin": "end"}
    with server.http.stream("GET", f"/v1/client/fs/stream/{raw}", params=asked) as response:
        with file.open("a") as end:
            end.write("new")
        file.unlink()
        assert response.read().replace(b"{}", b"") == b'{"File":"alloc/data/growing","Offset":6,"Data":"bmV3"}'


def test_nothing_secret_or_outside_the_allocation_can_be_read(server, raw):
    def status(route, path, client=server.http):
        return client.get(f"/v1/client/fs/{route}/{raw}", params={"path": path}).status_code

    outside = "..", "../../node.json", f"main/local/out{server.data_dir}/admin.token", "main/local/out/missing"
    secret = "main/secrets", "alloc/../main//secrets/key", "main/local/shortcut/key"
    routes = "ls", "stat", "cat", "readat", "stream"
    assert {status(route, path) for route in routes for path in (*outside, *secret)} == {403}
    assert [status("cat", f"main/local/{name}") for name in ("pipe", ".", "loop", "missing")] == [400, 400, 400, 404]
    assert [status("ls", f"main/local/{name}") for name in ("loop/../out", "loop/../out/etc", "\0")] == [400] * 3
    assert server.http.get(f"/v1/client/fs/ls/{raw}?path=main/tmp").json() == []
    for capability, expected in (("read-logs", 403), ("read-fs", 200)):
        with server.client(token_with(server, capability)) as client:
            assert status("cat", "main/local/notes", client) == expected
