"""Variables and host volumes, through the real `nomad` CLI."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import Server, eventually

JOB = """\
job "note" {
  type = "batch"
  group "g" {
    volume "store" {
      type   = "host"
      source = "data"
    }
    task "main" {
      driver = "raw_exec"
      volume_mount {
        volume      = "store"
        destination = "/var/db"
      }
      config {
        command = "/bin/sh"
        args    = ["-c", "echo hello > var/db/note"]
      }
    }
  }
}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    (directory / "volume").mkdir()
    with Server(directory, "--volume", "data=volume") as running:
        yield running


def test_var_put_get_list_and_purge(nomad, server):
    nomad("var put shop/db password=hunter2")
    nomad("var put other k=v")
    index = server.get("var/shop/db")["ModifyIndex"]

    assert nomad("var get -item password shop/db").startswith("hunter2")
    assert "/ui/variables/var/shop/db@default" in nomad("var get -out json shop/db")
    assert "Check-and-Set conflict" in nomad("var put shop/db password=late", expect=1)
    nomad(f"var put -check-index {index} shop/db password=hunter3")
    assert nomad("var list -out terse shop").startswith("shop/db\n")
    nomad(f"var purge -check-index {index} shop/db", expect=1)
    nomad("var purge shop/db")
    assert "not found" in nomad("var get shop/db", expect=1)
    assert "hunter" not in server.process.output


def test_a_read_waits_for_a_variable_to_appear(server):
    index = server.http.get("/v1/var/awaited").headers["X-Nomad-Index"]

    with ThreadPoolExecutor() as pool:
        one = pool.submit(server.get, "var/awaited", index=index)
        listed = pool.submit(server.get, "vars", prefix="awaited", index=index)
        assert server.http.get("/v1/var/awaited", params={"index": index, "wait": "300ms"}).status_code == 404
        server.call("PUT", "var/awaited", {"Items": {"k": "v"}})

    assert (one.result()["Items"], len(listed.result())) == ({"k": "v"}, 1)


def test_a_job_writes_to_a_volume_of_the_local_node(nomad, server):
    assert "Warning" not in nomad("job run -detach -", stdin=JOB)
    (allocation,) = eventually(lambda: server.allocations("note", "complete"))

    assert (server.directory / "volume/note").read_text() == "hello\n"
    assert str(server.directory / "volume") in nomad(f"node status -verbose {allocation['NodeID']}")
    assert "store" in nomad(f"alloc status {allocation['ID']}")
