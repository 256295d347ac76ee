from django.http import HttpResponse
from ninja import Router

from scheduler_app.api.http import WRITE, Request, done
from scheduler_app.control import retention
from scheduler_app.control.errors import RefusedError
from scheduler_app.control.rights import Right
from scheduler_app.control.writing import cluster_index

router = Router(tags=["Server"])


@router.api_operation(WRITE, "/system/gc", summary="Delete what has ended, however recently")
def collect(request: Request) -> HttpResponse:
    retention.collect_now(request.auth)
    return done(cluster_index())


@router.api_operation(WRITE, "/system/reconcile/summaries", summary="Nothing to do: summaries are counted on each read")
def reconcile_summaries(request: Request) -> HttpResponse:
    request.auth.require(Right.MANAGE)
    return done(cluster_index())


@router.api_operation(["GET", *WRITE, "DELETE"], "/operator/raft/{path:rest}", summary="Refused: there is no Raft")
def raft(request: Request, rest: str) -> HttpResponse:
    raise RefusedError("Raft is not supported: Corral keeps its state in a database, so it has no peers")
