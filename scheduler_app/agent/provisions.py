"""What a task is given before it starts: its artifacts, and then its templates."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from scheduler_app.agent import artifacts
from scheduler_app.agent.environment import GPU_VARIABLES, Scope
from scheduler_app.agent.templates.manager import Templates
from scheduler_app.racing import first_of

if TYPE_CHECKING:
    from scheduler_app.agent.allocation_runner import AllocationRunner
    from scheduler_app.agent.task_runner import TaskRunner


class Provisions:
    def __init__(self, allocation: "AllocationRunner", runner: "TaskRunner", scope: Callable[[], Scope]) -> None:
        self._allocation, self._runner, self._scope = allocation, runner, scope
        self._templates = Templates(allocation, runner, scope)

    @property
    def variables(self) -> dict[str, str]:
        """From templates with `env = true`. Like an `env` block, they cannot change which GPUs it was granted."""
        fixed = GPU_VARIABLES if self._runner.task.resources.devices else ()
        return {name: value for name, value in self._templates.variables.items() if name not in fixed}

    async def prepare(self) -> None:
        """Returns when the task may start, or is no longer wanted. Raises StartError."""
        if self._runner.task.artifacts or self._runner.task.templates:
            await first_of(self._provide(), self._until_unwanted())

    @asynccontextmanager
    async def kept_fresh(self) -> AsyncIterator[None]:
        following = [asyncio.create_task(self._templates.follow())] if self._runner.task.templates else []
        try:
            yield
        finally:
            for each in following:
                each.cancel()
            await asyncio.gather(*following, return_exceptions=True)

    def close(self) -> None:
        """The task has ended."""
        self._templates.close()

    async def _provide(self) -> None:
        allocation, task = self._allocation, self._runner.task
        record, paths = allocation.record.tasks[task.name], allocation.paths
        if remaining := task.artifacts[record.artifacts :]:
            self._runner.note("Downloading Artifacts", "Client is downloading artifacts")
            allocation.publish()
        for artifact in remaining:
            limits = allocation.host.artifact_limits
            await artifacts.fetch(artifact, task, self._scope(), paths.task(task.name), paths.state, limits)
            record.artifacts += 1
            allocation.try_save()
        await self._templates.prepare()

    async def _until_unwanted(self) -> None:
        while not self._runner.unwanted:
            await self._allocation.changed()
