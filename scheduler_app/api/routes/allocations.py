import asyncio
import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

import orjson
from django.http import HttpResponse
from ninja import Query, Router
from pydantic import BaseModel, Field

from scheduler_app import bus
from scheduler_app.api import shapes
from scheduler_app.api.deferred import Stream, defer
from scheduler_app.api.http import MAX_INT, Read, Request, blocking, reply
from scheduler_app.api.lists import Listing, listing
from scheduler_app.bus import Table
from scheduler_app.control import allocations
from scheduler_app.control.errors import NotFoundError
from scheduler_app.live import streams
from scheduler_app.models import Allocation, Node
from scheduler_app.spec.protocol import LogFrame, LogsRequest, LogStream
from scheduler_app.spec.wire import Json

router = Router(tags=["Allocations"])

_LOG_HEARTBEAT_S = 1.0


class LogsQuery(BaseModel):
    task: str
    type: LogStream
    follow: bool = Field(default=False, description="Go on until the task has ended for good.")
    origin: Literal["start", "end"] = "start"
    offset: int = Field(default=0, ge=0, le=MAX_INT)
    plain: bool = Field(default=False, description="Raw bytes rather than JSON frames.")


@router.get("/allocations", summary="List allocations")
def list_allocations(
    request: Request, query: Query[Listing], resources: bool = False, task_states: bool = True
) -> HttpResponse:
    return listing(
        request,
        query,
        [Table.ALLOCATIONS],
        allocations.visible(request.auth, query.namespace),
        ("create_index", "id"),
        lambda page: shapes.allocations.stubs(page, task_states=task_states, resources=resources),
    )


@router.get("/allocation/{allocation_id}", summary="Read an allocation")
def read(request: Request, allocation_id: str, query: Query[Read]) -> HttpResponse:
    found = allocations.get(request.auth, allocation_id)

    def shape() -> Json:
        for shaped in shapes.allocations.full(Allocation.objects.filter(id=found.id)):
            return shaped
        raise NotFoundError("alloc")

    return blocking(request, query, found.modify_index, [bus.job_topic(found.job.namespace, found.job.slug)], shape)


@router.get("/client/allocation/{allocation_id}/checks", summary="Read an allocation's checks: none are run yet")
def checks(request: Request, allocation_id: str) -> HttpResponse:
    allocations.get(request.auth, allocation_id)
    return reply({})


@router.get("/client/allocation/{allocation_id}/stats", summary="Ask the node what an allocation uses")
def stats(request: Request, allocation_id: str) -> HttpResponse:
    return stats_from(request, allocations.get(request.auth, allocation_id).node, allocation_id)


@router.get("/client/fs/logs/{allocation_id}", summary="Stream a task's output")
def logs(request: Request, allocation_id: str, query: Query[LogsQuery]) -> HttpResponse:
    wanted = LogsRequest(allocation_id=allocation_id, stream=query.type, **query.model_dump(exclude={"type", "plain"}))
    allocation = allocations.for_logs(request.auth, wanted)
    if query.plain:
        return defer(request, Stream(lambda: _plain(streams.logs(allocation, wanted)), "text/plain; charset=utf-8"))
    return defer(request, Stream(lambda: _framed(streams.logs(allocation, wanted))))


def stats_from(request: Request, node: Node, allocation_id: str = "") -> HttpResponse:
    async def body() -> AsyncGenerator[bytes]:
        yield orjson.dumps(await streams.stats(node, allocation_id))

    return defer(request, Stream(body))


async def _plain(frames: AsyncGenerator[LogFrame]) -> AsyncGenerator[bytes]:
    async with aclosing(frames):
        async for frame in frames:
            yield frame.data


async def _framed(frames: AsyncGenerator[LogFrame]) -> AsyncGenerator[bytes]:
    """JSON objects with no separator, and an empty one each second that nothing comes."""
    async with aclosing(frames):
        frame = await anext(frames, None)
        while frame is not None:
            data = base64.b64encode(frame.data).decode()
            yield orjson.dumps({"File": frame.file, "Offset": frame.offset, "Data": data} if data else {})
            coming = asyncio.ensure_future(anext(frames, None))
            try:
                while not (await asyncio.wait([coming], timeout=_LOG_HEARTBEAT_S))[0]:
                    yield b"{}"
            finally:
                coming.cancel()
                await asyncio.wait([coming])
            frame = coming.result()
