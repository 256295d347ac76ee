"""Takes one task from its first start to its last exit."""

import asyncio
import logging
import random
import signal
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from scheduler_app.agent.drivers.base import Driver, Exit, KillPolicy, Launch, Run, StartError
from scheduler_app.agent.environment import Scope, task_scope
from scheduler_app.agent.restarts import Window, next_restart
from scheduler_app.spec.allocation import TaskEvent
from scheduler_app.spec.job import Task
from scheduler_app.spec.units import HOUR, MINUTE, SECOND, Nanos

if TYPE_CHECKING:
    from scheduler_app.agent.allocation_runner import AllocationRunner

logger = logging.getLogger(__name__)

_KEPT_EVENTS = 10
_LONGEST_MESSAGE = 1_000
_PAUSE_AFTER_ERROR = 2


class TaskRunner:
    """Every step begins from the record and from what the driver finds, so it can be resumed after any crash."""

    def __init__(self, allocation: "AllocationRunner", name: str) -> None:
        self.name = name
        self.current: Run | None = None
        self._allocation, self._host = allocation, allocation.host
        self._record = allocation.record.tasks[name]
        self._stop_asked = asyncio.Event()

    @property
    def task(self) -> Task:
        return next(task for task in self._allocation.group.tasks if task.name == self.name)

    @property
    def dead(self) -> bool:
        return self._record.state.state == "dead"

    def note(self, kind: str, message: str, **details: Any) -> None:
        event = TaskEvent(type=kind, message=message[:_LONGEST_MESSAGE], **{"time": time.time_ns()} | details)
        self._set(events=(*self._record.state.events, event)[-_KEPT_EVENTS:])

    def note_stop(self) -> None:
        if self._record.state.state == "running":
            kill = self._kill_policy()
            name = signal.Signals(kill.signal).name
            self.note("Killing", f"Sent {name}. Waiting {_duration(kill.timeout)} before force killing")

    def refresh(self) -> None:
        """Acts on the allocation's latest wishes."""
        if self.current is not None:
            self.current.set_kill_policy(self._kill_policy())
        if self._allocation.record.stopping:
            self._stop_asked.set()
            if self.current is not None:
                self.current.stop()

    def finish(self, *, failed: bool = False, at: Nanos | None = None) -> None:
        self._set(state="dead", failed=failed, pid=None, finished_at=at or time.time_ns())

    async def run(self) -> None:
        while not self.dead:
            try:
                await self._step()
            except Exception:
                # Giving up could report a process as gone that is still running.
                logger.exception("Task %r of allocation %r: trying again.", self.name, self._allocation.id)
                await asyncio.sleep(_PAUSE_AFTER_ERROR)

    async def _step(self) -> None:
        run = await self._unfinished_run() or await self._start_when_due()
        if run is not None:
            with closing(run):
                ending = await self._watch(run)
            self._record.ended_run = run.id
            self._after(ending)
        if self._record.state.failed:
            self._allocation.stop(failed_task=self.name)
        self._allocation.publish()

    async def _unfinished_run(self) -> Run | None:
        driver = self._host.drivers.get(self.task.driver)
        run = await driver.attach(self._allocation.paths.task_state(self.name)) if driver else None
        if run is not None and run.id == self._record.ended_run:
            run.close()
            return None
        return run

    async def _start_when_due(self) -> Run | None:
        self.refresh()
        await self._host.may_start.wait()
        if (delay := self._record.restart_at - time.time_ns()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop_asked.wait(), delay / SECOND)
        if self._allocation.record.stopping:
            self.note("Killed", "Task stopped while it was waiting to start")
            self.finish()
            return None
        self._record.window = self._record.window or Window(time.time_ns())
        try:
            return await self._start()
        except StartError as error:
            self._after(Exit(time.time_ns(), start_error=error))
        except OSError as error:
            self._after(Exit(time.time_ns(), start_error=StartError(str(error), transient=True)))
        return None

    async def _start(self) -> Run:
        allocation, task, driver = self._allocation, self.task, self._driver()
        if _kill_signal(task) is None:
            raise StartError(f'kill_signal "{task.kill_signal}" is not a signal of this node')
        base = Scope(self._host.node_id, self._host.spec, driver.base_environment(task))
        scope = task_scope(base, allocation.job, allocation.group, task, allocation.assignment, allocation.paths)
        cores = allocation.assignment.grant.cores.get(self.name, ())
        config = scope.expand_all(task.config)
        return await driver.start(Launch(task, config, scope.variables, allocation.paths, cores, self._kill_policy()))

    def _driver(self) -> Driver:
        if self.task.driver not in self._host.spec.drivers:
            raise StartError(f'The driver "{self.task.driver}" is not enabled on this node')
        return self._host.drivers[self.task.driver]

    async def _watch(self, run: Run) -> Exit:
        if run.pid is not None and run.id != self._record.started_run:
            self._record.started_run = run.id
            self._set(state="running", pid=run.pid, started_at=run.started_at)
            self.note("Started", "Task started by client", time=run.started_at)
            if self._allocation.record.stopping:
                self.note_stop()
            self._allocation.publish()
        self.current = run
        try:
            self.refresh()
            return await run.wait()
        finally:
            self.current = None

    def _after(self, ending: Exit) -> None:
        if ending.start_error:
            self.note("Driver Failure", str(ending.start_error), time=ending.time)
        else:
            self.note("Terminated", _describe(ending), time=ending.time, exit_code=ending.code, signal=ending.signal)
        if self._allocation.record.stopping:
            if ending.interrupted:
                self.note(
                    "Killed", "Task force killed after its timeout" if ending.forced else "Task successfully killed"
                )
            self.finish(at=ending.time)
        elif ending.interrupted:
            self._restart(0, "Task was stopped with its node; restarting it uses no attempt", counted=False)
        elif ending.code == 0 and self._allocation.job.type.runs_to_completion:
            self.finish(at=ending.time)
        elif ending.start_error and not ending.start_error.transient:
            self._give_up("Error was unrecoverable")
        else:
            self._apply_restart_policy()

    def _apply_restart_policy(self) -> None:
        policy, now = self.task.restart_policy, time.time_ns()
        limit = f"allowed attempts {policy.attempts} in interval {_duration(policy.interval)}"
        restart = next_restart(policy, self._record.window or Window(now), now, random.random())
        if restart is None:
            self._give_up(f'Exceeded {limit} and mode is "fail"')
            return
        self._record.window = restart.window
        message = f"Task restarting in {_duration(restart.delay)}"
        self._restart(restart.delay, f"Exceeded {limit}. {message}" if restart.out_of_attempts else message)

    def _restart(self, delay: Nanos, message: str, *, counted: bool = True) -> None:
        now = time.time_ns()
        self._record.restart_at = now + delay
        self.note("Restarting", message)
        self._set(state="pending", pid=None)
        if counted:
            self._set(restarts=self._record.state.restarts + 1, last_restart=now)

    def _give_up(self, reason: str) -> None:
        self.note("Not Restarting", reason, fails_task=True)
        self.finish(failed=True)

    def _kill_policy(self) -> KillPolicy:
        timeout = min(self.task.kill_timeout, self._host.max_kill_timeout)
        return KillPolicy(int(_kill_signal(self.task) or signal.SIGINT), timeout)

    def _set(self, **changes: Any) -> None:
        self._record.state = self._record.state.model_copy(update=changes)


def _kill_signal(task: Task) -> signal.Signals | None:
    return signal.Signals.__members__.get(task.kill_signal.upper() or "SIGINT")


def _describe(ending: Exit) -> str:
    if ending.code is None:
        return f"{ending.problem}, so the exit code is unknown"
    return f"Exit Code: {ending.code}" + (f", Signal: {ending.signal}" if ending.signal else "")


def _duration(span: Nanos) -> str:
    hours, minutes, seconds = span // HOUR, span % HOUR // MINUTE, round(span % MINUTE / SECOND, 2)
    parts = [f"{amount:g}{unit}" for amount, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if amount]
    return "".join(parts) or "0s"
