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
LAST_STAGE_ROWS = 250
MOST_STAGES = 50  # of full length
STAGE_SAMPLE = 128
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
def _link_associates(lists: Array, k: int, n_rows: int) -> tuple[Array, Array]:
    """Each row's associates as a linked list: its first link, and the link that follows each.

    List r owns the links from r * (k + 1) on, one for each neighbour, so a link's number tells whose it is.
    """
    head = np.full(n_rows, -1)
    following = np.full(len(lists) * (k + 1), -1)
    for line in range(len(lists)):
        for place in range(k + 1):
            neighbour = lists[line, place]
            if neighbour >= 0:
                link = line * (k + 1) + place
                following[link] = head[neighbour]
                head[neighbour] = link
    return head, following


@compiled
def _replace(neighbours: Array, removed: int, k: int, spare: int, kept: Array) -> int:
    """Move the next kept row from the spares at `spare` into the first k + 1 places. Returns the next spare's place."""
    for place in range(k):
        if neighbours[place] == removed:
            neighbours[place] = neighbours[place + 1]
            neighbours[place + 1] = removed
    while spare < len(neighbours) and not (neighbours[spare] >= 0 and kept[neighbours[spare]]):
        spare += 1
    neighbours[k] = neighbours[spare] if spare < len(neighbours) else -1
    return spare + 1


@compiled
def _running_low(lists: Array, spares: Array, kept: Array, least: int) -> Array:
    """Which lists have `least` kept spares or fewer."""
    low = np.empty(len(lists), np.bool_)
    for line in range(len(lists)):
        count = 0
        for place in range(lists.shape[1] - 1, spares[line] - 1, -1):
            count += lists[line, place] >= 0 and kept[lists[line, place]]
            if count > least:
                break
        low[line] = count <= least
    return low


@compiled
def _sweep(order: Array, owners: Array, lists: Array, spares: Array, kept: Array, k: int, y: Array) -> int:
    """Try to remove these rows in turn. Stops early when a list runs short, and returns how many were tried.

    Each of `owners` has a list. Its first k + 1 places are the owner's neighbours, and its spares start at `spares`.
    """
    head, following = _link_associates(lists, k, len(y))
    n_kept = np.count_nonzero(kept)
    for tried in range(len(order)):
        row = order[tried]
        balance = 0  # associates that are right without the row, less those that are right with it
        link = head[row]
        while link >= 0:
            line = link // (k + 1)
            balance += _classified_right(owners[line], lists[line], row, k, y)
            balance -= _classified_right(owners[line], lists[line], _NOBODY, k, y)
            link = following[link]
        if balance < 0:
            continue
        kept[row] = False
        n_kept -= 1
        # Each associate takes on its next neighbour, and its link moves to that row's list.
        short = False
        link = head[row]
        while link >= 0:
            line = link // (k + 1)
            after = following[link]
            spares[line] = _replace(lists[line], row, k, spares[line], kept)
            newcomer = lists[line, k]
            if newcomer >= 0:
                following[link] = head[newcomer]
                head[newcomer] = link
            short |= newcomer < 0 and n_kept - kept[owners[line]] > k
            link = after
        if short:
            return tried + 1
    return len(order)


class _Reduction:
    """The rows kept so far.

    Most of the work would go into finding new neighbours for rows deep inside their class. But while a row's k + 1
    nearest are all of its own class, no removal changes its verdict. So a sweep goes in stages, and a row sleeps
    through each stage after which k + 1 rows that are nearer than any enemy will still be untried.
    """

    def __init__(self, search: NeighbourSearch, y: Array, k: int) -> None:
        require_count("k", k)
        self.search = search
        self.y = y
        self.k = min(k, len(y) - 1)
        self.kept = np.ones(len(y), bool)

    def filter_noise(self) -> None:
        """Remove at once every row that its neighbours misclassify."""
        rows = np.arange(len(self.y))
        self.kept = ~_misclassified(self.search.nearest_rows(rows, rows, self.k + 1), self.k, self.y)

    def sweep(self, farthest_first: bool) -> bool:
        """One pass, by distance to the nearest kept row of another class. Returns whether it removed any."""
        rows = np.flatnonzero(self.kept)
        to_enemy = self.search.nearest_enemies(self.y, rows)
        order = rows[np.argsort(-to_enemy[rows] if farthest_first else to_enemy[rows], kind="stable")]
        starts = _stage_starts(len(order))
        wakes = self._waking_stages(order, starts, to_enemy)
        owners = np.argsort(wakes, kind="stable")
        lists = np.full((len(owners), self.k + 1 + SPARE_NEIGHBOURS), -1, np.int32)
        spares = np.full(len(owners), self.k + 1)
        for stage, untried in enumerate(np.split(order, starts[1:])):
            awake = slice(np.count_nonzero(wakes <= stage))
            while len(untried):
                self._refill(owners[awake], lists[awake], spares[awake])
                n_tried = _sweep(untried, owners[awake], lists[awake], spares[awake], self.kept, self.k, self.y)
                untried = untried[n_tried:]
        return self.kept.sum() < len(rows)

    def _waking_stages(self, order: Array, starts: Array, to_enemy: Array) -> Array:
        """For each row, the stage until which it can sleep. Samples of the later stages are proof enough."""
        wakes = np.zeros(len(self.y), np.int64)
        n_friends = np.zeros(len(self.y), np.int64)
        unsettled = np.arange(len(self.y))
        for stage, rows in reversed(list(enumerate(np.split(order, starts[1:])))[1:]):
            sample = rows[:: 1 + len(rows) // STAGE_SAMPLE]
            n_friends[unsettled] += self.search.count_within(unsettled, sample, to_enemy[unsettled])
            enough = n_friends[unsettled] > self.k + 1  # one of them may be the row itself
            wakes[unsettled[enough]] = stage
            unsettled = unsettled[~enough]
        return wakes

    def _refill(self, owners: Array, lists: Array, spares: Array) -> None:
        """Look up new neighbours for every list that is running low."""
        low = np.flatnonzero(_running_low(lists, spares, self.kept, SPARE_NEIGHBOURS // 3))
        among = np.flatnonzero(self.kept)
        lists[low] = self.search.nearest_rows(owners[low], among, lists.shape[1], one_of_many=True)
        spares[low] = self.k + 1


def _stage_starts(n_rows: int) -> Array:
    """Where each stage of a sweep begins. They shorten towards the end, when most rows are awake."""
    starts = [n_rows]
    size = LAST_STAGE_ROWS
    while starts[-1] > 0:
        starts.append(max(0, starts[-1] - size))
        size = min(2 * size, max(n_rows // MOST_STAGES, LAST_STAGE_ROWS))
    return np.array(starts[:0:-1], np.int64)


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
