import json
import subprocess
import sys

from scheduler_app.spec.node import NodeStatus, Reserved
from scheduler_app.spec.shortfall import Shortfall
from tests.scheduling.cluster import DISTINCT_HOSTS, Cluster, group, job, node, port, rule


def why(cluster, wanted):
    """As the CLI says it, from the JSON."""
    stored = json.dumps(cluster.run(wanted).unplaced["g"].model_dump())
    return Shortfall.model_validate(json.loads(stored)).explain()


def test_the_json_has_nomads_keys():
    cluster = Cluster(node("a"), node("b", drivers=()))

    stored = cluster.run(job(group(count=2, cpu=99_999, memory=99_999))).unplaced["g"].model_dump()

    nomads = {
        "NodesEvaluated": 2,
        "NodesInPool": 2,
        "NodePool": "default",
        "NodesAvailable": {"dc1": 2},
        "NodesFiltered": 1,
        "ConstraintFiltered": {"missing drivers": 1},
        "NodesExhausted": 1,
        "DimensionExhausted": {"cpu": 1},
        "CoalescedFailures": 1,
    }
    assert {key: stored[key] for key in nomads} == nomads


def test_an_empty_cluster_is_named_as_the_reason():
    assert why(Cluster(), job()) == ["The cluster has no nodes. It will be placed when a suitable one joins."]


def test_each_node_is_charged_to_the_first_thing_that_rules_it_out():
    linux = {"attributes": {"kernel.name": "linux"}}
    cluster = Cluster(
        node("gpu-1", node_pool="gpu", datacenter="dc2"),
        node("far", datacenter="dc2", status=NodeStatus.DOWN),
        *(node(f"off-{n}", status=NodeStatus.DOWN) for n in range(5)),
        node("cordoned", eligible=False),
        node("mac", attributes={"kernel.name": "darwin"}),
        node("odd"),
        node("bare", drivers=(), **linux),
    )

    assert why(cluster, job(Datacenters=["dc1"], Constraints=[rule("${attr.kernel.name}", "=", "linux")])) == [
        '1 node is not in the job\'s node pool "default": gpu-1 (in gpu).',
        "1 node is outside the job's datacenters (dc1): far (in dc2).",
        "5 nodes are down: off-0, off-1, off-2 and 2 others.",
        "1 node is marked ineligible for new work: cordoned.",
        '2 nodes fail the constraint ${attr.kernel.name} = linux: mac (has "darwin") and odd (not set).',
        "1 node lacks the raw_exec driver: bare.",
        "It waits for a suitable node to join, come back or be made eligible.",
    ]


def test_a_job_that_waits_for_other_work_is_told_how_far_short_the_nearest_node_is():
    cluster = Cluster(node("node-a", memory_mb=8_192), node("node-b", memory_mb=2_000))
    cluster.run(job(group(memory=4_492), id="other"))

    assert why(cluster, job(group(memory=8_000))) == [
        "2 nodes have too little free memory: node-a and node-b.",
        "It needs 8,000 MB of memory; node-a, the nearest, has 3,700 MB free: 4,300 MB short.",
        "It will fit on node-a once enough of the work there ends.",
    ]


def test_a_job_too_large_for_any_node_is_told_that_waiting_will_not_help():
    assert why(Cluster(node("a")), job(group(cpu=5_000, memory=4_001))) == [
        "1 node has too little free CPU: a.",
        "It needs 5,000 MHz of CPU; a, the nearest, has 4,000 MHz free: 1,000 MHz short.",
        "It also needs 4,001 MB of memory; a has 4,000 MB free: 1 MB short.",
        "It can never fit on a, which has only 4,000 MHz of CPU and 4,000 MB of memory for jobs even when idle.",
        "Waiting for other work to end will not help: the job must ask for less, or another node must take it.",
    ]


def test_a_busy_large_node_is_named_when_the_nearest_is_too_small():
    cluster = Cluster(node("large", memory_mb=16_000), node("small"))
    cluster.run(job(group(memory=15_000), id="other"))

    assert why(cluster, job(group(memory=5_000)))[-2:] == [
        "It can never fit on small, which has only 4,000 MB of memory for jobs even when idle.",
        "It will fit on large once enough of the work there ends.",
    ]


def test_missing_cores_are_not_repeated_as_missing_megahertz():
    assert why(Cluster(node("a")), job(group(cores=5)))[1:3] == [
        "It needs 5 cores; a, the nearest, has 4 cores free: 1 core short.",
        "It can never fit on a, which has only 4 cores for jobs even when idle.",
    ]


def test_a_port_in_use_is_told_apart_from_one_that_the_node_reserves():
    cluster = Cluster(node("a", reserved=Reserved(ports={22})))

    assert why(cluster, job(group(count=2, ports=[port("http", 80)]))) == [
        '1 node cannot offer port 80 for "http": a.',
        'It needs port 80 for "http"; a, the nearest, has given that port to another allocation.',
        "It will fit on a once enough of the work there ends.",
    ]
    assert why(cluster, job(group(ports=[port("ssh", 22)]), id="ssh"))[1:3] == [
        'It needs port 22 for "ssh"; a, the nearest, keeps that port from jobs.',
        "It can never fit on a, even when that node is idle.",
    ]


def test_distinct_constraints_say_that_room_is_not_the_trouble():
    cluster = Cluster(node("a", meta={"rack": "r1"}), node("b"))
    per_rack = rule("${meta.rack}", "distinct_property", "2")

    assert why(cluster, job(group(count=3, Constraints=[DISTINCT_HOSTS]))) == [
        "2 nodes run this group already, and distinct_hosts allows one allocation per node: a and b.",
        "Free capacity would not help: it waits for a suitable node to join, or for a change to the job.",
    ]
    assert why(cluster, job(group(count=3, Constraints=[per_rack]), id="racked"))[:2] == [
        "1 node has no ${meta.rack}, which distinct_property needs: b.",
        "1 node is ruled out by distinct_property, whose limit of 2 per ${meta.rack} is reached: a.",
    ]


def test_a_client_can_explain_a_shortfall_without_loading_numpy():
    code = "import sys, scheduler_app.spec.shortfall; print('numpy' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
