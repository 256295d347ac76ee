"""Random histories through the real write path. The seed is in each test's name."""

import os
import random
from collections import Counter

import pytest

from scheduler_app.control import jobs, leases, retention, snapshots, worker
from scheduler_app.control.why import why
from scheduler_app.models import Allocation, Evaluation, Job, Node
from scheduler_app.models.allocation import BOOKED, LIVE
from tests.jobs import job

SEEDS = range(int(os.environ.get("CORRAL_TEST_SEEDS", "2")))
STEPS = 80
TYPES = {"a": "service", "b": "service", "c": "batch", "d": "system", "e": "service"}


class History:
    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        self.in_flight = []  # Batches that racing workers have planned and not committed.

    def step(self):
        steps = {self.submit: 5, self.join: 3, self.report: 4, self.plan: 6, self.commit: 6}
        steps |= {self.stop: 1, self.lose: 1, self.pass_time: 1}
        self.random.choices(list(steps), list(steps.values()))[0]()

    def submit(self):
        name, pick = self.random.choice(list(TYPES)), self.random.choice
        static = 81 if TYPES[name] == "system" else 80  # Or it could keep the others off every node for good.
        ports = pick([{}, {"ReservedPorts": [{"Label": "p", "Value": static}]}, {"DynamicPorts": [{"Label": "p"}]}])
        resources = pick([{"CPU": 300}, {"CPU": 1_500}, {"Cores": 1}]) | {"MemoryMB": pick([200, 1_500])}
        count = 1 if TYPES[name] == "system" else self.random.randint(0, 4)
        group = {"Networks": [ports]} | ({} if TYPES[name] == "batch" else {"Update": {"MaxParallel": 0}})
        self.cluster.submit(job(name, TYPES[name], count=count, group=group, task={"Resources": resources}))

    def stop(self):
        if slugs := sorted(Job.objects.filter(purged=False).values_list("slug", flat=True)):
            jobs.stop(self.cluster.admin, "default", self.random.choice(slugs), purge=self.random.random() < 0.5)

    def join(self):
        self.cluster.join(f"n{self.random.randrange(4)}", meta={"rack": self.random.choice("xy")}, schedule=False)

    def lose(self):
        if ready := list(Node.objects.filter(status="ready").order_by("name")):
            self.cluster.lose(self.random.choice(ready), schedule=False)

    def report(self):
        if live := list(Allocation.objects.filter(LIVE).order_by("create_index", "job", "index", "node__name")):
            status = self.random.choice(["running", "complete", "failed"])
            self.cluster.report(self.random.choice(live), status, schedule=False)

    def plan(self):
        self.in_flight.append(self.cluster.plan(self.random.randint(1, 3)))

    def commit(self):
        if self.in_flight:
            batch = self.in_flight.pop(self.random.randrange(len(self.in_flight)))
            worker.commit(batch)
            assert not any(work.raised for work in batch)
            self.in_flight.append(worker.unfinished(batch))
            worker.plan(self.in_flight[-1])
        self.in_flight = [batch for batch in self.in_flight if batch]

    def pass_time(self):
        self.cluster.skip(self.random.choice([1, 70, 31 * 86_400]))
        leases.expire()
        retention.collect()


def assert_nothing_is_overbooked():
    for node in Node.objects.all():
        grants = [each.grant for each in node.allocations.filter(BOOKED)]
        assert sum(each.cpu for each in grants) <= node.cpu
        assert sum(each.memory_mb for each in grants) <= node.memory_mb
        held = Counter(item for each in grants for item in (*each.held_ports, *each.held_cores))
        assert set(held.values()) <= {1}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_patched_view_equals_a_rebuilt_one_and_no_node_is_overbooked(cluster, seed):
    history = History(cluster, seed)

    for _ in range(STEPS):
        history.step()
        assert_nothing_is_overbooked()
        if history.random.random() < 0.5:
            assert snapshots.cluster_view().view == snapshots.rebuilt_view()


@pytest.mark.parametrize("seed", SEEDS)
def test_once_faults_end_and_there_is_room_every_service_reaches_its_count(cluster, seed):
    history = History(cluster, seed)
    for _ in range(STEPS):
        history.step()

    for number in range(12):
        cluster.join(f"spare{number}", cpu=40_000, cores=tuple(range(16)), memory_mb=40_000, schedule=False)
    for _ in range(4):
        cluster.wait(3_600)
        cluster.exit_stopped()

    for each in Job.objects.filter(type="service"):
        wanted = 0 if each.stopped else each.latest.spec.task_groups[0].count
        booked = cluster.booked(each)
        assert len({allocation.index for allocation in booked}) == len(booked) == wanted, why(each)
        assert {allocation.version for allocation in booked} <= {each.latest}
    assert not Evaluation.objects.filter(status="pending").exists()
