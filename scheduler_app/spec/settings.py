"""The settings that Nomad lacks. They travel as `corral_*` keys in `meta`, since its CLI refuses unknown blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scheduler_app.spec.errors import did_you_mean, quoted
from scheduler_app.spec.job import Group, Job, JobType
from scheduler_app.spec.limits import MAX_DURATION
from scheduler_app.spec.report import Report
from scheduler_app.spec.units import Nanos, parse_duration

PREFIX = "corral_"
MAX_RUN_DURATION = "corral_max_run_duration"  # In a canonical job it has become `Group.max_run_duration`.


@dataclass(frozen=True)
class Settings:
    start_first: bool = False  # A drain waits for a healthy replacement before it stops the old allocation.
    rebalance: bool = False


@dataclass(frozen=True)
class Key:
    field: str  # Of `Settings`. Empty for a key that is folded into the job.
    read: Callable[[str], Any]  # Raises ValueError.
    job_types: tuple[JobType, ...]


def _one_of(**values: object) -> Callable[[str], Any]:
    def read(text: str) -> object:
        if text not in values:
            raise ValueError(f"{quoted(text)} is not one of {', '.join(values)}{did_you_mean(text, values)}")
        return values[text]

    return read


def _duration(text: str) -> Nanos:
    if not 0 <= (nanos := parse_duration(text)) <= MAX_DURATION:
        raise ValueError("must be between 0 and 100 years")
    return nanos


KEYS = {
    "corral_drain": Key("start_first", _one_of(stop_first=False, start_first=True), (JobType.SERVICE,)),
    "corral_rebalance": Key("rebalance", _one_of(true=True, false=False), (JobType.SERVICE,)),
    MAX_RUN_DURATION: Key("", _duration, (JobType.BATCH, JobType.SYSBATCH)),
}


def settings_of(job: Job, group: Group) -> Settings:
    """The group's key beats the job's."""
    meta = job.meta | group.meta
    return Settings(**{key.field: key.read(meta[name]) for name, key in KEYS.items() if key.field and name in meta})


def read_settings(meta: dict[str, str], job_type: JobType, report: Report, *, in_task: bool = False) -> dict[str, Any]:
    """The values of the keys that are right, by name. The others are refused."""
    values = {}
    for name in filter(lambda name: name.startswith(PREFIX), meta):
        place = report.at(f"meta.{quoted(name)[1:-1]}")
        if (key := KEYS.get(name)) is None:
            # Without the prefix, which would make any two names look alike.
            hint = did_you_mean(name.removeprefix(PREFIX), (known.removeprefix(PREFIX) for known in KEYS))
            hint = hint.replace('"', f'"{PREFIX}', 1) or f"; they are {', '.join(KEYS)}"
            place.refuse(f"is not one of Corral's settings{hint}")
        elif in_task:
            place.refuse("belongs in the meta of a job or a group, not of a task")
        elif job_type not in key.job_types:
            place.refuse(f"needs a {' or '.join(key.job_types)} job")
        else:
            try:
                values[name] = key.read(meta[name])
            except ValueError as error:
                place.refuse(str(error))
    return values
