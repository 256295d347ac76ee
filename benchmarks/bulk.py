"""The bulk workload: batch jobs of many allocations each, on an empty fleet. Run it with `make bench`."""

import argparse
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from benchmarks.nomad import nomad
from benchmarks.system import Fleet, System, corral
from tests.jobs import batch

CPU, MEMORY_MB = 100, 128
TIME_LIMIT_S = 900


def measure(system: System, fleet: Fleet, jobs: int, count: int) -> float:
    """Seconds from the first submit until blocking queries have shown every allocation."""
    names = [f"bulk-{number}" for number in range(jobs)]
    with system.watching_memory():
        began = time.perf_counter()
        for name in names:
            job = batch(name, count=count, cpu=CPU, memory=MEMORY_MB)
            system.http.put("/v1/jobs", json={"Job": job}).raise_for_status()
        placed = [each for name in names for each in _await_allocations(system, name, count, began + TIME_LIMIT_S)]
        seconds = time.perf_counter() - began
    _check(system, fleet, placed, jobs * count)
    return seconds


def _await_allocations(system: System, job: str, count: int, deadline: float) -> list[dict[str, Any]]:
    index = "0"
    while time.perf_counter() < deadline:
        response = system.http.get(f"/v1/job/{job}/allocations", params={"index": index, "wait": "30s"})
        allocations: list[dict[str, Any]] = response.raise_for_status().json()
        if len(allocations) >= count:
            return allocations
        index = response.headers["X-Nomad-Index"]
    raise SystemExit(f"{system.name} had not placed {job} after {TIME_LIMIT_S} s")


def _check(system: System, fleet: Fleet, placed: list[dict[str, Any]], expected: int) -> None:
    ready = {node["ID"] for node in system.http.get("/v1/nodes").json() if node["Status"] == "ready"}
    wanted = {each["Name"] for each in placed if each["DesiredStatus"] == "run" and each["NodeID"] in ready}
    fullest = max(Counter(each["NodeID"] for each in placed).values())
    if len(ready) != fleet.nodes:
        raise SystemExit(f"{system.name} has {len(ready)} ready nodes, not {fleet.nodes}")
    if not len(placed) == len(wanted) == expected:
        raise SystemExit(f"{system.name} placed {len(placed)} allocations, {len(wanted)} of them good, for {expected}")
    if fullest * CPU > fleet.cpu or fullest * MEMORY_MB > fleet.memory_mb:
        raise SystemExit(f"{system.name} put {fullest} allocations on one node, which is more than fit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--nodes": 1_000, "--jobs": 10, "--count": 1_000, "--runs": 3}.items():
        parser.add_argument(option, type=int, default=default, help=f"default: {default}")
    parser.add_argument("--dir", type=Path, help="where the servers keep their data: a real disk, not tmpfs")
    options = parser.parse_args()
    fleet = Fleet(options.nodes)

    runs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for run in range(1, options.runs + 1):
        for start in (nomad, corral):
            with tempfile.TemporaryDirectory(dir=options.dir) as directory, start(Path(directory), fleet) as system:
                seconds = measure(system, fleet, options.jobs, options.count)
            runs[system.name].append((seconds, system.peak_mib))
            print(f"run {run}: {system.name:<13} {seconds:6.2f} s  {system.peak_mib:5.0f} MiB", flush=True)

    print(f"\n{options.jobs} jobs of {options.count} allocations on {fleet.nodes} nodes, median of {options.runs}:")
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in runs.items()}
    for name, (seconds, mib) in medians.items():
        print(f"       {name:<13} {seconds:6.2f} s  {mib:5.0f} MiB")
    (theirs, _), (ours, _) = medians.values()
    print(f"Corral is {theirs / ours:.1f} times as fast.")


if __name__ == "__main__":
    main()
