"""One allocation's page, and what other pages show of allocations."""

from dataclasses import dataclass

from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from dashboard import victims
from dashboard.pages import Context, page
from dashboard.topics import MAX_TOPICS
from scheduler_app import bus
from scheduler_app.control import allocations, nodes
from scheduler_app.control.rights import ALL_NAMESPACES, Actor, Right
from scheduler_app.models import Allocation
from scheduler_app.spec.allocation import ClientStatus, TaskState


@dataclass(frozen=True)
class Output:
    allocation: Allocation
    tasks: list[str]

    @property
    def failed(self) -> bool:
        """Then the page opens on stderr."""
        return self.allocation.client_status == ClientStatus.FAILED


@page
def detail(request: HttpRequest, actor: Actor, allocation_id: str) -> HttpResponse:
    allocation = allocations.get(actor, allocation_id)
    job, states, grant = allocation.job, allocation.task_states, allocation.grant
    evicted = victims.of_winner(actor, allocation)
    watched = dict.fromkeys([job, *(victim.job for victim, _ in evicted.listed)])
    context = {
        "topics": [bus.job_topic(each.namespace, each.slug) for each in watched][:MAX_TOPICS],
        "victims": evicted,
        "evictor": allocations.visible(actor, ALL_NAMESPACES).filter(id=allocation.evicted_by_id).first(),
        "allocation": allocation,
        "job": job,
        "tasks": [
            (task, states.get(task.name, TaskState()), grant.cores.get(task.name, ()))
            for task in allocations.group_of(allocation).tasks
        ],
        "ports": grant.ports,
        "output": output_of(actor, allocation),
        **_scores(actor, allocation),
    }
    return render(request, "dashboard/allocation.html", context)


def live_first(found: QuerySet[Allocation]) -> QuerySet[Allocation]:
    return found.order_by(F("ended_at").desc(nulls_first=True), "-create_index", "group", "index", "id")


def output_of(actor: Actor, allocation: Allocation) -> Output | None:
    if not actor.may(Right.READ_LOGS, allocation.job.namespace):
        return None
    return Output(allocation, [task.name for task in allocations.group_of(allocation).tasks])


def _scores(actor: Actor, allocation: Allocation) -> Context:
    entries = allocation.metrics.get("ScoreMetaData") or []
    terms = sorted({term for entry in entries for term in entry["Scores"]})
    names = {allocation.node_id: allocation.node.name}
    if actor.may(Right.READ_NODES):
        rivals = nodes.visible(actor).filter(id__in=[entry["NodeID"] for entry in entries])
        names.update(rivals.values_list("id", "name"))
    scores = [
        {
            "name": names.get(entry["NodeID"], entry["NodeID"][:8]),
            "chosen": entry["NodeID"] == allocation.node_id,
            "terms": [entry["Scores"].get(term) for term in terms],
            "total": entry["NormScore"],
        }
        for entry in entries
    ]
    return {"terms": terms, "scores": scores}
