"""How good a node is in itself: the mean of the terms that apply to it. Spreads come on top."""

from typing import TypeVar

import numpy as np

from scheduler_app.scheduling.ask import Ask
from scheduler_app.scheduling.feasibility import Comparison
from scheduler_app.scheduling.inventory import Floats, Ints
from scheduler_app.scheduling.ledger import Ledger
from scheduler_app.scheduling.room import Room
from scheduler_app.spec.job import Group
from scheduler_app.spec.scheduler_config import SchedulerConfig

_Score = TypeVar("_Score", float, Floats)


def binpack(room: Room, ask: Ask, config: SchedulerConfig) -> float:
    """From 0 for a node that the ask would leave empty to 1 for one that it would fill; `spread` reverses that."""
    capacity = room.capacity
    cpu_left = (room.cpu - ask.cpu_at(capacity.mhz_per_core)) / (capacity.cpu or 1)
    memory_left = (room.memory_mb - ask.base.memory_mb) / (capacity.memory_mb or 1)
    emptiness: float = 10.0**cpu_left + 10.0**memory_left
    return _fit(emptiness, config)


def _fit(emptiness: _Score, config: SchedulerConfig) -> _Score:
    return (emptiness - 2) / 18 if config.scheduler_algorithm == "spread" else (20 - emptiness) / 18


def mean(terms: dict[str, float]) -> float:
    return sum(terms.values()) / len(terms)


class Scorer:
    """Scores all nodes once, and after that the one that changed. Both ways must agree."""

    def __init__(self, ledger: Ledger, group: Group, ask: Ask) -> None:
        self.penalised: frozenset[int] = frozenset()  # Rows on which the allocation being replaced has failed.
        self._ledger = ledger
        self._name = group.name
        self._count = group.count
        self._ask = ask
        self._copies = ledger.copies[group.name]
        self._affinity = affinity_scores(ledger, group)
        self.common_terms = 1 if self._affinity is None else 2  # How many apply to every node.

    def terms(self, row: int, room: Room) -> dict[str, float]:
        terms = {"binpack": binpack(room, self._ask, self._ledger.config)}
        if copies := self._copies.get(row):
            terms["job-anti-affinity"] = -(copies + 1) / self._count
        if row in self.penalised:
            terms["node-reschedule-penalty"] = -1.0
        if self._affinity is not None:
            terms["node-affinity"] = self._affinity.item(row)
        return terms

    def score_all(self) -> tuple[Ints, Floats]:
        """The rows whose amounts suffice, with their scores. Nothing is penalised yet."""
        inventory = self._ledger.inventory
        left = self._ledger.free() - self._ask.columns(inventory)
        rows = np.flatnonzero((left >= 0).all(axis=0))
        fractions = left[:2, rows] / np.maximum(inventory.usable[:2, rows], 1)
        powers = 10.0**fractions
        copies = self._ledger.copies_by_row(self._name)[rows]
        total = _fit(powers[0] + powers[1], self._ledger.config) - np.where(copies > 0, (copies + 1) / self._count, 0)
        if self._affinity is not None:
            total += self._affinity[rows]
        return rows, total / (self.common_terms + (copies > 0))


def affinity_scores(ledger: Ledger, group: Group) -> Floats | None:
    """By row, from -1 to 1."""
    of_tasks = (affinity for task in group.tasks for affinity in task.affinities)
    affinities = (*ledger.job.affinities, *group.affinities, *of_tasks)
    if not affinities:
        return None
    matched = np.zeros(len(ledger.inventory))
    for affinity in affinities:
        rule = Comparison(affinity.l_target, affinity.operand, affinity.r_target)
        matched += affinity.weight * rule.mask(ledger.inventory)
    return matched / (sum(abs(affinity.weight) for affinity in affinities) or 1)
