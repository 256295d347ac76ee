"""A scheduler under measurement."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from tests.harness import Server

_SAMPLE_INTERVAL_S = 0.2


@dataclass(frozen=True)
class Fleet:
    """Identical nodes that run nothing."""

    nodes: int
    cpu: int = 32_000
    memory_mb: int = 65_536


@dataclass
class System:
    name: str
    http: httpx.Client
    pid: int
    peak_mib: float = 0

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        """Keeps in `peak_mib` the highest PSS of the server and its children together."""
        processes = [psutil.Process(self.pid), *psutil.Process(self.pid).children(recursive=True)]
        done = threading.Event()

        def sample() -> None:
            self.peak_mib = max(self.peak_mib, sum(each.memory_full_info().pss for each in processes) / 2**20)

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


@contextmanager
def corral(directory: Path, fleet: Fleet) -> Iterator[System]:
    """`corral up` with default settings: SQLite with fsync on commit, and a token on every request."""
    with Server(directory, "--no-agent", config="", from_scratch=True) as server:
        server.simulate(fleet.nodes, "--passive", "--cpu", fleet.cpu, "--memory", fleet.memory_mb)
        yield System("Corral", server.http, server.process.popen.pid)
