"""Decremental reduction (Wilson and Martinez 2000): remove a row if its associates do as well without it.

A row's associates are the rows that have it among their k + 1 nearest kept rows. Removed rows stay associates.
"""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled
from stockade.instance_selection.base import Selector
from stockade.instance_selection.neighbours import NeighbourSearch
from stockade.models.base import require_count

SPARE_NEIGHBOURS = 60  # looked up in advance, to stand in for those that are removed


@compiled
def _classified_right(row: int, neighbours: Array, without: int, k: int, y: Array) -> bool:
    """By the majority of the first k neighbours other than `without`. The nearest voter breaks a tie."""
    end = k
    for place in range(k):
        end += neighbours[place] == without
    winner, most = -1, 0
    for place in range(end):
        if neighbours[place] >= 0 and neighbours[place] != without:
            label, votes = y[neighbours[place]], 0
            for other in range(end):
                votes += neighbours[other] >= 0 and neighbours[other] != without and y[neighbours[other]] == label
            if votes > most:
                winner, most = label, votes
    return winner == y[row]


@compiled
def _misclassified(lists: Array, k: int, y: Array) -> Array:
    wrong = np.empty(len(y), np.bool_)
    for row in range(len(y)):
        wrong[row] = not _classified_right(row, lists[row], -2, k, y)
    return wrong


@compiled
def _close_ranks(neighbours: Array, kept: Array) -> None:
    count = 0
    for place in range(len(neighbours)):
        neighbour, neighbours[place] = neighbours[place], -1
        if neighbour >= 0 and kept[neighbour]:
            neighbours[count] = neighbour
            count += 1


@compiled
def _sweep(order: Array, lists: Array, kept: Array, k: int, y: Array) -> int:
    """Try to remove these rows in turn. Stops early when a list runs short, and returns how many were tried."""
    # Linked lists of associates: row r's link for its j-th neighbour starts out as number r * (k + 1) + j.
    head, following = np.full(len(y), -1), np.full(len(y) * (k + 1), -1)
    n_kept = 0
    for row in range(len(y)):
        n_kept += kept[row]
        for place in range(k + 1):
            if lists[row, place] >= 0:
                following[row * (k + 1) + place], head[lists[row, place]] = (
                    head[lists[row, place]],
                    row * (k + 1) + place,
                )
    for tried in range(len(order)):
        row, balance = order[tried], 0
        link = head[row]
        while link >= 0:
            associate = link // (k + 1)
            balance += _classified_right(associate, lists[associate], row, k, y)
            balance -= _classified_right(associate, lists[associate], -2, k, y)
            link = following[link]
        if balance < 0:
            continue
        kept[row], n_kept, link, short = False, n_kept - 1, head[row], False
        while link >= 0:
            associate, after = link // (k + 1), following[link]
            _close_ranks(lists[associate], kept)
            newcomer = lists[associate, k]
            if newcomer >= 0:
                following[link], head[newcomer] = head[newcomer], link
            short |= newcomer < 0 and n_kept - kept[associate] > k
            link = after
        if short:
            return tried + 1
    return len(order)


class _Reduction:
    def __init__(self, search: NeighbourSearch, y: Array, k: int) -> None:
        require_count("k", k)
        self.search, self.y, self.k = search, y, min(k, len(y) - 1)
        self.kept = np.ones(len(y), bool)
        self.lists = np.full((len(y), self.k + 1 + SPARE_NEIGHBOURS), -1)
        self._refill()

    def _refill(self) -> None:
        """Look up new neighbours for every row that is running low."""
        alive = (self.lists >= 0) & self.kept[self.lists]
        low = np.flatnonzero(alive.sum(axis=1) <= self.k + SPARE_NEIGHBOURS // 3)
        self.lists[low] = self.search.nearest(low, np.flatnonzero(self.kept), self.lists.shape[1])[0]

    def filter_noise(self) -> None:
        self.kept = ~_misclassified(self.lists, self.k, self.y)
        alive = (self.lists >= 0) & self.kept[self.lists]
        self.lists = np.take_along_axis(
            np.where(alive, self.lists, -1), np.argsort(~alive, axis=1, kind="stable"), axis=1
        )
        self._refill()

    def sweep(self, farthest_first: bool) -> bool:
        """One pass, by distance to the nearest kept row of another class. Returns whether it removed any."""
        rows = np.flatnonzero(self.kept)
        distances = self.search.nearest_enemies(self.y, rows)[rows]
        order = rows[np.argsort(-distances if farthest_first else distances, kind="stable")]
        while len(order := order[_sweep(order, self.lists, self.kept, self.k, self.y) :]):
            self._refill()
        self._refill()
        return self.kept.sum() < len(rows)


class DROP3(Selector):
    """Drops the rows that their neighbours misclassify, then sweeps the rest, farthest from an enemy first.

    Parameters
    ----------
    k : the neighbours that vote, 3 by default.
    """

    def __init__(self, k: int = 3) -> None:
        self.k = k

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        reduction = _Reduction(search, y, self.k)
        reduction.filter_noise()
        reduction.sweep(farthest_first=True)
        return np.flatnonzero(reduction.kept)


class DROP5(DROP3):
    """No filter: one sweep nearest first, then farthest first until nothing changes (our reading; unconfirmed)."""

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        reduction = _Reduction(search, y, self.k)
        reduction.sweep(farthest_first=False)
        while reduction.sweep(farthest_first=True):
            pass
        return np.flatnonzero(reduction.kept)
