"""Making a version the current one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import orjson
from django.db.models import Q

from scheduler_app.control import evaluations
from scheduler_app.control.database import chunks
from scheduler_app.control.rights import Actor
from scheduler_app.control.stacks import engine
from scheduler_app.control.stacks.board import Board
from scheduler_app.control.stacks.ownership import runs_once
from scheduler_app.control.stacks.results import Result
from scheduler_app.control.writing import Change
from scheduler_app.models import Attempt, Copy, Stack, StackResource, StackVersion
from scheduler_app.scheduling.stacks import Outcome, Urgency
from scheduler_app.spec.errors import SpecError
from scheduler_app.spec.stack import Definition, Resource

_OPTIONS = ("requires", "on_change", "on_remove", "drift", "timeout")
_OWNING = Q(removed=False) | Q(on_remove="destroy")


def check_targets(definition: Definition) -> None:
    keys = {resource.target: resource.key for resource in definition.resources}
    others = StackResource.objects.filter(_OWNING).exclude(
        stack__namespace=definition.namespace, stack__name=definition.name
    )
    problems = [
        f"{keys[target]}: {target} belongs to "
        + (f'stack "{name}"' if namespace == definition.namespace else "a stack of another namespace")
        for targets in chunks(keys)
        for target, namespace, name in others.filter(target__in=targets).values_list(
            "target", "stack__namespace", "stack__name"
        )
    ]
    if problems:
        raise SpecError(*sorted(problems)[:100])


def release(change: Change, actor: Actor, stack: Stack, version: StackVersion) -> None:
    """The caller has checked the actor's rights. Deployment starts in this commit."""
    definition = version.definition
    check_targets(definition)
    board, wanted = Board(stack), {resource.key: resource for resource in definition.resources}
    _remove(change, board, wanted)
    fresh = _store(change, board, wanted.values())
    engine.spread(change, board, fresh, Urgency.RELEASE)
    for copy in board.every_copy():
        if copy.outcome in (Outcome.NONE, Outcome.FAILED):
            board.request(change, copy, Urgency.RELEASE)
    stack.current, stack.retry_every, stack.repair_every = version.number, *dict(definition.timers).values()
    if not stack.versions.filter(number__gt=version.number).exists():
        stack.release_at = stack.unreleased_since = None
    stack.versions.filter(pk=version.pk).update(released_by=actor.name, release_time=change.now)
    change.touch_stack(stack)
    change.audit(actor, "release stack", stack, f"version {version.number}")
    evaluations.wake_owned(change)  # A job may no longer require the file that it was waiting for.
    engine.advance(change, board)


def _remove(change: Change, board: Board, wanted: Mapping[str, Resource]) -> None:
    dependents: defaultdict[str, list[str]] = defaultdict(list)
    for row in board.resources.values():
        for key in () if row.removed else row.requires:
            dependents[key].append(row.key)
    targets = {resource.target for resource in wanted.values()}
    for row in [row for row in board.resources.values() if row.key not in wanted]:
        copies = board.copies[row.key]
        tried = [copy for copy in copies.values() if copy.ended_at is not None or board.attempt_at(copy)]
        if not row.removed or row.target in targets:
            _overtake(change, board, row)
        if row.target in targets or not (tried or row.removed):
            # Another resource has taken the real thing over, or there never was one.
            _forget(board, row)
        elif not row.removed:
            kept = tried if row.on_remove == "destroy" else []
            row.copies.exclude(pk__in=[copy.pk for copy in kept]).delete()
            board.copies[row.key] = {copy.node_id: copy for copy in kept}
            row.removed, row.requires = True, dependents[row.key]
            row.save(update_fields=["removed", "requires"])


def _forget(board: Board, row: StackResource) -> None:
    del board.resources[row.key], board.copies[row.key]
    row.delete()


def _store(change: Change, board: Board, resources: Iterable[Resource]) -> list[StackResource]:
    """Returns those whose intent is new. One that was removed and is back counts as new."""
    added, changed = [], []
    for resource in resources:
        options = {name: getattr(resource, name) for name in _OPTIONS} | {"requires": list(resource.requires)}
        row = board.resources.get(resource.key)
        if row is None:
            board.resources[resource.key] = row = StackResource(stack=board.stack, **_intent(resource), **options)
            added.append(row)
        elif row.removed or row.digest != resource.digest:
            _overtake(change, board, row)
            changed.append(_update(row, _intent(resource) | options | {"removed": False}))
        elif any(getattr(row, name) != value for name, value in options.items()):
            _update(row, options)
    for targets in chunks(row.target for row in (*added, *changed)):
        StackResource.objects.filter(~_OWNING, target__in=targets).delete()  # Other stacks' orphans.
    return StackResource.objects.bulk_create(added) + changed


def _intent(resource: Resource) -> dict[str, object]:
    facts = resource.model_dump(include={"key", "kind", "digest", "sealed", "target", "selector"})
    return facts | {"document": orjson.dumps(resource.intent).decode()}


def _update(row: StackResource, values: Mapping[str, object]) -> StackResource:
    for name, value in values.items():
        setattr(row, name, value)
    row.save(update_fields=list(values))
    return row


def _overtake(change: Change, board: Board, row: StackResource) -> None:
    """Its intent is no longer wanted, so neither what is running nor what has been achieved counts."""
    for copy in board.copies[row.key].values():
        Result(Outcome.NONE).write_to(copy)
        board.mark(copy)
        if (attempt := board.attempt_at(copy)) is None:
            copy.watched_since = None
            continue
        attempt.stale = True
        Attempt.objects.filter(id=attempt.id).update(stale=True)
        if not (attempt.node_id or _runs_to_its_end(copy, attempt)):
            board.finish(change, attempt, Result(Outcome.NONE, "superseded by a release", attempt.differences))


def _runs_to_its_end(copy: Copy, attempt: Attempt) -> bool:
    return attempt.action == "remove" or (copy.job is not None and runs_once(copy.job.latest.spec))
