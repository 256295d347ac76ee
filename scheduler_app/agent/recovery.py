"""Finds what an earlier agent left in the data directory."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from scheduler_app.agent.allocation_runner import AllocationRunner, Host
from scheduler_app.agent.drivers.base import Driver, Run
from scheduler_app.agent.layout import AllocationPaths, remove_tree, task_state_directories
from scheduler_app.agent.records import JOB_FILE, RECORD_FILE, Record
from scheduler_app.spec.allocation import ClientStatus
from scheduler_app.spec.job import Job

logger = logging.getLogger(__name__)


def state_directories(data_dir: Path) -> list[Path]:
    return sorted((data_dir / "state").glob("*"))


async def restore(host: Host, state: Path) -> AllocationRunner | Record | None:
    """A runner for an allocation that has not ended, the record of one that has, or None if it never began."""
    try:
        record = Record.model_validate_json((state / RECORD_FILE).read_bytes())
        if record.status.ended:
            return record
        job = Job.model_validate_json((state / JOB_FILE).read_bytes())
        if record.assignment is None or (group := job.group(record.assignment.group)) is None:
            raise ValueError("its group is missing")
        return AllocationRunner(host, record, record.assignment, job, group)
    except (FileNotFoundError, ValueError) as error:
        if not (state / RECORD_FILE).exists() and not any(state.glob("tasks/*/*")):
            remove_tree(state)
            return None
        logger.error("The state in %s is damaged, so its allocation fails: %s", state, error)
    await stop_runs(await live_runs(host.drivers, [state]))
    record = Record(id=state.name)
    if AllocationPaths(host.data_dir, record.id).state != state:  # Its name is a digest, so its ID is lost too.
        remove_tree(state)
        return None
    record.advance(ClientStatus.FAILED, "The node's record of this allocation was damaged")
    return record


async def live_runs(drivers: Mapping[str, Driver], states: Iterable[Path]) -> list[Run]:
    """Needs no records, so it also finds the tasks of a damaged one."""
    runs = []
    for directory in (directory for state in states for directory in task_state_directories(state)):
        for driver in drivers.values():
            if run := await driver.attach(directory):
                if run.alive:
                    runs.append(run)
                    break  # Drivers that use shims find each other's.
                run.close()
    return runs


async def stop_runs(runs: Iterable[Run]) -> None:
    async def stop(run: Run) -> None:
        with closing(run):
            run.stop()
            await run.wait()

    await asyncio.gather(*map(stop, runs))
