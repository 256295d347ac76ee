"""What is free on one node, down to port numbers and core IDs."""

from itertools import chain, islice
from random import Random

from scheduler_app.scheduling.ask import Ask
from scheduler_app.scheduling.inventory import Capacity
from scheduler_app.scheduling.operators import resolve
from scheduler_app.scheduling.state import NodeInfo, Usage
from scheduler_app.spec.allocation import Grant, GrantedPort
from scheduler_app.spec.job import Port
from scheduler_app.spec.node import HostNetwork

_SAME_AS_HOST = -1  # As a port's `to`.


def networks_for(host_network: str, node: NodeInfo) -> list[HostNetwork]:
    name = resolve(host_network or "default", node)
    return [network for network in node.spec.networks if network.name == name]


class Room:
    __slots__ = ("_cores", "_ports", "_vacated", "capacity", "cpu", "disk_mb", "memory_mb", "node")

    def __init__(self, node: NodeInfo, capacity: Capacity, usage: Usage) -> None:
        self.node = node
        self.capacity = capacity
        self.cpu = capacity.cpu - usage.cpu
        self.memory_mb = capacity.memory_mb - usage.memory_mb
        self.disk_mb = capacity.disk_mb - usage.disk_mb
        self._cores = usage.cores  # The taken ones, as are the ports.
        self._ports = set(usage.ports)
        self._vacated: frozenset[tuple[str, int]] = frozenset()

    @property
    def cores(self) -> int:
        return len(self.capacity.cores - self._cores) if self._cores else len(self.capacity.cores)

    def usage(self) -> Usage:
        cpu, memory_mb, disk_mb, *_ = self.capacity
        return Usage(
            cpu - self.cpu, memory_mb - self.memory_mb, disk_mb - self.disk_mb, frozenset(self._ports), self._cores
        )

    def book(self, grant: Grant) -> None:
        self.cpu -= grant.cpu
        self.memory_mb -= grant.memory_mb
        self.disk_mb -= grant.disk_mb
        if grant.ports:
            self._ports |= grant.held_ports
        if grant.cores:
            self._cores |= grant.held_cores

    def release(self, grant: Grant) -> None:
        self.cpu += grant.cpu
        self.memory_mb += grant.memory_mb
        self.disk_mb += grant.disk_mb
        self._ports -= grant.held_ports
        self._cores -= grant.held_cores
        self._vacated |= grant.held_ports

    def holds(self, ask: Ask) -> bool:
        """Whether the amounts suffice. Ports may still be taken."""
        return (
            ask.base.memory_mb <= self.memory_mb
            and ask.cpu_at(self.capacity.mhz_per_core) <= self.cpu
            and ask.base.disk_mb <= self.disk_mb
            and (not ask.cores or ask.cores <= self.cores)
        )

    def offer(self, ask: Ask, rng: Random) -> Grant | None:
        """The grant that the ask would get here, if it fits. Nothing is booked."""
        if not self.holds(ask):
            return None
        if not ask.ports and not ask.cores:
            return ask.base
        ports = self.assign_ports(ask, rng)
        if isinstance(ports, Port):
            return None
        spare = iter(sorted(self.capacity.cores - self._cores) if ask.cores else ())
        cores = {task: tuple(islice(spare, count)) for task, count in ask.cores_by_task.items()}
        return Grant(ask.cpu_at(self.capacity.mhz_per_core), ask.base.memory_mb, ask.base.disk_mb, ports, cores)

    def assign_ports(self, ask: Ask, rng: Random) -> tuple[GrantedPort, ...] | Port:
        """Every port of the ask, or else the first one that can't be had."""
        granted = []
        own: set[tuple[str, int]] = set()
        for port in ask.ports:
            for network in networks_for(port.host_network, self.node):
                if value := self._static(port, network, own) if port.value else self._dynamic(network, own, rng):
                    break
            else:
                return port
            own.add((network.address, value))
            to = value if port.to == _SAME_AS_HOST else port.to
            granted.append(GrantedPort(port.label, value, network.address, to, port.ignore_collision))
        return tuple(granted)

    def _static(self, port: Port, network: HostNetwork, own: set[tuple[str, int]]) -> int | None:
        return port.value if port.ignore_collision or self._is_free(network, port.value, own) else None

    def _dynamic(self, network: HostNetwork, own: set[tuple[str, int]], rng: Random) -> int | None:
        low, high = self.node.spec.min_dynamic_port, self.node.spec.max_dynamic_port
        if low > high:
            return None
        start = rng.randint(low, high)
        last_resort = None
        for value in chain(range(start, high + 1), range(low, start)):
            if self._is_free(network, value, own):
                if (network.address, value) not in self._vacated:
                    return value
                last_resort = value  # The new task would have to wait for the old one to exit.
        return last_resort

    def _is_free(self, network: HostNetwork, value: int, own: set[tuple[str, int]]) -> bool:
        key = (network.address, value)
        reserved = value in network.reserved_ports or value in self.node.spec.reserved.ports
        return not (reserved or key in self._ports or key in own)
