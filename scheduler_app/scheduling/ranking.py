"""Nodes in order of score, kept in heaps so that a placement costs a few steps instead of a scan.

A heap entry is one integer that holds the score and, to break ties, the node's place in a shuffle. The least is the
best. An entry that no longer equals its node's current key is stale, and is thrown away when it comes to the top.
"""

from collections import defaultdict
from heapq import heappop, heappush

import numpy as np

from scheduler_app.scheduling.inventory import Floats, Ints
from scheduler_app.scheduling.scoring import MOST_TERMS
from scheduler_app.scheduling.spread import Spreads

_PRECISION = 1e9
_ABSENT = 2**63 - 1


class Ranking:
    def __init__(self, shuffled_rows: Ints, rows: Ints, total: Floats, terms: Ints) -> None:
        self.size = len(rows)
        self._base = len(shuffled_rows)
        self._rows = shuffled_rows
        self._ties = np.empty_like(shuffled_rows)
        self._ties[shuffled_rows] = np.arange(self._base)
        self._keys = np.full(self._base, _ABSENT)
        self._keys[rows] = self._ties[rows] - np.rint(total / terms * _PRECISION).astype(np.int64) * self._base
        self._fill(rows, terms)

    def best(self) -> int | None:
        heap = self._heap
        while heap:
            row: int = self._rows.item(heap[0] % self._base)
            if self._keys.item(row) == heap[0]:
                return row
            heappop(heap)
        return None

    def put(self, row: int, total: float, terms: int) -> None:
        """Adds a node, or gives it a new score."""
        self.size += self._keys.item(row) == _ABSENT
        key = self._keys[row] = self._ties.item(row) - round(total / terms * _PRECISION) * self._base
        self._push(row, key, terms)

    def drop(self, row: int) -> None:
        self.size -= self._keys.item(row) != _ABSENT
        self._keys[row] = _ABSENT

    def _fill(self, rows: Ints, terms: Ints) -> None:
        self._heap: list[int] = np.sort(self._keys[rows]).tolist()  # A sorted list is a heap.

    def _push(self, row: int, key: int, terms: int) -> None:
        heappush(self._heap, key)


class SpreadRanking(Ranking):
    """A heap for each cell and number of terms. Spreads keep the order within one, so only the tops compete."""

    def __init__(self, shuffled_rows: Ints, rows: Ints, total: Floats, terms: Ints, spreads: Spreads) -> None:
        self._spreads = spreads
        self._cell_count = len(spreads.bonus)
        self._heaps: defaultdict[int, list[int]] = defaultdict(list)
        self._heap_of = np.zeros_like(shuffled_rows)
        self._terms = np.arange(1.0, MOST_TERMS + 1)[:, None]
        self._top_totals = np.full(MOST_TERMS * self._cell_count, -np.inf)
        self._top_ties = np.zeros(MOST_TERMS * self._cell_count, dtype=np.int64)
        super().__init__(shuffled_rows, rows, total, terms)

    def best(self) -> int | None:
        if not self.size:
            return None
        bonus = self._spreads.bonus
        scores = ((self._top_totals.reshape(MOST_TERMS, -1) + bonus) / (self._terms + (bonus != 0))).ravel()
        row: int = self._rows.item(self._top_ties[scores == scores.max()].min())
        return row

    def drop(self, row: int) -> None:
        super().drop(row)
        self._settle(self._heap_of.item(row))

    def _fill(self, rows: Ints, terms: Ints) -> None:
        self._heap_of[rows] = (terms - 1) * self._cell_count + self._spreads.cells[rows]
        ordered = rows[np.argsort(self._keys[rows])]
        for number, key in zip(self._heap_of[ordered].tolist(), self._keys[ordered].tolist(), strict=True):
            self._heaps[number].append(key)
        for number in self._heaps:
            self._settle(number)

    def _push(self, row: int, key: int, terms: int) -> None:
        former = self._heap_of.item(row)
        number = self._heap_of[row] = (terms - 1) * self._cell_count + self._spreads.cells.item(row)
        heappush(self._heaps[number], key)
        self._settle(number)
        if former != number:
            self._settle(former)

    def _settle(self, number: int) -> None:
        """Clears stale entries off a heap and notes its top."""
        heap = self._heaps[number]
        while heap:
            negated_score, tie = divmod(heap[0], self._base)
            row = self._rows.item(tie)
            if self._keys.item(row) == heap[0] and self._heap_of.item(row) == number:
                self._top_totals[number] = -negated_score / _PRECISION * (number // self._cell_count + 1)
                self._top_ties[number] = tie
                return
            heappop(heap)
        self._top_totals[number] = -np.inf
