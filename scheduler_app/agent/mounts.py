"""`volume_mount` for tasks that have no mount namespace: a link from the task's directory to the volume."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from scheduler_app.agent.layout import AllocationPaths
from scheduler_app.agent.volumes import VolumeError, descend, volume_path
from scheduler_app.spec.errors import quoted
from scheduler_app.spec.job import Group
from scheduler_app.spec.node import HostVolume
from scheduler_app.spec.volumes import check_path

_PLACES_FILE = "mounts"  # In a task's state: where its links are, one on each line.


def link_volumes(paths: AllocationPaths, group: Group, index: int, offered: Mapping[str, HostVolume]) -> None:
    roots = {
        name: volume_path(offered, volume.source_for(index), writable=not volume.read_only)
        for name, volume in group.volumes.items()
    }
    for task in (task for task in group.tasks if task.volume_mounts and task.driver == "raw_exec"):
        (paths.task_state(task.name) / _PLACES_FILE).write_text("\n".join(each.place for each in task.volume_mounts))
        for mount in task.volume_mounts:
            if problem := check_path(mount.place):
                raise VolumeError(f"the destination {problem}")
            if not roots[mount.volume].is_dir():
                raise VolumeError(f"the directory of the volume {quoted(mount.volume)} is gone: {roots[mount.volume]}")
            *parents, name = mount.place.split("/")
            with descend(paths.task(task.name), parents, create=True) as directory:
                _unlink(directory, name)
                try:
                    os.symlink(roots[mount.volume], name, dir_fd=directory)
                except FileExistsError:
                    raise VolumeError(f"the destination {quoted(mount.destination)} exists already") from None


def unlink_volumes(paths: AllocationPaths, tasks: Iterable[str]) -> None:
    """Or a successor that inherits these directories would write to volumes that it no longer asks for."""
    for task in tasks:
        with suppress(OSError):
            for place in (paths.task_state(task) / _PLACES_FILE).read_text().splitlines():
                *parents, name = place.split("/")
                with suppress(OSError, VolumeError), descend(paths.task(task), parents) as directory:
                    _unlink(directory, name)


def _unlink(directory: int, name: str) -> None:
    """Only if it is a link."""
    with suppress(OSError):
        os.readlink(name, dir_fd=directory)
        os.unlink(name, dir_fd=directory)
