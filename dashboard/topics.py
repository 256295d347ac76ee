"""Who may watch which topic of the bus, and what of it they can tell."""

from django.db.models import Max

from scheduler_app.bus import Table
from scheduler_app.control import jobs, nodes
from scheduler_app.control.errors import DeniedError
from scheduler_app.control.rights import ALL_NAMESPACES, Actor, Right
from scheduler_app.control.writing import table_index
from scheduler_app.models import Job


def visible_index(actor: Actor, topic: str) -> int | None:
    """A number that changes when what the actor may see of the topic does. Raises if it may see none of it.

    The topic of a table fires for every namespace, so passing each firing on would betray when others are busy.
    """
    kind, _, key = topic.partition(":")
    match kind:
        case Table.JOBS:
            return _last_change_to_jobs(actor, Right.LIST_JOBS)
        case Table.EVALUATIONS:
            return _last_change_to_jobs(actor, Right.READ_JOB)
        case Table.NODES | Table.ALLOCATIONS:  # Whoever may read nodes sees all that is booked on them.
            actor.require(Right.READ_NODES)
            return table_index(Table(kind))
        case "node":
            return nodes.visible(actor).filter(id=key).values_list("stamp", flat=True).first()
        case "job":
            namespace, _, slug = key.partition("/")
            job = jobs.find(actor, namespace, slug)
            return job.modify_index if job else None
        case _:
            raise DeniedError


def _last_change_to_jobs(actor: Actor, right: Right) -> int | None:
    allowed = Job.objects.filter(actor.within(right, ALL_NAMESPACES, field="namespace"))
    index: int | None = allowed.aggregate(index=Max("modify_index"))["index"]
    return index
