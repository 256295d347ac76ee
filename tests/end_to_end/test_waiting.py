"""Blocking queries and followed logs, on a real server. Neither may hold a thread."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil

from tests.harness import eventually
from tests.jobs import batch, service


def index_of(server, path):
    return int(server.http.get(f"/v1/{path}").headers["X-Nomad-Index"])


def running(server, written):
    server.submit(written)
    return eventually(lambda: server.allocations(written["ID"], "running"))[0]


def logs(server, allocation, **params):
    params = {"task": "main", "type": "stdout"} | params
    return server.http.stream("GET", f"/v1/client/fs/logs/{allocation['ID']}", params=params)


def test_a_crowd_of_parked_queries_blocks_no_write_and_all_wake(server):
    seen = index_of(server, "job/awaited/evaluations")
    web = psutil.Process(server.process.popen.pid)
    with ThreadPoolExecutor(60) as pool:
        parked = [pool.submit(server.get, "job/awaited/evaluations", index=seen) for _ in range(60)]
        eventually(lambda: len(web.net_connections()) > 60)
        assert not any(each.done() for each in parked)

        evaluation = server.submit(batch("awaited"))["EvalID"]

        assert {each.result()[0]["ID"] for each in parked} == {evaluation}
    assert web.num_threads() < 30


def test_a_query_that_nothing_wakes_ends_in_an_ordinary_reply(server):
    seen = index_of(server, "namespaces")

    response = server.http.get("/v1/namespaces", params={"index": seen, "wait": "100ms"})

    assert (response.json()[0]["Name"], response.headers["X-Nomad-Index"]) == ("default", str(seen))


def test_a_parked_query_is_refused_once_its_token_is_deleted(server):
    token = server.call("PUT", "acl/token", {"Type": "management"})
    with server.client(token["SecretID"]) as doomed, ThreadPoolExecutor(1) as pool:
        parked = pool.submit(doomed.get, "/v1/acl/tokens", params={"index": token["CreateIndex"]})

        server.call("DELETE", f"acl/token/{token['AccessorID']}")

        assert parked.result().status_code == 403


def test_fifty_followed_logs_do_not_block_a_submit(server):
    talker = running(server, service("talker", script="while :; do echo tick; sleep 0.2; done"))
    with ExitStack() as stack:
        streams = [stack.enter_context(logs(server, talker, follow=True, plain=True)).iter_lines() for _ in range(50)]
        assert {next(lines) for lines in streams} == {"tick"}

        server.submit(batch("meanwhile"))

        assert eventually(lambda: server.allocations("meanwhile", "complete"))
        assert {next(lines) for lines in streams} == {"tick"}
    web = psutil.Process(server.process.popen.pid)
    assert eventually(lambda: len(web.net_connections()) < 40), "the streams of readers that left are closed"
    server.call("DELETE", "job/talker")


def test_followed_frames_carry_heartbeats_and_end_with_the_task(server, tmp_path):
    gate = tmp_path / "gate"
    task = running(server, batch("framed", script=f"echo one; until [ -e {gate} ]; do sleep 0.05; done; echo two"))

    text = ""
    with logs(server, task, follow=True) as response:
        for chunk in response.iter_text():
            text += chunk
            if "Data" in text and text.endswith("{}"):
                gate.touch()

    frames = [frame for frame in json.loads(f"[{text.replace('}{', '},{')}]") if frame]
    assert b"".join(base64.b64decode(frame["Data"]) for frame in frames) == b"one\ntwo\n"
    assert (frames[-1]["File"], frames[-1]["Offset"]) == ("alloc/logs/main.stdout.0", 8)


def test_a_large_log_arrives_whole(server):
    server.submit(batch("large", script="seq 1 500000"))
    [done] = eventually(lambda: server.allocations("large", "complete"))

    with logs(server, done, plain=True) as response:
        assert response.read().split() == [b"%d" % number for number in range(1, 500_001)]


def test_an_unknown_task_is_refused_before_the_stream_starts(server):
    with logs(server, running(server, service("quiet")), task="other") as response:
        assert (response.status_code, response.read()) == (400, b'unknown task name "other"')


def test_a_chunked_body_is_read_and_an_oversized_one_refused(server):
    body = json.dumps({"Job": batch("chunked")}).encode()

    accepted = server.http.put("/v1/jobs", content=iter([body[:10], body[10:]]))
    refused = server.http.put("/v1/jobs", content=body + b" " * 5 * 2**20)

    assert (accepted.status_code, refused.status_code) == (200, 413)
    assert "5 MiB" in refused.text
