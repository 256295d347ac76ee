"""The `exec` driver: runs a command in namespaces of its own, which bubblewrap builds, and within cgroup limits."""

import asyncio
import logging
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pynvml

from scheduler_app.agent import gpus
from scheduler_app.agent.config import AgentConfig
from scheduler_app.agent.drivers.base import Exit, Launch, Run, StartError
from scheduler_app.agent.drivers.cgroups import Cgroups, Limits, find_cgroups
from scheduler_app.agent.drivers.processes import (
    ProcessRun,
    command_line,
    common_orders,
    execute,
    make_executable,
    task_account,
    user_environment,
    work_dir,
)
from scheduler_app.agent.environment import DEFAULT_PATH
from scheduler_app.agent.isolation import HOLDER
from scheduler_app.agent.volumes import VolumeError, descend, volume_path
from scheduler_app.spec.job import Task
from scheduler_app.spec.node import HostVolume
from scheduler_app.spec.units import Nanos
from scheduler_app.spec.volumes import SYSTEM_DIRECTORIES
from scheduler_app.spec.wire import Json

logger = logging.getLogger(__name__)

_PROBE_TIMEOUT_S = 30


class IsolatedRun(ProcessRun):
    def orders_beside(self, launch: Launch, argv: Sequence[str]) -> Json:
        if not self.alive or self._status.sandbox is None:
            raise StartError("The task is not running")
        return _orders(launch, argv) | {"sandbox": {"entrance": self._status.sandbox}}


class Exec:
    def __init__(self) -> None:
        """It can attach to runs at once, and start them once `detect` has succeeded."""
        self._bwrap: list[str] = []
        self._cgroups: Cgroups | None = None
        self._hidden: list[Path] = []
        self._volumes: dict[str, HostVolume] = {}

    def detect(self, config: AgentConfig) -> dict[str, str]:
        """The node's attributes: none if it cannot isolate."""
        self._hidden = [path.resolve() for path in (config.data_dir, config.docker.auth_file, *config.hidden) if path]
        self._volumes = config.volumes
        self._bwrap = [shutil.which("bwrap") or "", "--die-with-parent", "--unshare-pid", "--unshare-ipc"]
        self._bwrap += ["--cap-drop", "ALL"] if os.geteuid() == 0 else ["--unshare-user"]
        if problem := self._why_not():
            logger.warning("This node does not offer the exec driver: %s.", problem.rstrip("."))
            return {}
        try:
            cgroups = find_cgroups(config.data_dir)
            cgroups.check()
        except OSError as error:
            logger.warning("Tasks of the exec driver get no CPU or memory limits, for want of cgroups: %s.", error)
            return {"driver.exec.limits": "false"}
        self._cgroups = cgroups
        return {"driver.exec.limits": "true", "os.cgroups.version": str(cgroups.version)}

    def base_environment(self, task: Task) -> dict[str, str]:
        return user_environment(task) | {"PATH": DEFAULT_PATH, "HOME": "/"}

    async def start(self, launch: Launch) -> Run:
        try:
            view = self._view(launch)
        except VolumeError as error:
            raise StartError(f"Cannot build the task's view of files: {error}") from None
        make_executable(launch, Path("/"))
        for device in await _devices(launch):
            view += ["--dev-bind-try", device, device]
        limits = Limits(launch.cpu_mhz, launch.task.resources.memory_mb, launch.memory_limit_mb)
        sandbox = {"bwrap": self._bwrap + view, "cgroups": self._cgroups.plan(limits) if self._cgroups else {}}
        return await IsolatedRun.start_task(launch, _orders(launch, command_line(launch)) | {"sandbox": sandbox})

    async def attach(self, task_state: Path) -> Run | None:
        return await IsolatedRun.attach(task_state)

    async def execute(self, launch: Launch, argv: Sequence[str], timeout: Nanos) -> tuple[Exit, bytes]:
        if (run := await IsolatedRun.attach(launch.paths.task_state(launch.task.name))) is None:
            raise StartError("The task is not running")
        with closing(run):
            orders = run.orders_beside(launch, argv)
        return await execute(launch, orders, timeout)

    def _why_not(self) -> str:
        if not self._bwrap[0]:
            return "bubblewrap (bwrap) is not installed"
        system = [word for place in _system() for word in self._bind(Path("/", place), place, writable=False)]
        argv = [*self._bwrap, *system, "--proc", "/proc", "--dev", "/dev", "--", HOLDER]
        try:
            trial = subprocess.run(argv, input=b"", capture_output=True, timeout=_PROBE_TIMEOUT_S, env={}, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap does not run: {error}"
        said = trial.stderr.decode(errors="replace").strip()
        return f"bubblewrap cannot isolate here: {said}" if trial.returncode else ""

    def _view(self, launch: Launch) -> list[str]:
        """The task's directory is the root, and all else is mounted on it."""
        home, shared = launch.paths.task(launch.task.name), launch.paths.shared
        binds = [(Path("/", place), place, False) for place in _system()] + list(self._mounts(launch))
        # An earlier run or an archive may have left a link there, which would send a mount elsewhere.
        for place in ("alloc", "dev", "proc", *(place for _, place, _ in binds)):
            with descend(home, place.split("/"), create=True):
                pass
        view = ["--bind", str(home), "/", "--proc", "/proc", "--dev", "/dev"]
        view += ["--perms", "1777", "--tmpfs", "/dev/shm", "--bind", str(shared), "/alloc"]
        with descend(shared, ["logs"]):
            view += ["--ro-bind", str(shared / "logs"), "/alloc/logs"]
        for source, place, writable in binds:
            view += self._bind(source, place, writable=writable)
        return [*view, "--chdir", "/"]

    def _mounts(self, launch: Launch) -> Iterator[tuple[Path, str, bool]]:
        for mount in launch.task.volume_mounts:
            volume = launch.group.volumes[mount.volume]
            source = volume_path(
                self._volumes, volume.source_for(launch.assignment.index), writable=not volume.read_only
            )
            yield source, mount.place, not (volume.read_only or mount.read_only)

    def _bind(self, source: Path, place: str, *, writable: bool) -> list[str]:
        """A data directory or a file of keys that lies inside `source` is covered."""
        source = source.resolve()
        words = ["--bind" if writable else "--ro-bind", str(source), f"/{place}"]
        inside = {path for path in self._hidden if path.is_relative_to(source) and path.exists()}
        for path in sorted(path for path in inside if inside.isdisjoint(path.parents)):
            cover = str(Path("/", place, path.relative_to(source)))
            words += ["--tmpfs", cover, "--remount-ro", cover] if path.is_dir() else ["--ro-bind", os.devnull, cover]
        return words


def _system() -> list[str]:
    return [place for place in SYSTEM_DIRECTORIES if Path("/", place).is_dir()]


async def _devices(launch: Launch) -> list[str]:
    granted = launch.assignment.grant.device_ids(launch.task.name)
    try:
        return await asyncio.to_thread(gpus.device_files, granted) if granted else []
    except pynvml.NVMLError as error:
        raise StartError(f"Cannot find the device files of the task's GPUs: {error}") from None


def _orders(launch: Launch, argv: Sequence[str]) -> Json:
    account = task_account(launch.task)
    if account and account.pw_uid == 0:
        raise StartError("The exec driver runs no task as root, which could leave its isolation")
    return common_orders(launch) | {"argv": list(argv), "cwd": str(Path("/", work_dir(launch)))}
