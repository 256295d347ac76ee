"""Variables, templates and host volumes, through the real `nomad` CLI."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import Server, eventually
from tests.jobs import service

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


def test_a_template_follows_policies_variables_and_services(nomad, server):
    data = '{{ key "site/title" }} {{ range service "web" }}{{ .Name }}{{ end }}'
    template = {"EmbeddedTmpl": data, "DestPath": "page", "Splay": 0}
    server.submit(service("page", script="cat page; echo; exec sleep 600", task={"Templates": [template]}))
    (allocation,) = eventually(lambda: server.allocations("page"))

    def events():
        return str(server.get(f"allocation/{allocation['ID']}")["TaskStates"])

    def shows(line):
        log = {"task": "main", "type": "stdout", "plain": "true"}
        return line in server.http.get(f"/v1/client/fs/logs/{allocation['ID']}", params=log).text.splitlines()

    nomad("var put site title=hunter2")
    eventually(lambda: "the task may not read it" in events())
    rules = 'namespace "default" { variables { path "site" { capabilities = ["read"] } } }'
    nomad("acl policy apply -namespace default -job page site -", stdin=rules)
    eventually(lambda: shows("hunter2 "))
    nomad("var put -force site title=hunter3")
    server.submit(service(group={"Services": [{"Name": "web", "Provider": "nomad"}]}))
    eventually(lambda: shows("hunter3 web"))

    assert server.get("acl/policy/site")["JobACL"] == {"Namespace": "default", "JobID": "page", "Group": "", "Task": ""}
    assert "hunter" not in events() + server.process.output
