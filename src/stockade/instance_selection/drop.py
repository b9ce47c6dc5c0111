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
_NOBODY = -2  # no row has this number, and -1 fills the end of a short list


@compiled
def _classified_right(row: int, neighbours: Array, without: int, k: int, y: Array) -> bool:
    """By the majority of the first k neighbours other than `without`. The nearest voter breaks a tie."""
    end = k
    for place in range(k):
        end += neighbours[place] == without
    winner = -1
    most = 0
    for place in range(end):
        if neighbours[place] >= 0 and neighbours[place] != without:
            label = y[neighbours[place]]
            votes = 0
            for other in range(end):
                votes += neighbours[other] >= 0 and neighbours[other] != without and y[neighbours[other]] == label
            if votes > most:
                winner = label
                most = votes
    return winner == y[row]


@compiled
def _misclassified(lists: Array, k: int, y: Array) -> Array:
    wrong = np.empty(len(y), np.bool_)
    for row in range(len(y)):
        wrong[row] = not _classified_right(row, lists[row], _NOBODY, k, y)
    return wrong


@compiled
def _close_ranks(neighbours: Array, kept: Array) -> None:
    """Take the removed rows out of one list, in place."""
    count = 0
    for place in range(len(neighbours)):
        neighbour = neighbours[place]
        neighbours[place] = -1
        if neighbour >= 0 and kept[neighbour]:
            neighbours[count] = neighbour
            count += 1


@compiled
def _link_associates(lists: Array, k: int) -> tuple[Array, Array]:
    """Each row's associates as a linked list: its first link, and the link that follows each.

    Row r owns the links from r * (k + 1) on, one for each neighbour, so a link's number tells whose it is.
    """
    head = np.full(len(lists), -1)
    following = np.full(len(lists) * (k + 1), -1)
    for row in range(len(lists)):
        for place in range(k + 1):
            neighbour = lists[row, place]
            if neighbour >= 0:
                link = row * (k + 1) + place
                following[link] = head[neighbour]
                head[neighbour] = link
    return head, following


@compiled
def _sweep(order: Array, lists: Array, kept: Array, k: int, y: Array) -> int:
    """Try to remove these rows in turn. Stops early when a list runs short, and returns how many were tried."""
    head, following = _link_associates(lists, k)
    n_kept = 0
    for row in range(len(y)):
        n_kept += kept[row]
    for tried in range(len(order)):
        row = order[tried]
        balance = 0  # associates that are right without the row, less those that are right with it
        link = head[row]
        while link >= 0:
            associate = link // (k + 1)
            balance += _classified_right(associate, lists[associate], row, k, y)
            balance -= _classified_right(associate, lists[associate], _NOBODY, k, y)
            link = following[link]
        if balance < 0:
            continue
        kept[row] = False
        n_kept -= 1
        # Each associate takes on its next neighbour, and its link moves to that row's list.
        short = False
        link = head[row]
        while link >= 0:
            associate = link // (k + 1)
            after = following[link]
            _close_ranks(lists[associate], kept)
            newcomer = lists[associate, k]
            if newcomer >= 0:
                following[link] = head[newcomer]
                head[newcomer] = link
            short |= newcomer < 0 and n_kept - kept[associate] > k
            link = after
        if short:
            return tried + 1
    return len(order)


class _Reduction:
    """The rows kept so far, and every row's list of its nearest kept rows."""

    def __init__(self, search: NeighbourSearch, y: Array, k: int) -> None:
        require_count("k", k)
        self.search = search
        self.y = y
        self.k = min(k, len(y) - 1)
        self.kept = np.ones(len(y), bool)
        self.lists = np.full((len(y), self.k + 1 + SPARE_NEIGHBOURS), -1)
        self._refill()

    def _refill(self) -> None:
        """Look up new neighbours for every row that is running low."""
        alive = (self.lists >= 0) & self.kept[self.lists]
        low = np.flatnonzero(alive.sum(axis=1) <= self.k + SPARE_NEIGHBOURS // 3)
        self.lists[low] = self.search.nearest(low, np.flatnonzero(self.kept), self.lists.shape[1])[0]

    def filter_noise(self) -> None:
        """Remove at once every row that its neighbours misclassify."""
        self.kept = ~_misclassified(self.lists, self.k, self.y)
        alive = (self.lists >= 0) & self.kept[self.lists]
        alive_first = np.argsort(~alive, axis=1, kind="stable")
        self.lists = np.take_along_axis(np.where(alive, self.lists, -1), alive_first, axis=1)
        self._refill()

    def sweep(self, farthest_first: bool) -> bool:
        """One pass, by distance to the nearest kept row of another class. Returns whether it removed any."""
        rows = np.flatnonzero(self.kept)
        distances = self.search.nearest_enemies(self.y, rows)[rows]
        order = rows[np.argsort(-distances if farthest_first else distances, kind="stable")]
        while len(order):
            n_tried = _sweep(order, self.lists, self.kept, self.k, self.y)
            order = order[n_tried:]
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
