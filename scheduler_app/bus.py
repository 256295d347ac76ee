"""What is said after a commit. Every message is only a nudge: it is safe to lose one or to repeat it."""

import logging
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, TypeAlias

from celery import current_app

logger = logging.getLogger(__name__)

Message: TypeAlias = dict[str, Any]

GROUP = "corral"  # The Channels group that each web process joins once.
RUN_EVALUATIONS = "corral.run_evaluations"
ADVANCE_STACKS = "corral.advance_stacks"


class Table(StrEnum):
    """The topic of a whole kind of object."""

    JOBS = "jobs"
    ALLOCATIONS = "allocations"
    EVALUATIONS = "evaluations"
    DEPLOYMENTS = "deployments"
    SERVICES = "services"
    NODES = "nodes"
    NAMESPACES = "namespaces"
    VARIABLES = "variables"
    POOLS = "pools"
    STACKS = "stacks"
    QUEUES = "queues"
    ACCESS = "access"
    WORKERS = "workers"
    SETTINGS = "settings"


def job_topic(namespace: str, slug: str) -> str:
    """The job, its evaluations or its allocations."""
    return f"job:{namespace}/{slug}"


def stack_topic(namespace: str, name: str) -> str:
    return f"stack:{namespace}/{name}"


def node_topic(node_id: str) -> str:
    """The node or its allocations."""
    return f"node:{node_id}"


def work_topic(node_id: str) -> str:
    """What the node is wanted to run. Unlike `node_topic`, its agent's own reports leave this alone."""
    return f"work:{node_id}"


_deliver: Callable[[Message], None] | None = None


def connect(deliver: Callable[[Message], None] | None) -> None:
    """Say how this process reaches the channel layer. `deliver` is called from any thread, and must not block."""
    global _deliver
    _deliver = deliver


def publish(index: int | None, topics: Iterable[str]) -> None:
    """A change that took no index, such as a worker's status, gives None."""
    _send({"type": "change", "index": index, "topics": [str(topic) for topic in topics]})


def pulse(index: int) -> None:
    """Shows that beat and a worker are alive, and lets listeners notice a change that they never heard of."""
    _send({"type": "pulse", "index": index})


def ring(task: str) -> None:
    if _deliver is None:
        return  # No broker yet, and Celery would dial its default one. The next sweep finds the work.
    try:
        current_app.send_task(task, ignore_result=True, retry=False)
    except Exception:
        logger.exception("could not ring %s; beat will", task)


def _send(message: Message) -> None:
    if _deliver is not None:
        _deliver(message)
