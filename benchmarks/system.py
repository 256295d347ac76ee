"""A scheduler under measurement, and the one client that drives either kind."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson
import psutil

from tests.harness import Running, Server
from tests.installation import Installation

TIME_LIMIT_S = 900

_SAMPLE_INTERVAL_S = 0.5


@dataclass(frozen=True)
class Fleet:
    """Identical simulated nodes. With none, the server's own machine is the one node, and really runs tasks."""

    nodes: int
    cpu: int = 32_000
    memory_mb: int = 65_536
    racks: int = 0
    active: bool = False  # They fetch their work and report on it. Only Corral's can.


@dataclass
class System:
    name: str
    address: str
    pids: list[int]
    token: str = ""
    peak_mib: float = 0
    _connections: dict[int, HTTPConnection] = field(default_factory=dict)  # By thread.

    def get(self, path: str) -> Any:
        return self._request("GET", path)[0]

    def put(self, path: str, body: object) -> Any:
        return self._request("PUT", path, body)[0]

    def submit(self, job: dict[str, Any]) -> None:
        self.put("jobs", {"Job": job})

    def await_list(self, path: str, count: int) -> list[dict[str, Any]]:
        """Blocking queries, until the list is that long."""
        index, deadline = 0, time.monotonic() + TIME_LIMIT_S
        while time.monotonic() < deadline:
            items, index = self._request("GET", f"{path}?index={index}&wait=30s")
            if len(items) >= count:
                return items
        raise SystemExit(f"{self.name}: {path} had not reached {count} after {TIME_LIMIT_S} s")

    def _request(self, method: str, path: str, body: object = None) -> tuple[Any, int]:
        """With the standard library's client, which takes least from the cores that it shares with the server."""
        if (thread := threading.get_ident()) not in self._connections:
            self._connections[thread] = HTTPConnection(urlsplit(self.address).netloc, timeout=TIME_LIMIT_S)
        connection = self._connections[thread]
        headers = {"X-Nomad-Token": self.token} if self.token else {}
        connection.request(method, f"/v1/{path}", body and orjson.dumps(body), headers)
        response = connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise SystemExit(f"{self.name}: {method} {path}: {response.status} {content.decode()}")
        return orjson.loads(content), int(response.headers.get("X-Nomad-Index", 0))

    def disconnect(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        """Keeps in `peak_mib` the highest PSS of all the server's processes together."""
        done = threading.Event()

        def sample() -> None:
            self.peak_mib = max(self.peak_mib, self._total(lambda process: process.memory_full_info().pss) / 2**20)

        def watch() -> None:
            while not done.wait(_SAMPLE_INTERVAL_S):
                sample()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        sample()

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for root in map(psutil.Process, self.pids):
            for each in (root, *root.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):  # PostgreSQL's come and go.
                    total += measure(each)
        return total


@contextmanager
def corral(directory: Path, fleet: Fleet) -> Iterator[System]:
    """`corral up` with default settings: SQLite with fsync on commit, and a token on every request."""
    with Server(directory, *["--no-agent"] * bool(fleet.nodes), config="") as server:
        simulate(server, fleet)
        yield System("Corral", server.address, [server.process.popen.pid], server.token)


@contextmanager
def corral_on_postgres(directory: Path, fleet: Fleet) -> Iterator[System]:
    """A server, a worker and a beat, with PostgreSQL (fsync on) and Redis on the same machine."""
    with Installation(directory, servers=1, config="", fsync=True) as running:
        simulate(running, fleet)
        roles = (*running.servers, *running.workers, *running.beats, running.redis)
        pids = [running.postgres.pid, *(each.popen.pid for each in roles)]
        yield System("Corral", running.address, pids, running.token)


def simulate(server: Running, fleet: Fleet) -> None:
    if fleet.nodes:
        flags = ["--passive"] * (not fleet.active) + ["--racks", fleet.racks] * bool(fleet.racks)
        server.simulate(fleet.nodes, "--cpu", fleet.cpu, "--memory", fleet.memory_mb, *flags)
