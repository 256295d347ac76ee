from django.http import HttpResponse
from ninja import Query, Router

from scheduler_app import bus
from scheduler_app.api import shapes
from scheduler_app.api.http import Read, Request, blocking
from scheduler_app.api.lists import Listing, listing
from scheduler_app.api.routes.allocations import stats_from
from scheduler_app.bus import Table
from scheduler_app.control import allocations, nodes
from scheduler_app.control.rights import ALL_NAMESPACES

router = Router(tags=["Nodes"])


@router.get("/nodes", summary="List nodes")
def list_nodes(request: Request, query: Query[Listing], resources: bool = False, os: bool = False) -> HttpResponse:
    tables = [Table.NODES, Table.ALLOCATIONS] if resources else [Table.NODES]
    rows = nodes.visible(request.auth)
    return listing(
        request, query, tables, rows, ("id",), lambda page: shapes.nodes.stubs(page, resources=resources, os=os)
    )


@router.get("/node/{node_id}", summary="Read a node")
def read(request: Request, node_id: str, query: Query[Read]) -> HttpResponse:
    node = nodes.get(request.auth, node_id)
    return blocking(request, query, node.stamp, [bus.node_topic(node.id)], lambda: shapes.nodes.full(node))


@router.get("/node/{node_id}/allocations", summary="List a node's allocations, in full")
def list_allocations(request: Request, node_id: str, query: Query[Read]) -> HttpResponse:
    node = nodes.get(request.auth, node_id)
    rows = allocations.visible(request.auth, ALL_NAMESPACES).filter(node=node)
    return blocking(request, query, node.stamp, [bus.node_topic(node.id)], lambda: shapes.allocations.full(rows))


@router.get("/client/stats", summary="Ask a node what its machine uses")
def stats(request: Request, node_id: str) -> HttpResponse:
    return stats_from(request, nodes.get(request.auth, node_id))
