from datetime import UTC, datetime

from scheduler_app.models.base import Indexed
from scheduler_app.spec.units import SECOND, Nanos
from scheduler_app.spec.wire import Json


def rfc3339(instant: Nanos | None) -> str | None:
    if instant is None:
        return None
    seconds, nanos = divmod(instant, SECOND)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanos:09d}Z"


def indexes(row: Indexed) -> Json:
    return {"CreateIndex": row.create_index, "ModifyIndex": row.modify_index}


def query_meta(index: int) -> Json:
    """Some of Nomad's replies repeat their headers in the body."""
    return {"Index": index, "KnownLeader": True, "LastContact": 0, "NextToken": ""}
