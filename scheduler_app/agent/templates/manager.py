"""Keeps one task's templates rendered."""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from pydantic import BaseModel, Field

from scheduler_app.agent.confined import PlaceError, TaskFiles, owner_for
from scheduler_app.agent.drivers.base import StartError
from scheduler_app.agent.drivers.processes import task_user
from scheduler_app.agent.environment import Scope
from scheduler_app.agent.templates.env_file import parse_env
from scheduler_app.agent.templates.reactions import react
from scheduler_app.agent.templates.renderer import Rendering
from scheduler_app.disk import write_atomically
from scheduler_app.spec.errors import quoted
from scheduler_app.spec.task_files import DIRECTORIES, Template
from scheduler_app.spec.units import SECOND, Nanos
from scheduler_app.spec.watches import MAX_QUERIES, Answer, Query

if TYPE_CHECKING:
    from scheduler_app.agent.allocation_runner import AllocationRunner
    from scheduler_app.agent.task_runner import TaskRunner

logger = logging.getLogger(__name__)

POSTSTOP_PATIENCE = 60.0  # Nothing stops a poststop task, and its allocation must end.
_PAUSE_AFTER_ERROR = 5
_NAMED_IN_EVENT = 5
_NOUNS = {"variable": "variable", "variables": "variables under"}


class _Written(BaseModel):
    asked: tuple[Query, ...]
    inputs: str  # The digest of the answers to those. It is not rendered again while that holds.
    content: str  # A digest too.
    variables: dict[str, str] = Field(default_factory=dict, repr=False)
    owed: bool = False  # It changed while the task ran, and its `change_mode` has not been applied.


class _Memory(BaseModel):
    """What a later agent needs so as to neither repeat nor lose a change."""

    written: dict[int, _Written] = Field(default_factory=dict)  # By the template's position.


class Templates:
    def __init__(self, allocation: "AllocationRunner", runner: "TaskRunner", scope: Callable[[], Scope]) -> None:
        self._allocation, self._runner, self._scope = allocation, runner, scope
        self._key, self._subscriptions = (allocation.id, runner.name), allocation.host.subscriptions
        self._file = allocation.paths.task_state(runner.name) / "templates.json"
        self._memory = _Memory()
        with suppress(OSError, ValueError):
            self._memory = _Memory.model_validate_json(self._file.read_bytes())
        self._written = self._memory.written
        self._asked = {index: written.asked for index, written in self._written.items()}
        self._unsettled: dict[int, tuple[str, Nanos, Nanos]] = {}  # New inputs, and the first and last change.
        self._told: dict[int, str] = {}  # The last event of each.

    @property
    def variables(self) -> dict[str, str]:
        """A later template overrides an earlier one."""
        return {name: value for _, each in sorted(self._written.items()) for name, value in each.variables.items()}

    async def prepare(self) -> None:
        """Returns once each has been rendered, now or for an earlier run. Raises StartError."""
        again = self._runner.task.restart_policy.render_templates
        news = self._subscriptions.of(self._key).news
        while True:
            news.clear()
            await self._refresh(running=False, again=again)
            if len(self._written) == len(self._runner.task.templates):
                break
            again = False
            try:
                async with asyncio.timeout(POSTSTOP_PATIENCE if self._allocation.record.stopping else None):
                    await news.wait()
            except TimeoutError:
                message = "What its templates need did not come, and its allocation is stopping"
                raise StartError(message, event="Template Failed") from None
        self._settle_debts(self._written.values())

    async def follow(self) -> NoReturn:
        """While the task runs."""
        news = self._subscriptions.of(self._key).news
        while True:
            news.clear()
            try:
                due = await self._refresh(running=True)
                await self._apply_change_modes()
            except Exception:
                logger.exception(
                    "Templates of task %r of allocation %r: trying again.",
                    *reversed(self._key),
                    extra={"allocation": self._key[0], "task": self._key[1]},
                )
                due = time.time_ns() + _PAUSE_AFTER_ERROR * SECOND
            with suppress(TimeoutError):
                async with asyncio.timeout(due and (due - time.time_ns()) / SECOND):
                    await news.wait()

    def close(self) -> None:
        self._subscriptions.close(self._key)

    async def _refresh(self, *, running: bool, again: bool = False) -> Nanos | None:
        """Renders those whose inputs have changed. Gives the time at which a `wait` ends."""
        answers, alarms = self._subscriptions.of(self._key).answers, []
        for index, template in enumerate(self._runner.task.templates):
            written = self._written.get(index)
            if written and template.once:
                continue
            if not answers.keys() >= set(self._asked.get(index, ())):
                continue
            if written and not again and written.inputs == _digest(self._asked[index], answers):
                self._unsettled.pop(index, None)
                self._told[index] = _absences(written.asked, template, answers)
            elif running and (due := self._settles_at(index, template, answers)) > time.time_ns():
                alarms.append(due)
            else:
                await self._render(index, template, answers, running=running)
        self._subscriptions.watch(self._key, self._wanted())
        return min(alarms, default=None)

    def _wanted(self) -> set[Query]:
        templates = self._runner.task.templates
        followed = (index for index in self._asked if not (templates[index].once and index in self._written))
        return {query for index in followed for query in self._asked[index]}

    def _settles_at(self, index: int, template: Template, answers: Mapping[Query, Answer]) -> Nanos:
        if template.wait is None:
            return 0
        inputs, now = _digest(self._asked.get(index, ()), answers), time.time_ns()
        seen, first, last = self._unsettled.get(index, ("", now, now))
        last = last if seen == inputs else now
        self._unsettled[index] = inputs, first, last
        return min(last + template.wait.min, first + (template.wait.max or 4 * template.wait.min))

    async def _render(self, index: int, template: Template, answers: Mapping[Query, Answer], *, running: bool) -> None:
        scope = self._scope()
        files = TaskFiles.at(self._allocation.paths.task(self._runner.name), scope.variables)
        paths = {name: scope.plus(DIRECTORIES).expand(getattr(template, name)) for name in ("source_path", "dest_path")}
        placed, environment = template.model_copy(update=paths), scope.everything()
        rendering = await self._allocation.host.renderer.render(placed, environment, files, tuple(answers.values()))
        before = self._asked.get(index, ())
        answered = answers.keys() >= set(rendering.asked)
        # Nothing is let go of until a pass has had all its answers, or two passes could take turns for ever.
        self._asked[index] = rendering.asked if answered and rendering.asked else tuple({*before, *rendering.asked})
        if len(self._wanted()) > MAX_QUERIES:
            self._asked[index] = before
            self._fail(index, f"the task reads more than the limit of {MAX_QUERIES} variables and services")
        elif not answered:
            return
        elif rendering.missing:
            self._tell(index, f"Missing: {_describe(rendering.missing, template, answers)}")
        elif problem := rendering.error or self._write(index, placed, files, rendering, answers, running=running):
            self._fail(index, problem)
        else:
            self._tell(index, _absences(rendering.asked, template, answers))
        self._unsettled.pop(index, None)

    def _write(
        self,
        index: int,
        template: Template,
        files: TaskFiles,
        rendering: Rendering,
        answers: Mapping[Query, Answer],
        *,
        running: bool,
    ) -> str:
        """Gives the problem, if there is one."""
        old, content = self._written.get(index), hashlib.sha256(rendering.content).hexdigest()
        changed = old is None or old.content != content
        uid, gid = owner_for(task_user(self._runner.task))
        owner = uid if template.uid is None else template.uid, gid if template.gid is None else template.gid
        try:
            variables = parse_env(rendering.content) if template.envvars else {}
            if changed or not running:
                files.write(files.locate(template.dest_path), [rendering.content], template.mode, owner)
        except PlaceError as error:
            return f"its destination {error}"
        except ValueError as error:
            return str(error)
        self._asked[index] = rendering.asked
        self._written[index] = _Written(
            asked=rendering.asked,
            inputs=_digest(rendering.asked, answers),
            content=content,
            variables=variables,
            owed=old is not None and (old.owed or changed) and template.change_mode != "noop",
        )
        self._save()
        return ""

    async def _apply_change_modes(self) -> None:
        owed = {index: written for index, written in self._written.items() if written.owed}
        if changed := [self._runner.task.templates[index] for index in sorted(owed)]:
            await asyncio.sleep(random.uniform(0, max(template.splay for template in changed)) / SECOND)
            await react(self._runner, changed, in_gang=self._allocation.assignment.gang is not None)
            self._allocation.publish()
            self._settle_debts(owed.values())

    def _settle_debts(self, written: Iterable[_Written]) -> None:
        if owed := [each for each in written if each.owed]:
            for each in owed:
                each.owed = False
            self._save()

    def _fail(self, index: int, problem: str) -> None:
        message = f"Template {quoted(self._runner.task.templates[index].dest_path)} failed: {problem}"
        if index not in self._written:
            raise StartError(message, event="Template Failed")
        self._tell(index, f"{message}. The file stays as it was")

    def _tell(self, index: int, message: str) -> None:
        if message and message not in self._told.values():
            self._runner.note("Template", message)
            self._allocation.publish()
        self._told[index] = message

    def _save(self) -> None:
        write_atomically(self._file, self._memory.model_dump_json())


def _digest(queries: Iterable[Query], answers: Mapping[Query, Answer]) -> str:
    texts = sorted(answers[query].model_dump_json(exclude_defaults=True) for query in queries)
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def _absences(asked: Iterable[Query], template: Template, answers: Mapping[Query, Answer]) -> str:
    denied = [(query, "") for query in asked if answers[query].denial]
    return f"Taken as absent: {_describe(denied, template, answers)}" if denied else ""


def _describe(wants: Iterable[tuple[Query, str]], template: Template, answers: Mapping[Query, Answer]) -> str:
    values = {value for answer in answers.values() for value in (answer.items or {}).values()}

    def shown(name: str) -> str:
        revealing = name not in template.embedded_tmpl and any(each and each in name for each in values)
        return "with a name made from a variable" if revealing else quoted(name)

    phrases = [
        (f"item {shown(item)} of " if item else "")
        + f"{_NOUNS[query.kind]} {shown(query.name)}"
        + (f" ({answers[query].denial})" if answers[query].denial else "")
        for query, item in wants
    ]
    more = len(phrases) - _NAMED_IN_EVENT
    return ", ".join(phrases[:_NAMED_IN_EVENT]) + (f" and {more} more" if more > 0 else "")
