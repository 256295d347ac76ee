"""What one allocation of a group takes from its node."""

from dataclasses import dataclass

import numpy as np

from scheduler_app.scheduling.inventory import Ints, Inventory
from scheduler_app.spec.allocation import Grant
from scheduler_app.spec.job import Group, Port


@dataclass(frozen=True, slots=True)
class Ask:
    base: Grant  # The part that is the same on every node.
    cores: int
    cores_by_task: dict[str, int]
    ports: tuple[Port, ...]  # Static ones first, so that a dynamic one never takes their number.

    @classmethod
    def of(cls, group: Group) -> "Ask":
        cores = {task.name: task.resources.cores for task in group.tasks if task.resources.cores}
        base = Grant(
            cpu=sum(task.resources.cpu for task in group.tasks if task.name not in cores),
            memory_mb=sum(task.resources.memory_mb for task in group.tasks),
            disk_mb=group.ephemeral_disk.size_mb,
        )
        return cls(base, sum(cores.values()), cores, tuple(sorted(group.ports, key=lambda port: not port.value)))

    def cpu_at(self, mhz_per_core: int) -> int:
        return self.base.cpu + self.cores * mhz_per_core

    def columns(self, inventory: Inventory) -> Ints:
        """The amounts needed on each node, laid out like `Inventory.usable`."""
        needed = np.empty_like(inventory.usable)
        needed[0] = self.base.cpu + self.cores * inventory.mhz_per_core
        needed[1:] = [[self.base.memory_mb], [self.base.disk_mb], [self.cores]]
        return needed
