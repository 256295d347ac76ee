"""Random histories of training work through the real write path. The seed is in each test's name."""

import os
import random
from collections import Counter, defaultdict

import pytest

from scheduler_app.control import drains, exclusions, jobs, queues, snapshots, worker_pool
from scheduler_app.control.rights import LOCAL_ADMIN
from scheduler_app.control.why import why
from scheduler_app.models import Allocation, Evaluation, Exclusion, Job, Node
from scheduler_app.models.allocation import BOOKED, LIVE
from scheduler_app.spec.allocation import WHOLE_GANG
from scheduler_app.spec.devices import WHOLE
from scheduler_app.spec.settings import settings_of
from tests.control.training import (
    CANCELLING,
    ECC,
    EXCLUDING,
    add_namespace,
    assignment,
    gpus,
    prints,
    set_pool,
    training,
)

SEEDS = range(int(os.environ.get("CORRAL_TEST_SEEDS", "1")))
STEPS = 90
NODES = {"n0": 4, "n1": 4, "n2": 2}


class History:
    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        self.in_flight = []  # Batches that racing workers have planned and not committed.
        worker_pool.configure(cluster.admin, 3, ["batch"])
        cluster.configure(preempt=["batch"])
        add_namespace(cluster, "other", weight=2)
        for name in NODES:
            self.join(name)

    def step(self):
        steps = {self.submit: 5, self.progress: 5, self.end: 5, self.plan: 3, self.commit: 4, self.catch_up: 5}
        steps |= {self.join: 2, self.lose: 1, self.drain: 1, self.stop: 1, self.clear: 1}
        self.random.choices(list(steps), list(steps.values()))[0]()

    def submit(self):
        pick = self.random.choice
        name = pick("abcdef")
        ask = pick([{"slots": 1}, {"slots": 2}, {"slots": 4}, {"slots": 1, "gpu_share": 0.4}])
        flags = {flag: pick(["true", "false"]) for flag in ("gang", "preemptible")}
        options = {"count": pick([1, 2, 3]), "attempts": pick([0, 2]), "priority": pick([20, 50, 55, 80])}
        namespace = "other" if name in "ef" else "default"
        self.cluster.submit(training(name, namespace=namespace, **ask, **flags, **options, **EXCLUDING, **CANCELLING))

    def progress(self):
        """As agents would: those that are stopped exit, and the others prepare or start."""
        for row in self.reachable():
            told = assignment(row)
            if self.random.random() < 0.3 or (row.client_status == "running" and told.desired == "run"):
                continue
            status = "complete" if told.desired != "run" else "pending" if row.held else "running"
            self.cluster.report(row, status, prepared=True, schedule=False)

    def end(self):
        if started := [row for row in self.reachable() if row.client_status == "running"]:
            line = self.random.choice(["", "", ECC, ECC, "it is corrupt"])
            status = self.random.choice(["failed", "failed", "complete"])
            prints(self.cluster, self.random.choice(started), line, status, schedule=False)

    def plan(self):
        self.in_flight.append(self.cluster.plan(self.random.randint(1, 3)))

    def commit(self):
        if self.in_flight:
            batch = self.in_flight.pop(self.random.randrange(len(self.in_flight)))
            self.cluster.commit(batch)
            assert not any(work.raised for work in batch)

    def catch_up(self):
        while self.in_flight:
            self.commit()
        self.cluster.wait(self.random.choice([0, 6]))
        assert_all_is_accounted_for()

    def join(self, name=None):
        name = name or self.random.choice(list(NODES))
        drains.cancel(self.cluster.admin, self.cluster.join(name, devices=(gpus(NODES[name]),), schedule=False).id)

    def lose(self):
        self.cluster.lose(self.any(Node.objects.order_by("name")), schedule=False)

    def drain(self):
        drains.start(self.cluster.admin, self.any(Node.objects.order_by("name")).id, -1)

    def stop(self):
        if job := self.any(Job.objects.filter(purged=False).order_by("slug")):
            jobs.stop(self.cluster.admin, job.namespace, job.slug, purge=self.random.random() < 0.3)

    def clear(self):
        if job := self.any(Job.objects.filter(exclusions__isnull=False).order_by("slug")):
            exclusions.clear(self.cluster.admin, job)

    def any(self, rows):
        return self.random.choice(list(rows) or [None])

    def reachable(self):
        rows = Allocation.objects.filter(LIVE, node__status="ready").order_by("create_index", "job", "index")
        return [row for row in rows if assignment(row)]


def assert_no_gpu_is_overbooked():
    booked = Counter()
    for row in Allocation.objects.filter(BOOKED):
        booked.update({(row.node_id, key): share for key, share in row.grant.held_devices.items()})
    assert max(booked.values(), default=0) <= WHOLE


def assert_gangs_are_placed_whole():
    attempts = defaultdict(list)
    for row in Allocation.objects.filter(gang__isnull=False):
        attempts[row.job_id, row.create_index].append(row)
    for members in attempts.values():
        assert sorted(member.index for member in members) == list(range(members[0].seat.size))
        assert len(members) == members[0].version.spec.task_groups[0].count


def assert_nothing_starts_on_a_node_that_its_run_has_excluded():
    for each in Exclusion.objects.all():
        later = each.job.allocations.filter(BOOKED, node=each.node).exclude(client_status="running")
        assert not (later if each.index == WHOLE_GANG else later.filter(index=each.index)).exists()


def assert_all_is_accounted_for():
    """Once the scheduler has caught up, each run is placed, done, given up with a reason, or visibly waiting."""
    assert not Evaluation.objects.filter(ready_at=0).exists()
    in_queue = {each.job.pk for queue in queues.overviews(LOCAL_ADMIN) for each in queue.standings}
    for job in Job.objects.filter(stopped=False):
        spec, answer = job.latest.spec, why(job)
        group, said = spec.task_groups[0], " ".join(reason.summary for reason in answer.reasons)
        holders = job.allocations.filter(holds_slot=True, desired_status="run", version=job.latest)
        sound = holders.filter(client_status__in=["pending", "running", "complete"]).count()
        if sound == group.count:
            continue
        if settings_of(spec, group).gang:
            assert not job.allocations.filter(BOOKED).exists(), said
        expected = ("could not be placed", "will be replaced in", "will not be replaced: ", "the queue of pool")
        assert any(words in said for words in expected), said
        assert ("the queue of pool" in said) == (job.pk in in_queue)
        assert answer.status != "dead" or "will not be replaced: " in said


@pytest.mark.parametrize("queue", ["", "priority", "fair_share"])
@pytest.mark.parametrize("seed", SEEDS)
def test_gpus_and_gangs_stay_whole_and_no_run_is_forgotten(cluster, caplog, seed, queue):
    set_pool(cluster, **{"queue": queue} if queue else {})
    history = History(cluster, seed)

    for _ in range(STEPS):
        history.step()
        assert_no_gpu_is_overbooked()
        assert_gangs_are_placed_whole()
        assert_nothing_starts_on_a_node_that_its_run_has_excluded()
    assert snapshots.cluster_view().view == snapshots.rebuilt_view()

    history.catch_up()
    cluster.join("roomy", devices=(gpus(80),))
    for _ in range(12):
        cluster.wait(6)
        for row in history.reachable():
            told = assignment(row)
            cluster.report(row, "pending" if row.held and told.desired == "run" else "complete", prepared=True)
    assert {why(job).status for job in Job.objects.all()} == {"dead"}
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
