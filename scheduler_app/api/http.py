"""What all routes share: the caller, the common query parameters, replies, blocking and paging."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar
from urllib.parse import quote, unquote

import orjson
from django.db.models import BigIntegerField, Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from pydantic import AfterValidator, BaseModel, Field

from scheduler_app.api.deferred import Park, defer, may_park
from scheduler_app.bus import Table
from scheduler_app.control.database import snapshot
from scheduler_app.control.errors import RefusedError
from scheduler_app.control.rights import Actor
from scheduler_app.control.writing import table_index
from scheduler_app.models.base import starts_with
from scheduler_app.spec.units import SECOND, parse_duration
from scheduler_app.spec.wire import Wire, wire_name

Row = TypeVar("Row", bound=Model)
Body = TypeVar("Body", bound=Wire)

WRITE = ["PUT", "POST"]  # The nomad CLI uses one, python-nomad the other.
MAX_WAIT = 300 * SECOND
MAX_INT = 2**62


class Request(HttpRequest):
    auth: Actor


def presented_secret(request: HttpRequest) -> str:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    return request.headers.get("X-Nomad-Token") or (bearer.strip() if scheme.lower() == "bearer" else "")


def _duration(text: str) -> str:
    if text:
        parse_duration(text)
    return text


class Scope(BaseModel):
    namespace: Annotated[str, AfterValidator(lambda name: name or "default")] = Field(
        default="default", description="`*` lists every namespace that you may read."
    )
    region: Literal["global", ""] = Field(default="global", description="There is only one.")


class Read(Scope):
    index: int = Field(default=0, ge=0, description="Hold the reply until its `X-Nomad-Index` would be higher.")
    wait: Annotated[str, AfterValidator(_duration)] = Field(
        default="", description="For at most this long, up to `5m`."
    )


class Listing(Read):
    prefix: str = Field(default="", description="Of the ID.")
    per_page: int = Field(default=0, ge=0, le=MAX_INT)
    next_token: str = Field(default="", description="The previous page's `X-Nomad-NextToken`.")
    reverse: bool = False
    filter: str = Field(default="", description="Not supported yet.")


def reply(body: object, index: int | None = None, *, status: int = 200) -> HttpResponse:
    response = HttpResponse(orjson.dumps(body), content_type="application/json", status=status)
    return response if index is None else _indexed(response, index)


def plain(status: int, message: str) -> HttpResponse:
    return HttpResponse(message, status=status, content_type="text/plain; charset=utf-8")


def _indexed(response: HttpResponse, index: int) -> HttpResponse:
    # Nomad's clients misbehave without any one of these: they spin, or lose the next page.
    response["X-Nomad-Index"] = str(index)
    response["X-Nomad-LastContact"] = "0"
    response["X-Nomad-KnownLeader"] = "true"
    return response


def done(index: int) -> HttpResponse:
    return HttpResponse(headers={"X-Nomad-Index": str(index)}, content_type="text/plain")


def blocking(
    request: Request, query: Read, index: int, topics: Collection[str], body: Callable[[], object]
) -> HttpResponse:
    """Reply with `body`, unless the caller has seen `index` already and will wait. `index` is read before the body."""
    if query.index >= index and may_park(request):
        wait = parse_duration(query.wait) if query.wait else 0
        return defer(request, Park(topics, min(wait or MAX_WAIT, MAX_WAIT) / SECOND))
    result = body()
    if isinstance(result, RefusedError):
        # With its index, so that a caller who watches for a missing object can wait rather than spin.
        return _indexed(plain(result.status, str(result)), index)
    if not isinstance(result, Page):
        return reply(result, index)
    response = reply(result.items, index)
    if result.next_token:
        response["X-Nomad-NextToken"] = quote(result.next_token)
    return response


@dataclass(frozen=True)
class Page:
    items: object
    next_token: str


def listing(
    request: Request,
    query: Listing,
    tables: Collection[Table],
    rows: QuerySet[Row],
    order: tuple[str] | tuple[str, str],
    shape: Callable[[QuerySet[Row]], object],
) -> HttpResponse:
    """A blocking page of `rows`. The last field of `order` is the ID."""
    if query.filter:
        raise RefusedError("filter: expressions are not supported yet")

    def page() -> Page:
        matching = rows.filter(starts_with(order[-1], query.prefix), _from_token(rows.model, query, order))
        ordered = matching.order_by(*(f"-{field}" if query.reverse else field for field in order))
        if not query.per_page:
            return Page(items=shape(ordered), next_token="")
        with snapshot():
            beyond = ordered.values_list(*order)[query.per_page : query.per_page + 1]
            next_token = ".".join(str(part) for key in beyond for part in key)
            return Page(items=shape(ordered[: query.per_page]), next_token=next_token)

    return blocking(request, query, table_index(*tables), tables, page)


def _from_token(model: type[Model], query: Listing, order: tuple[str, ...]) -> Q:
    if not query.next_token:
        return Q()
    token = unquote(query.next_token).replace("\0", "")  # A job ID may hold what a header cannot.
    onwards = "lt" if query.reverse else "gt"
    if len(order) == 1:
        return Q(**{f"{order[0]}__{onwards}e": token})
    major, _, minor = token.partition(".")
    if isinstance(model._meta.get_field(order[0]), BigIntegerField) and not (major.isdecimal() and len(major) < 19):
        raise RefusedError(f"next_token: {query.next_token!r} is not a token of this list")
    return Q(**{f"{order[0]}__{onwards}": major}) | Q(**{order[0]: major, f"{order[1]}__{onwards}e": minor})


def named(body: Body, name: str) -> Body:
    """The body of a write to an address that holds the name."""
    if getattr(body, "name", "") not in ("", name):
        raise RefusedError(f'Name: must be "{name}", as in the address')
    return body.model_copy(update={"name": name})


def refuse_nul(json: bytes) -> None:
    """PostgreSQL cannot store one."""
    if b"\\u0000" in json.replace(b"\\\\", b""):
        raise RefusedError("text may not hold a NUL character")


def refuse_unsupported(body: Wire, *fields: str) -> None:
    """Nomad's clients send these empty when they are not in use."""
    for field in fields:
        value = getattr(body, field)
        if any(value.values()) if isinstance(value, dict) else value:
            raise RefusedError(f"{wire_name(field)}: is not supported")
