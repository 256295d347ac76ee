"""Finds a node for each allocation of one group, and books it in the ledger."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import TypeAlias

from scheduler_app.scheduling.ask import Ask
from scheduler_app.scheduling.distinct import Share
from scheduler_app.scheduling.feasibility import screen
from scheduler_app.scheduling.ledger import Ledger
from scheduler_app.scheduling.needs import Demand
from scheduler_app.scheduling.plan import Placement
from scheduler_app.scheduling.ranking import Ranking, SpreadRanking
from scheduler_app.scheduling.scoring import Scorer, binpack, mean
from scheduler_app.scheduling.spread import Spreads
from scheduler_app.spec.allocation import Grant
from scheduler_app.spec.job import Group
from scheduler_app.spec.wire import Json

# Metrics are stored with each allocation, so only the first few of a group name the runners-up.
_DETAILED_PLACEMENTS = 20
_SCORES_SHOWN = 5

_Choice: TypeAlias = tuple[int, Grant, Json]  # Row, grant and metrics.


class Placer(ABC):
    """While a placer is in use, nothing else may change the ledger."""

    def __init__(self, ledger: Ledger, group: Group) -> None:
        self._ledger = ledger
        self._nodes = ledger.inventory.nodes
        self._name = group.name
        self._ask = Ask.of(group)

    def place(self, demand: Demand) -> Placement | None:
        """Leaves the ledger as it was if there is no room."""
        old = demand.displaced
        if old:
            self._release(self._ledger.inventory.rows[old.node_id], old.grant)
        choice = self._choose(demand)
        if choice is None:
            if old:
                self._book(self._ledger.inventory.rows[old.node_id], old.grant)
            return None
        row, grant, metrics = choice
        self._book(row, grant)
        return Placement(
            self._ledger.new_id(),
            self._name,
            demand.slot,
            self._nodes[row].id,
            grant,
            metrics,
            demand.previous.id if demand.previous else "",
            demand.stop,
            demand.events,
        )

    @abstractmethod
    def _choose(self, demand: Demand) -> _Choice | None: ...

    def _book(self, row: int, grant: Grant) -> None:
        self._ledger.book(self._name, row, grant)

    def _release(self, row: int, grant: Grant) -> None:
        self._ledger.release(self._name, row, grant)

    def _offer(self, row: int) -> Grant | None:
        if self._ledger.census.full_share(self._name, self._nodes[row]):
            return None
        return self._ledger.room(row).offer(self._ask, self._ledger.rng)

    def _score_entry(self, row: int, terms: dict[str, float], score: float) -> Json:
        return {"NodeID": self._nodes[row].id, "Scores": terms, "NormScore": score}


class OwnNodePlacer(Placer):
    """For a job that runs on every node: each demand names its node."""

    def _choose(self, demand: Demand) -> _Choice | None:
        row = self._ledger.inventory.rows[demand.node_id]
        grant = self._offer(row)
        if grant is None:
            return None
        score = binpack(self._ledger.room(row), self._ask)
        return row, grant, {"NodesEvaluated": 1, "ScoreMetaData": [self._score_entry(row, {"binpack": score}, score)]}


class BestNodePlacer(Placer):
    """Scores every node once, and from then on only those that change.

    The ranking holds the candidates whose amounts suffice. Ports and distinct constraints are tested when a node comes
    to the top, and one that fails stays out until something that it waits for is released.
    """

    def __init__(self, ledger: Ledger, group: Group, placed: int) -> None:
        super().__init__(ledger, group)
        self._placed = placed
        self._sticky = group.ephemeral_disk.sticky or group.ephemeral_disk.migrate
        self._screening = screen(ledger.inventory, ledger.job, group)
        self._scorer = Scorer(ledger, group, self._ask)
        self._barred: defaultdict[Share, set[int]] = defaultdict(set)  # Rows, by the full share that keeps them out.
        self._barred_rows: set[int] = set()
        self._spreads = None
        rows, own = self._scorer.score_all()
        allowed = self._screening.candidates[rows]
        scores = (ledger.shuffled_rows, rows[allowed], own[allowed])
        if blocks := (*ledger.job.spreads, *group.spreads):
            copies = ledger.copies_by_row(group.name)
            self._spreads = Spreads(ledger.inventory, blocks, group.count, copies, self._scorer.common_terms)
        self._ranking = SpreadRanking(*scores, self._spreads) if self._spreads else Ranking(*scores)

    def _choose(self, demand: Demand) -> _Choice | None:
        if demand.shunned or self._scorer.penalised:
            self._penalise(demand.shunned)
        found = (self._sticky and self._former_node(demand)) or self._best()
        if not found:
            return None
        row, grant = found
        scores = [self._scores(row)]
        if self._placed < _DETAILED_PLACEMENTS:
            scores += self._runners_up(row)
        self._placed += 1
        return row, grant, self._metrics(scores)

    def _former_node(self, demand: Demand) -> tuple[int, Grant] | None:
        row = self._ledger.inventory.rows.get(demand.previous.node_id) if demand.previous else None
        if row is None or not self._screening.candidates[row]:
            return None
        grant = self._offer(row)
        return (row, grant) if grant else None

    def _best(self) -> tuple[int, Grant] | None:
        while (row := self._ranking.best()) is not None:
            if grant := self._offer(row):
                return row, grant
            self._ranking.drop(row)
            if share := self._ledger.census.full_share(self._name, self._nodes[row]):
                self._barred[share].add(row)
                self._barred_rows.add(row)
        return None

    def _runners_up(self, winner: int) -> list[Json]:
        rows = [winner]
        while len(rows) < _SCORES_SHOWN:
            self._ranking.drop(rows[-1])
            if (found := self._best()) is None:
                break
            rows.append(found[0])
        for row in rows:
            self._rescore(row)
        return [self._scores(row) for row in rows[1:]]

    def _scores(self, row: int) -> Json:
        terms = self._scorer.terms(row, self._ledger.room(row))
        score = mean(terms)
        if self._spreads and (bonus := self._spreads.bonus.item(self._spreads.cells.item(row))):
            terms["allocation-spread"] = bonus
            score = self._spreads.blend(score, bonus)
        return self._score_entry(row, terms, score)

    def _metrics(self, scores: list[Json]) -> Json:
        evaluated = self._screening.evaluated
        metrics = {"NodesEvaluated": evaluated, "NodesInPool": evaluated, "ScoreMetaData": scores}
        if filtered := self._screening.filtered + len(self._barred_rows):
            metrics["NodesFiltered"] = filtered
        if exhausted := evaluated - filtered - self._ranking.size:
            metrics["NodesExhausted"] = exhausted
        return metrics

    def _penalise(self, node_ids: frozenset[str]) -> None:
        known = self._ledger.inventory.rows
        former = self._scorer.penalised
        self._scorer.penalised = frozenset(known[node_id] for node_id in node_ids if node_id in known)
        for row in former ^ self._scorer.penalised:
            self._rescore(row)

    def _book(self, row: int, grant: Grant) -> None:
        self._ledger.book(self._name, row, grant)
        if self._spreads:
            self._spreads.count(row, 1)
        self._rescore(row)

    def _release(self, row: int, grant: Grant) -> None:
        self._ledger.release(self._name, row, grant)
        if self._spreads:
            self._spreads.count(row, -1)
        self._rescore(row)
        for share in self._ledger.census.shares(self._name, self._nodes[row]):
            for barred in self._barred.pop(share, ()):
                self._rescore(barred)

    def _rescore(self, row: int) -> None:
        self._barred_rows.discard(row)
        room = self._ledger.room(row)
        if self._screening.candidates.item(row) and room.holds(self._ask):
            self._ranking.put(row, mean(self._scorer.terms(row, room)))
        else:
            self._ranking.drop(row)
