"""A real HTTP service, seen and steered through the `nomad` CLI."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually

JOB = """\
job "site" {
  group "g" {
    network {
      port "http" {}
    }
    update {
      min_healthy_time = "100ms"
    }
    service {
      name    = "site"
      address = "127.0.0.1"
      port    = "http"
      tags    = ["in-${node.datacenter}"]
      check {
        name     = "front-page"
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "30s"
      }
    }
    task "main" {
      driver = "raw_exec"
      config {
        command = "PYTHON"
        args    = ["-c", <<-EOT
          import http.server as h, os, signal
          signal.signal(signal.SIGHUP, lambda *_: print("reloaded", flush=True))
          address = "127.0.0.1", int(os.environ["NOMAD_PORT_http"])
          h.HTTPServer(address, h.SimpleHTTPRequestHandler).serve_forever()
        EOT
        ]
      }
      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
"""


@pytest.fixture(scope="module")
def site(nomad, server):
    """The ID of its allocation."""
    (server.directory / "site.hcl").write_text(JOB.replace("PYTHON", sys.executable))
    nomad("job run -detach site.hcl")
    server.deployed("site")
    return passing(server)["AllocID"]


def passing(server):
    return eventually(lambda: server.get("service/site", passing=True))[0]


def task(server, allocation_id):
    return server.get(f"allocation/{allocation_id}")["TaskStates"]["main"]


def test_the_service_and_its_check_are_shown(nomad, server, site):
    instance = passing(server)

    assert "[in-dc1]" in nomad("service list")
    assert f"{instance['Address']}:{instance['Port']}" in nomad("service info site")
    assert [each["AllocID"] for each in json.loads(nomad("service info -json site"))] == [site]
    for output in (nomad(f"alloc checks {site}"), nomad(f"alloc status {site}")):
        assert "front-page" in output
        assert "success" in output


def test_a_signal_reaches_the_task(nomad, server, site):
    passing(server)

    nomad(f"alloc signal -s SIGHUP {site}")

    eventually(lambda: "reloaded" in nomad(f"alloc logs {site}"))
    assert "is not a signal" in nomad(f"alloc signal -s SIGNOPE {site}", expect=1)


@pytest.mark.parametrize(
    "line", ["alloc restart {}", "alloc restart -all-tasks {}", "job restart -yes -task main site"]
)
def test_a_restart_keeps_the_allocation_and_wakes_those_who_watch_its_service(nomad, server, site, line):
    passing(server)
    before, index = task(server, site), server.http.get("/v1/service/site").headers["X-Nomad-Index"]
    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(server.http.get, "/v1/service/site", params={"index": index, "wait": "50s"})

        nomad(line.format(site))

        assert int(watcher.result().headers["X-Nomad-Index"]) > int(index)
    eventually(lambda: task(server, site)["Restarts"] == before["Restarts"] + 1)
    assert passing(server)["AllocID"] == site
    assert task(server, site)["PID"] != before["PID"]
