"""Search with verdicts alone, under a budget of queries for each row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stockade.auditing.ledger import SLACK, Ledger
from stockade.auditing.search.exhaustive import attack_exhaustively
from stockade.auditing.search.moves import Moves
from stockade.core.arrays import Array, row_blocks
from stockade.core.threats.limits import changed

BATCH = 16  # queries for each row in one call of the model
DISGUISE_ROUNDS = 2
ENUMERATION_ROUND = 12  # by then the evasions are short enough to try everything shorter


class Pool(NamedTuple):
    """Edits to propose."""

    features: Array
    values: Array
    chances: Array  # cumulative


class QueryAttack:
    """Copies a benign row to get past the model, then mutates the evasion into cheaper ones.

    An edit that keeps turning up in the evasions of other rows is proposed more often.
    """

    def __init__(
        self,
        evades: Callable[[Array], Array],
        moves: Moves,
        ledger: Ledger,
        budget: int,
        random: np.random.Generator,
    ) -> None:
        self._evades = evades
        self.moves = moves
        self.ledger = ledger
        self.random = random
        self.left = np.full(len(ledger.rows), budget)

    def ask(self, which: Array, rows: Array) -> Array:
        np.subtract.at(self.left, which, 1)
        return self._evades(rows)

    def run(self, which: Array, benign: Array, complete: bool) -> None:
        """`complete` says that the moves are all the edits that there are."""
        ledger = self.ledger
        current = ledger.best.copy()
        cost = ledger.cost.copy()
        self.left -= 1  # for the ledger's confirmation
        for turn in range(int(self.left.max())):
            if turn == ENUMERATION_ROUND:
                ledger.offer(which, current[which], "query")
                attack_exhaustively(self.ask, self.moves, complete, ledger, self.left * 3 // 4 - BATCH)
                better = ledger.cost < cost
                current[better] = ledger.best[better]
                cost[better] = ledger.cost[better]
                self.left -= 1
            live = which[(self.left[which] > 0) & (ledger.lower[which] < cost[which] - SLACK)]
            if not len(live):
                break
            count = int(min(BATCH, self.left[live].min()))
            pool = self._popular(current[np.isfinite(cost)], ledger.rows[np.isfinite(cost)])
            for block in row_blocks(len(live), count * current.shape[1]):
                self._try(live[block], count, current, cost, benign, pool, turn < DISGUISE_ROUNDS)
        found = which[np.isfinite(cost[which])]
        ledger.offer(found, current[found], "query")

    def _try(
        self, live: Array, count: int, current: Array, cost: Array, benign: Array, pool: Pool, fresh: bool
    ) -> None:
        """One batch of proposals for these rows; keeps each row's cheapest that evades, ties included."""
        which = np.repeat(live, count)
        unedited = self.ledger.rows[which]
        rows = self._mutated(unedited, current[which], pool)
        restart = np.isinf(cost[which]) | fresh
        rows[restart] = self._disguised(unedited[restart], benign)
        prices = self.ledger.cost_of(which, rows)
        worthwhile = np.flatnonzero((prices <= cost[which] + SLACK) & (prices > 0))
        passed = np.zeros(len(which), bool)
        if len(worthwhile):
            passed[worthwhile] = self._evades(rows[worthwhile])
        self.left[live] -= count
        prices = np.where(passed, prices, np.inf).reshape(len(live), count)
        found = np.isfinite(prices).any(axis=1)
        best = np.flatnonzero(found) * count + prices[found].argmin(axis=1)
        current[live[found]] = rows[best]
        cost[live[found]] = prices.ravel()[best]

    def _disguised(self, unedited: Array, benign: Array) -> Array:
        """Mostly benign rows; now and then random values, which may work where a copy is out of reach."""
        moves = self.moves
        random = self.random
        counts = np.diff(moves.first)
        picks = np.minimum(moves.first[:-1] + (random.random(unedited.shape) * counts).astype(int), len(moves) - 1)
        is_edited = random.random(unedited.shape) < random.random((len(unedited), 1)) * 2
        wanted = np.where(is_edited, moves.value[picks], unedited)
        if len(benign):
            copying = random.random(len(unedited)) < 0.6
            wanted[copying] = benign[random.integers(len(benign), size=copying.sum())]
        return self.ledger.limits.nearest(unedited, wanted)

    def _popular(self, evasions: Array, unedited: Array) -> Pool:
        """The edits of these evasions, and every move. Short evasions vouch the most."""
        made = changed(unedited, evasions)
        row, feature = np.nonzero(made)
        weights = made.sum(axis=1)[row] ** -2.0
        weights = np.r_[weights / max(weights.sum(), 1e-300), np.full(len(self.moves), 0.5 / len(self.moves))]
        values = np.r_[evasions[row, feature], self.moves.value]
        return Pool(np.r_[feature, self.moves.feature], values, np.cumsum(weights) / weights.sum())

    def _mutated(self, unedited: Array, evasions: Array, pool: Pool) -> Array:
        """Undo some edits and make at most as many others."""
        random = self.random
        line = np.arange(len(unedited))
        made = changed(unedited, evasions)
        counts = made.sum(axis=1)
        n_undone = np.minimum(np.exp(random.random(len(unedited)) * np.log(counts + 1)).astype(int), counts)
        n_added = np.minimum(random.integers(n_undone + 1), 8)
        row, feature = np.nonzero(made)
        feature = feature[np.lexsort((random.random(len(row)), row))]
        undone = np.arange(len(row)) - (np.cumsum(counts) - counts)[row] < n_undone[row]
        rows = evasions.copy()
        rows[row[undone], feature[undone]] = unedited[row[undone], feature[undone]]
        limits = self.ledger.limits
        for _ in range(2 * n_added.max(initial=0)):
            edit = np.minimum(np.searchsorted(pool.chances, random.random(len(unedited))), len(pool.chances) - 1)
            feature = pool.features[edit]
            before = unedited[line, feature]
            value = limits.nearest(before, pool.values[edit], feature)
            fits = (n_added > 0) & changed(before, value) & changed(rows[line, feature], value)
            rows[line[fits], feature[fits]] = value[fits]
            n_added -= fits
        return rows
