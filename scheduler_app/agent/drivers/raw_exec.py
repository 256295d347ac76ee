"""Runs a command as a plain process, with no isolation and no limits."""

import asyncio
import os
import pwd
import shutil
import signal
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from scheduler_app.agent.drivers.base import Exit, KillPolicy, Launch, Run, StartError
from scheduler_app.agent.drivers.supervised import SupervisedRun
from scheduler_app.agent.environment import inherited
from scheduler_app.agent.logs import read_tail
from scheduler_app.spec.job import Task
from scheduler_app.spec.units import SECOND, Nanos
from scheduler_app.spec.wire import Json

_AT_ONCE = KillPolicy(signal.SIGKILL, 0)
_OUTPUT_BYTES = 1_500  # Of each stream.


class RawExec:
    def base_environment(self, task: Task) -> dict[str, str]:
        variables = inherited(os.environ)
        if account := _account(task):
            variables |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        return variables

    async def start(self, launch: Launch) -> Run:
        command, args, _ = _settings(launch.config)
        orders = _orders(launch, [command, *args]) | {"kill": asdict(launch.kill), "logs": _logs(launch)}
        return await SupervisedRun.start(launch.paths.task_state(launch.task.name), orders, launch.patterns)

    async def attach(self, task_state: Path) -> Run | None:
        return await SupervisedRun.attach(task_state)

    async def execute(self, launch: Launch, argv: Sequence[str], timeout: Nanos) -> tuple[Exit, bytes]:
        with TemporaryDirectory(prefix="command-", dir=launch.paths.state) as directory:
            outputs = {stream: Path(directory, stream) for stream in ("stdout", "stderr")}
            logs = {stream: str(path) for stream, path in outputs.items()} | {"max_files": 2, "max_bytes": 2**16}
            orders = _orders(launch, argv) | {"kill": asdict(_AT_ONCE), "logs": logs, "attended": True}
            with closing(await SupervisedRun.start(Path(directory), orders)) as run:
                waiting = asyncio.ensure_future(run.wait())
                try:
                    await asyncio.wait([waiting], timeout=timeout / SECOND)
                finally:
                    run.stop()
                    ending = await waiting
            return ending, b"".join(read_tail(path, _OUTPUT_BYTES) for path in outputs.values())


def _orders(launch: Launch, argv: Sequence[str]) -> Json:
    home, (*_, work_dir) = launch.paths.task(launch.task.name), _settings(launch.config)
    return {
        "argv": [_locate(argv[0], home, launch.env.get("PATH", "")), *argv[1:]],
        "env": dict(launch.env),
        "cwd": str(home / work_dir),
        "user": _hand_over(launch.task, home),
        "cores": launch.cores if os.sched_getaffinity(0).issuperset(launch.cores) else (),
    }


def _settings(config: Json) -> tuple[str, list[str], str]:
    command, args, work_dir = config.get("command"), config.get("args") or [], config.get("work_dir") or ""
    if not command or not isinstance(command, str):
        raise StartError("config.command must name a command")
    if not isinstance(args, list) or not all(isinstance(arg, str) for arg in args):
        raise StartError("config.args must be a list of strings")
    if not isinstance(work_dir, str):
        raise StartError("config.work_dir must be a path")
    return command, args, work_dir


def _locate(command: str, home: Path, search_path: str) -> str:
    if command.startswith("/"):
        return command
    for candidate in (home / "local" / command, home / command):
        if os.path.isfile(candidate):  # noqa: PTH113 (unlike Path.is_file, it takes a name that is too long)
            return str(candidate)
    if "/" not in command and (found := shutil.which(command, path=search_path)):
        return str(Path(found).absolute())
    raise StartError(f'Cannot find the command "{command}" in the task\'s directory or on its PATH ({search_path})')


def _account(task: Task) -> pwd.struct_passwd | None:
    try:
        if task.user and not task.user.isdecimal():
            return pwd.getpwnam(task.user)
        return pwd.getpwuid(int(task.user or os.geteuid()))
    except (KeyError, ValueError, OverflowError):
        if task.user:
            raise StartError(f'There is no user "{task.user}" on this node') from None
        return None


def _hand_over(task: Task, home: Path) -> Json | None:
    """Gives the task's directory to its user. None if that is the agent's own."""
    account = _account(task)
    if account is None or account.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise StartError(f'Cannot run as the user "{task.user}", because the agent does not run as root')
    if home.stat().st_uid != account.pw_uid:  # Only once: after that, the user decides what these names are.
        for path in (home / "local", home / "secrets", home / "tmp", home):
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    return {"uid": account.pw_uid, "gid": account.pw_gid, "groups": os.getgrouplist(account.pw_name, account.pw_gid)}


def _logs(launch: Launch) -> Json | None:
    config = launch.task.log_config
    if config.disabled:
        return None
    return {
        "stdout": str(launch.paths.log(launch.task.name, "stdout")),
        "stderr": str(launch.paths.log(launch.task.name, "stderr")),
        "max_files": max(1, config.max_files),
        "max_bytes": max(1, config.max_file_size_mb) * 2**20,
    }
