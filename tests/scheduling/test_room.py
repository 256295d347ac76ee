import pytest

from scheduler_app.spec.node import HostNetwork, Reserved
from tests.scheduling.cluster import Cluster, group, job, node, port


def port_numbers(plan):
    return sorted(granted.value for placement in plan.placements for granted in placement.grant.ports)


@pytest.mark.parametrize(
    ("ask", "dimension"), [({"cpu": 1_500}, "cpu"), ({"memory": 1_500}, "memory"), ({"disk": 1_500}, "disk")]
)
def test_a_node_fills_exactly_up_to_its_reserved_share(ask, dimension):
    cluster = Cluster(node("a", disk_mb=4_000, reserved=Reserved(cpu=1_000, memory_mb=1_000, disk_mb=1_000)))

    plan = cluster.run(job(group(count=3, **ask)))

    assert len(plan.placements) == 2
    assert plan.unplaced["g"].dimension_exhausted == {dimension: 1}


def test_cores_are_exclusive_skip_reserved_ones_and_count_as_cpu():
    cluster = Cluster(node("a", reserved=Reserved(cores={0})))

    plan = cluster.run(job(group(count=4, cores=1)))

    assert [(p.grant.cores, p.grant.cpu) for p in plan.placements] == [({"t": (core,)}, 1_000) for core in (1, 2, 3)]
    assert plan.unplaced["g"].dimension_exhausted == {"cores": 1}
    assert cluster.run(job(id="other")).unplaced["g"].dimension_exhausted == {"cpu": 1}


def test_a_static_port_is_given_once_per_node():
    plan = Cluster(node("a"), node("b")).run(job(group(count=3, ports=[port("http", 8080)])))

    assert sorted(placement.node_id for placement in plan.placements) == ["a", "b"]
    assert plan.unplaced["g"].dimension_exhausted == {"network: reserved port collision http=8080": 2}


def test_ports_collide_per_address_not_per_node():
    networks = (HostNetwork(name="net1", address="10.9.9.1"), HostNetwork(name="net2", address="10.9.9.2"))
    ports = [port("one", 8080, HostNetwork="net1"), port("two", 8080, HostNetwork="net2")]

    [placement] = Cluster(node("a", networks=networks)).run(job(group(ports=ports))).placements

    assert placement.grant.held_ports == {("10.9.9.1", 8080), ("10.9.9.2", 8080)}


def test_a_network_with_two_addresses_gives_a_static_port_twice():
    networks = (HostNetwork(address="10.9.9.1"), HostNetwork(address="10.9.9.2"))

    plan = Cluster(node("a", networks=networks)).run(job(group(count=3, ports=[port("http", 80)])))

    assert [placement.grant.ports[0].host_ip for placement in plan.placements] == ["10.9.9.1", "10.9.9.2"]


def test_a_port_that_ignores_collisions_neither_blocks_nor_is_blocked():
    cluster = Cluster(node("a"))
    shared = job(group(count=2, ports=[port("http", 80, IgnoreCollision=True)]))

    assert len(cluster.run(shared).placements) == 2
    assert cluster.run(job(group(ports=[port("http", 80)]), id="sole")).placements
    assert cluster.run(shared.model_copy(update={"id": "later"})).placements


def test_dynamic_ports_use_the_whole_range_but_for_reserved_and_static_ones():
    networks = (HostNetwork(address="10.0.0.1", reserved_ports={20_001}),)
    small = node("a", max_dynamic_port=20_005, reserved=Reserved(ports={20_002}), networks=networks)
    cluster = Cluster(small)
    ports = [port("x"), port("y"), port("z"), port("fixed", 20_003)]

    assert port_numbers(cluster.run(job(group(ports=ports)))) == [20_000, 20_003, 20_004, 20_005]
    shortfall = cluster.run(job(group(ports=[port("x")]), id="other")).unplaced["g"]
    assert shortfall.dimension_exhausted == {"network: dynamic port selection failed": 1}


def test_a_replacement_takes_the_old_dynamic_port_only_if_there_is_no_other():
    cluster = Cluster(node("a", max_dynamic_port=20_001))
    numbers = [port_numbers(cluster.run(job(group(cpu=100 + n, ports=[port("x")])))) for n in range(8)]
    assert numbers == numbers[:2] * 4
    assert numbers[0] != numbers[1]

    assert port_numbers(cluster.run(job(group(ports=[port("x"), port("y")])))) == [20_000, 20_001]


def test_a_port_mapped_to_minus_one_keeps_its_number():
    [granted] = Cluster(node("a")).run(job(group(ports=[port("x", To=-1)]))).placements[0].grant.ports

    assert granted.to == granted.value
