"""Search with verdicts alone, under a budget of queries for each row."""

from collections.abc import Callable

import numpy as np

from stockade.auditing.attacks.exhaustive import attack_exhaustively
from stockade.auditing.attacks.ledger import SLACK, Ledger
from stockade.auditing.attacks.moves import Moves, changed
from stockade.core.arrays import Array, row_blocks

BATCH = 16  # queries for each row in one call of the model
DISGUISE_ROUNDS = 2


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
        self._evades, self.moves, self.ledger, self.random = evades, moves, ledger, random
        self.left = np.full(len(ledger.rows), budget)

    def ask(self, which: Array, rows: Array) -> Array:
        np.subtract.at(self.left, which, 1)
        return self._evades(rows)

    def run(self, which: Array, benign: Array) -> None:
        ledger = self.ledger
        current, cost = ledger.best.copy(), ledger.cost.copy()
        self.left -= 1  # for the ledger's confirmation
        for turn in range(int(self.left.max())):
            if turn == 12:
                ledger.offer(which, current[which], "query")
                attack_exhaustively(
                    self.ask, self.moves, bool(self.moves.complete.all()), ledger, self.left * 3 // 4 - BATCH
                )
                better = ledger.cost < cost
                current[better], cost[better] = ledger.best[better], ledger.cost[better]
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
        self, live: Array, count: int, current: Array, cost: Array, benign: Array, pool: tuple, fresh: bool
    ) -> None:
        """One batch of proposals for these rows; keeps each row's cheapest that evades, ties included."""
        which = np.repeat(live, count)
        origin = self.ledger.rows[which]
        rows = self._mutated(origin, current[which], pool)
        restart = np.isinf(cost[which]) | fresh
        rows[restart] = self._disguised(origin[restart], benign)
        prices = self.ledger.cost_of(which, rows)
        worthwhile = np.flatnonzero((prices <= cost[which] + SLACK) & (prices > 0))
        passed = np.zeros(len(which), bool)
        if len(worthwhile):
            passed[worthwhile] = self._evades(rows[worthwhile])
        self.left[live] -= count
        prices = np.where(passed, prices, np.inf).reshape(len(live), count)
        found = np.isfinite(prices).any(axis=1)
        best = np.flatnonzero(found) * count + prices[found].argmin(axis=1)
        current[live[found]], cost[live[found]] = rows[best], prices.ravel()[best]

    def _within_limits(self, origin: Array, wanted: Array) -> Array:
        """`wanted` where the attacker may go there, else the original."""
        limits = self.ledger.limits
        target = np.clip(np.where(limits.integer, wanted.round(), wanted), limits.lower, limits.upper)
        movable = limits.may_move(slice(None), origin, target)
        return np.where(movable & changed(origin, wanted) & ~np.isnan(target), target, origin)

    def _disguised(self, origin: Array, benign: Array) -> Array:
        """Mostly benign rows; now and then random values, which may work where a copy is out of reach."""
        moves, random = self.moves, self.random
        counts = np.diff(moves.first)
        picks = np.minimum(moves.first[:-1] + (random.random(origin.shape) * counts).astype(int), len(moves) - 1)
        wanted = np.where(random.random(origin.shape) < random.random((len(origin), 1)) * 2, moves.value[picks], origin)
        if len(benign):
            copying = random.random(len(origin)) < 0.6
            wanted[copying] = benign[random.integers(len(benign), size=copying.sum())]
        return self._within_limits(origin, wanted)

    def _popular(self, evasions: Array, origins: Array) -> tuple[Array, Array, Array]:
        """Edits to propose, as features, values and cumulative chances. Short evasions vouch the most."""
        made = changed(origins, evasions)
        row, feature = np.nonzero(made)
        weights = made.sum(axis=1)[row] ** -2.0
        weights = np.r_[weights / max(weights.sum(), 1e-300), np.full(len(self.moves), 0.5 / len(self.moves))]
        values = np.r_[evasions[row, feature], self.moves.value]
        return np.r_[feature, self.moves.feature], values, np.cumsum(weights) / weights.sum()

    def _mutated(self, origin: Array, evasions: Array, pool: tuple[Array, Array, Array]) -> Array:
        """Undo some edits and make at most as many others."""
        random, line = self.random, np.arange(len(origin))
        made = changed(origin, evasions)
        counts = made.sum(axis=1)
        n_undone = np.minimum(np.exp(random.random(len(origin)) * np.log(counts + 1)).astype(int), counts)
        n_added = np.minimum(random.integers(n_undone + 1), 8)
        row, feature = np.nonzero(made)
        feature = feature[np.lexsort((random.random(len(row)), row))]
        undone = np.arange(len(row)) - (np.cumsum(counts) - counts)[row] < n_undone[row]
        rows = evasions.copy()
        rows[row[undone], feature[undone]] = origin[row[undone], feature[undone]]
        features, values, chances = pool
        limits = self.ledger.limits
        for _ in range(2 * n_added.max(initial=0)):
            edit = np.minimum(np.searchsorted(chances, random.random(len(origin))), len(chances) - 1)
            feature, value = features[edit], values[edit]
            fits = (
                (n_added > 0) & (value != rows[line, feature]) & limits.may_move(feature, origin[line, feature], value)
            )
            rows[line[fits], feature[fits]] = value[fits]
            n_added -= fits
        return rows
