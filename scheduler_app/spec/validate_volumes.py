"""The rules for a group's `volume` blocks and its tasks' `volume_mount` blocks."""

from pathlib import PurePosixPath

from scheduler_app.spec.errors import did_you_mean, quoted
from scheduler_app.spec.job import Group, JobType, Task, Volume
from scheduler_app.spec.report import Report
from scheduler_app.spec.volumes import check_path

_AGENTS_OWN = ("local", "secrets", "tmp")  # What it makes in each task's directory.


def check_volumes(group: Group, job_type: JobType, report: Report) -> None:
    for name, volume in group.volumes.items():
        if volume.type != "csi":  # That is refused as unsupported.
            _check_volume(volume, group, job_type, report.inside("volume", name))
    for task in group.tasks:
        _check_mounts(task, group, report.inside("task", task.name).at("volume_mount"))


def _check_volume(volume: Volume, group: Group, job_type: JobType, report: Report) -> None:
    if volume.type != "host":
        report.at("type").refuse('must be "host"')
    if not volume.source:
        report.at("source").refuse("is required")
    if volume.per_alloc and job_type.runs_on_every_node:
        report.at("per_alloc").refuse(f"is not allowed in a {job_type} job")
    elif volume.per_alloc and group.rollout and group.rollout.canary:
        report.at("per_alloc").refuse("is not allowed with canaries, which would share the volume of what they replace")


def _check_mounts(task: Task, group: Group, report: Report) -> None:
    places: set[PurePosixPath] = set()
    for index, mount in enumerate(task.volume_mounts):
        here = report.item(index)
        if mount.volume not in group.volumes:
            hint = did_you_mean(mount.volume, group.volumes)
            here.at("volume").refuse(f"the group has no volume {quoted(mount.volume)}{hint}")
        if not mount.place or ".." in mount.place.split("/"):
            here.at("destination").refuse('must name a place inside the task\'s directory, without ".."')
        elif problem := check_path(mount.place):
            here.at("destination").refuse(problem)
        elif mount.place in _AGENTS_OWN:
            here.at("destination").refuse(
                f"{quoted(mount.place)} is in use by the agent; choose a place beside or in it"
            )
        places.add(PurePosixPath(mount.place))
    if len(places) < len(task.volume_mounts) or any(places.intersection(place.parents[:-1]) for place in places):
        report.at("destination").refuse("no two may be the same, nor one inside another")
