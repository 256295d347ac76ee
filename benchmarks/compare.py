"""Corral beside Nomad, workload by workload. Run it with `make bench`."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from benchmarks import workloads
from benchmarks.history import corral_with_history
from benchmarks.nomad import nomad
from benchmarks.system import Fleet, System, corral, corral_on_postgres

Start = Callable[[Path, Fleet], AbstractContextManager[System]]


@dataclass(frozen=True)
class Case:
    workload: Callable[[System, Fleet, int], float]
    fleet: Fleet
    size: int
    ours: Start = corral
    with_nomad: bool = True


_THOUSAND, _RACKED = Fleet(1_000), Fleet(5_000, racks=50)
CASES = {
    "bulk": Case(workloads.bulk, _THOUSAND, 10),
    "small-jobs": Case(workloads.small_jobs, _THOUSAND, 2_000),
    "spread": Case(workloads.spread, _RACKED, 500),
    "spread-2000": Case(workloads.spread, _RACKED, 2_000, with_nomad=False),
    "preempt": Case(workloads.preempt, _THOUSAND, 4),
    "dry-run": Case(workloads.dry_run, _THOUSAND, 1_000),
    "latency": Case(workloads.latency, _THOUSAND, 200),
    "task-start": Case(workloads.task_start, Fleet(0), 20),
    "scale": Case(workloads.bulk, Fleet(10_000), 100, with_nomad=False),
    "steady": Case(workloads.steady, replace(_THOUSAND, active=True), 10, with_nomad=False),
    "history": Case(workloads.latency, _THOUSAND, 200, corral_with_history, with_nomad=False),
    "bulk-postgres": Case(workloads.bulk, _THOUSAND, 10, corral_on_postgres, with_nomad=False),
    "small-jobs-postgres": Case(workloads.small_jobs, _THOUSAND, 2_000, corral_on_postgres, with_nomad=False),
}
ON_REQUEST = {"million": Case(workloads.bulk, Fleet(10_000), 1_000, with_nomad=False)}


def measure(case: Case, start: Start, parent: Path | None) -> tuple[float, float]:
    """Seconds and MiB, on a server of its own."""
    with tempfile.TemporaryDirectory(dir=parent) as directory, start(Path(directory), case.fleet) as system:
        with system.watching_memory():
            before = system.cpu_seconds()
            seconds = case.workload(system, case.fleet, case.size)
        cpu = system.cpu_seconds() - before
        system.disconnect()
    print(f"  {system.name:<13} {seconds:8.4f} s {system.peak_mib:6.0f} MiB {cpu:7.2f} s of CPU in all", flush=True)
    return seconds, system.peak_mib


def _is_in_memory(directory: Path) -> bool:
    types = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    place = directory.resolve()
    return next(types[each] for each in (place, *place.parents) if each in types) == "tmpfs"


def main() -> None:
    cases = CASES | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(cases)}")
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is reported (default: 3)")
    parser.add_argument("--alone", action="store_true", help="leave Nomad out")
    parser.add_argument("--dir", type=Path, help="where the servers keep their data: a real disk, not tmpfs")
    options = parser.parse_args()
    if unknown := set(options.names) - cases.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if _is_in_memory(options.dir or Path(tempfile.gettempdir())):
        parser.error("an fsync costs nothing on tmpfs: name a directory on a disk with --dir")

    rows = []
    for name in options.names or CASES:
        print(name, flush=True)
        case = cases[name]
        starts = [case.ours, nomad] if case.with_nomad and not options.alone else [case.ours]
        sides: dict[Start, list[tuple[float, float]]] = {start: [] for start in starts}
        for run in range(options.runs):
            for start in reversed(starts) if run % 2 else starts:
                sides[start].append(measure(case, start, options.dir))
        medians = [[statistics.median(each) for each in zip(*side, strict=True)] for side in sides.values()]
        cells = [f"{seconds:.3g} s, {mib:.0f} MiB" for seconds, mib in medians]
        cells += [f"{medians[1][0] / medians[0][0]:.2f}"] if len(medians) > 1 else ["", ""]
        rows.append(f"| {name} | {' | '.join(cells)} |")
    print("\n| Workload | Corral | Nomad | Nomad's time over Corral's |\n|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
