"""Handing evaluations to workers: at least once, one at a time for each job, under a lease that can expire."""

import random
import time
from collections.abc import Collection

from django.db.models import F, QuerySet

from scheduler_app.control import evaluations
from scheduler_app.control.writing import Change, write
from scheduler_app.models import Evaluation
from scheduler_app.models.base import new_id
from scheduler_app.models.evaluation import Trigger
from scheduler_app.spec.units import MINUTE, SECOND, Nanos

LEASE = 60 * SECOND
DELIVERY_LIMIT = 3
REDELIVERY_DELAYS = (SECOND, 20 * SECOND)


def any_ready() -> bool:
    return _ready(time.time_ns()).exists()


def claim(limit: int) -> list[Evaluation]:
    """Lease the best ready evaluations: highest priority first, then oldest."""
    if not any_ready():
        return []  # An idle worker takes no lock.
    with write() as change:
        first_of_job: dict[int, Evaluation] = {}
        for evaluation in _ready(change.now).order_by("-priority", "create_index")[:limit]:
            first_of_job.setdefault(evaluation.job_id, evaluation)
        claimed, token = list(first_of_job.values()), new_id()
        Evaluation.objects.filter(id__in=[evaluation.id for evaluation in claimed]).update(
            lease_token=token, leased_until=change.now + LEASE, deliveries=F("deliveries") + 1
        )
    for evaluation in claimed:
        evaluation.lease_token = token
    return claimed


def still_held(claimed: Collection[Evaluation]) -> dict[str, int]:
    """Those that no other worker has taken over, each with the key of its job's current version."""
    tokens = {evaluation.id: evaluation.lease_token for evaluation in claimed}
    rows = Evaluation.objects.filter(id__in=tokens).values_list("id", "lease_token", "job__current")
    return {key: version for key, token, version in rows if token == tokens[key]}


def hand_back(claimed: Collection[Evaluation]) -> None:
    """The worker could not process these."""
    with write() as change:
        for evaluation in Evaluation.objects.filter(id__in=still_held(claimed)):
            _offer_again(change, evaluation)


def expire() -> None:
    """Take back the evaluations of workers that hung or died."""
    if not _leased().filter(leased_until__lte=time.time_ns()).exists():
        return
    with write() as change:
        for evaluation in _leased().filter(leased_until__lte=change.now):
            _offer_again(change, evaluation)


def take_back_all() -> None:
    """For the embedded scheduler's start, when no worker can be alive."""
    with write() as change:
        for evaluation in _leased():
            _offer_again(change, evaluation, at_once=True)


def _leased() -> QuerySet[Evaluation]:
    return Evaluation.objects.filter(leased_until__isnull=False)


def _ready(now: Nanos) -> QuerySet[Evaluation]:
    return Evaluation.objects.filter(ready_at__lte=now).exclude(job__in=_leased().values("job"))


def _offer_again(change: Change, evaluation: Evaluation, *, at_once: bool = False) -> None:
    if evaluation.deliveries < DELIVERY_LIMIT:
        ready_at = 0 if at_once else change.now + REDELIVERY_DELAYS[evaluation.deliveries - 1]
        Evaluation.objects.filter(id=evaluation.id).update(ready_at=ready_at, lease_token="", leased_until=None)
        return
    # A purged job gets its follow-up too: its allocations still have to be stopped.
    wait_until = change.now + random.randint(MINUTE, 6 * MINUTE)
    follow_up = evaluations.enqueue(
        change, evaluation.job, Trigger.FAILED_FOLLOW_UP, wait_until=wait_until, previous_id=evaluation.id
    )
    evaluations.fail(change, evaluation, f"evaluation reached delivery limit ({DELIVERY_LIMIT})", follow_up.id)
