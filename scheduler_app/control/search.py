"""Finding things by the start of their ID, or by part of their name. Each finds only what the actor may list."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import orjson
from django.db.models import CharField, QuerySet, Value
from django.db.models.functions import Concat

from scheduler_app.control import allocations, deployments, evaluations, jobs, namespaces, nodes, pools, variables
from scheduler_app.control.errors import DeniedError, RefusedError
from scheduler_app.control.rights import Actor, Right
from scheduler_app.models.base import starts_with
from scheduler_app.spec.errors import quoted
from scheduler_app.spec.job import Job

MOST_BY_PREFIX = 20
MOST_BY_NAME = 100
SHORTEST_TEXT = 2


class Match(NamedTuple):
    name: str
    scope: tuple[str, ...] = ()  # What it is in, or else its ID.


class _Context(NamedTuple):
    rows: Callable[[Actor, str], QuerySet[Any]]  # Raises DeniedError.
    key: str


_CONTEXTS = {
    "jobs": _Context(jobs.visible, "slug"),
    "allocs": _Context(allocations.visible, "id"),
    "evals": _Context(evaluations.visible, "id"),
    "deployment": _Context(deployments.visible, "id"),
    "nodes": _Context(lambda actor, _: nodes.visible(actor), "id"),
    "node_pools": _Context(lambda actor, _: pools.visible(actor), "name"),
    "namespaces": _Context(lambda actor, _: namespaces.visible(actor), "name"),
    "vars": _Context(variables.visible, "path"),
}
# The nomad CLI asks for these, of which Corral never has any.
_EMPTY_CONTEXTS = ("plugins", "volumes", "host_volumes", "scaling_policy")


def by_prefix(actor: Actor, namespace: str, context: str, prefix: str) -> dict[str, list[str]]:
    """IDs by context: one more than `MOST_BY_PREFIX` if there are more."""
    found: dict[str, list[str]] = {context: []} if context in _EMPTY_CONTEXTS else {}
    for name, rows in _visible(actor, namespace, context).items():
        found[name] = _ids(rows, _CONTEXTS[name].key, prefix, MOST_BY_PREFIX)
    return found


def by_name(actor: Actor, namespace: str, context: str, text: str) -> dict[str, list[Match]]:
    """The best first: one more than `MOST_BY_NAME` if there are more."""
    if len(text) < SHORTEST_TEXT:
        raise RefusedError(f"Text: must be at least {SHORTEST_TEXT} characters")
    found: defaultdict[str, list[Match]] = defaultdict(list)
    for name, rows in _visible(actor, namespace, context).items():
        if name == "jobs":
            found["jobs"] = []
            for kind, match in _in_jobs(actor, rows, text):
                if text.lower() in match.name.lower() and len(found[kind]) <= MOST_BY_NAME:
                    found[kind].append(match)
        else:
            found[name] = list(_named(name, rows, text))
    return {kind: sorted(matches, key=lambda each: _rank(each, text)) for kind, matches in found.items()}


def _visible(actor: Actor, namespace: str, context: str) -> dict[str, QuerySet[Any]]:
    if context not in ("all", *_CONTEXTS, *_EMPTY_CONTEXTS):
        raise RefusedError(f"Context: {quoted(context)} is not one of all, {', '.join(_CONTEXTS)}")
    visible = {}
    for name in (each for each in _CONTEXTS if context in ("all", each)):
        try:
            visible[name] = _CONTEXTS[name].rows(actor, namespace)
        except DeniedError:
            if context != "all":
                raise
    return visible


def _ids(rows: QuerySet[Any], key: str, prefix: str, most: int) -> list[str]:
    return list(rows.filter(starts_with(key, prefix)).order_by(key).values_list(key, flat=True)[: most + 1])


def _named(context: str, rows: QuerySet[Any], text: str) -> Iterator[Match]:
    key = _CONTEXTS[context].key
    if context in ("evals", "deployment"):  # They have no name.
        return map(Match, _ids(rows, key, text, MOST_BY_NAME))
    columns: tuple[str, ...] = (key,)
    if context == "allocs":
        parts = ("job__slug", Value("."), "group", Value("["), "index", Value("]"))
        rows = rows.annotate(label=Concat(*parts, output_field=CharField())).order_by("-create_index")
        columns = ("label", "job__namespace", "id")
    elif context == "nodes":
        columns = ("name", "id")
    elif context == "vars":
        columns = ("path", "namespace", "path")
    matching = rows.filter(**{f"{columns[0]}__icontains": text}).values_list(*columns)[: MOST_BY_NAME + 1]
    return (Match(name, tuple(scope)) for name, *scope in matching)


def _in_jobs(actor: Actor, rows: QuerySet[Any], text: str) -> Iterator[tuple[str, Match]]:
    """Whatever has a name in the jobs that hold the text anywhere."""
    for job in rows.filter(current__document__icontains=orjson.dumps(text).decode()[1:-1]).iterator():
        spec = job.latest.spec
        yield "jobs", Match(spec.name, (spec.namespace, spec.id))
        if actor.may(Right.READ_JOB, spec.namespace):
            yield from _parts(spec)


def _parts(job: Job) -> Iterator[tuple[str, Match]]:
    for group in job.task_groups:
        in_job = (job.namespace, job.id)
        yield "groups", Match(group.name, in_job)
        in_group = (*in_job, group.name)
        yield from (("services", Match(service.name, in_group)) for service in group.services)
        for task in group.tasks:
            yield "tasks", Match(task.name, in_group)
            in_task = (*in_group, task.name)
            yield from (("services", Match(service.name, in_task)) for service in task.services)
            for kind, key in (("images", "image"), ("commands", "command")):
                if isinstance(value := task.config.get(key), str):
                    yield kind, Match(value, in_task)


def _rank(match: Match, text: str) -> tuple[int, int, Match]:
    return match.name.lower().find(text.lower()), len(match.name), match
