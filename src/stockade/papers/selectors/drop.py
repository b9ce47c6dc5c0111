"""Decremental reduction (Wilson and Martinez 2000): remove a row if its associates do as well without it.

A row's associates are the rows that have it among their k + 1 nearest kept rows. Removed rows stay associates.
"""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper, inlined
from stockade.models.base import require_count
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.neighbours import NeighbourSearch

SPARE_NEIGHBOURS = 27  # looked up in advance, to stand in for those that are removed
LAST_STAGE_ROWS = 250
MOST_STAGES = 50  # of full length
STAGE_SAMPLE = 256
REVIEW_AFTER = 1  # look-ups for each row that is awake
_NOBODY = -2  # no row has this number, and -1 fills the end of a short list


@inlined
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


@helper
def _link_associates(owners: Array, lists: Array, k: int) -> tuple[Array, Array]:
    """Each row's associates as a linked list: its first link, and the link that follows each.

    Owner number r has the links from r * (k + 1) on, one for each neighbour, so a link's number tells whose it is.
    """
    head = np.full(len(lists), -1, np.int32)
    following = np.full(len(owners) * (k + 1), -1, np.int32)
    for line in range(len(owners)):
        for place in range(k + 1):
            neighbour = lists[owners[line], place]
            if neighbour >= 0:
                link = line * (k + 1) + place
                following[link] = head[neighbour]
                head[neighbour] = link
    return head, following


@inlined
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
def _running_low(owners: Array, lists: Array, spares: Array, kept: Array, least: int) -> Array:
    """Which owners have `least` kept spares or fewer."""
    low = np.empty(len(owners), np.bool_)
    for line in range(len(owners)):
        owner = owners[line]
        count = 0
        for place in range(lists.shape[1] - 1, spares[owner] - 1, -1):
            count += lists[owner, place] >= 0 and kept[lists[owner, place]]
            if count > least:
                break
        low[line] = count <= least
    return low


@compiled
def _sweep(order: Array, owners: Array, lists: Array, spares: Array, kept: Array, k: int, y: Array) -> int:
    """Try to remove these rows in turn. Stops early when a list runs short, and returns how many were tried.

    Only the lists of `owners` count. A list's first k + 1 places are its row's neighbours, and its spares start at
    `spares`.
    """
    head, following = _link_associates(owners, lists, k)
    n_kept = np.count_nonzero(kept)
    for tried in range(len(order)):
        row = order[tried]
        balance = 0  # associates that are right without the row, less those that are right with it
        link = head[row]
        while link >= 0:
            owner = owners[link // (k + 1)]
            balance += _classified_right(owner, lists[owner], row, k, y)
            balance -= _classified_right(owner, lists[owner], _NOBODY, k, y)
            link = following[link]
        if balance < 0:
            continue
        kept[row] = False
        n_kept -= 1
        # Each associate takes on its next neighbour, and its link moves to that row's list.
        short = False
        link = head[row]
        while link >= 0:
            owner = owners[link // (k + 1)]
            after = following[link]
            spares[owner] = _replace(lists[owner], row, k, spares[owner], kept)
            newcomer = lists[owner, k]
            if newcomer >= 0:
                following[link] = head[newcomer]
                head[newcomer] = link
            short |= newcomer < 0 and n_kept - kept[owner] > k
            link = after
        if short:
            return tried + 1
    return len(order)


class _Sleepers:
    """Which rows can be left out of a stage of a sweep.

    Most of the work would go into finding new neighbours for rows deep inside their class. But while enemies are too
    few among a row's k + 1 nearest to win a vote, no removal changes its verdict. That holds for as long as enough
    friends remain within its radius: those that will be tried in a later stage, and those that were tried and stayed.
    """

    def __init__(self, search: NeighbourSearch, y: Array, n_needed: int, stages: list[Array]) -> None:
        self.search = search
        self.y = y
        self.n_needed = n_needed
        self.stages = stages
        self.stage = 0
        self.stayed = np.empty(0, np.int64)
        self.radii = np.zeros(len(y))
        self.missing = np.full(len(y), n_needed)  # friends needed beyond those that stayed
        self.wakes = np.zeros((len(y), n_needed + 1), np.int16)  # column m: the first stage without m later friends
        self.wakes[:, 0] = len(stages)

    def review(self, rows: Array, radii: Array) -> None:
        """Count these rows' friends afresh, within these squared radii. Samples of the stages are proof enough."""
        self.radii[rows] = radii
        self.missing[rows] = self.n_needed
        self._count_on(rows, self.stayed)
        self.wakes[rows, 1:] = 0
        n_found = np.zeros(len(self.y), np.int64)
        for stage in range(len(self.stages) - 1, self.stage, -1):
            rows = rows[n_found[rows] < self.missing[rows]]
            sample = self.stages[stage][:: 1 + len(self.stages[stage]) // STAGE_SAMPLE]
            before = n_found[rows]
            after = before + self._count_friends(rows, sample)
            for count in range(1, self.n_needed + 1):
                self.wakes[rows[(before < count) & (count <= after)], count] = stage
            n_found[rows] = after

    def awake(self) -> Array:
        """The rows that this stage has to follow."""
        return np.flatnonzero(self.wakes[np.arange(len(self.y)), self.missing] <= self.stage)

    def end_stage(self, stayed: Array) -> None:
        """These of its rows were kept, so they stay until the sweep ends."""
        self.stayed = np.append(self.stayed, stayed)
        self.stage += 1
        if self.stage < len(self.stages):
            self._count_on(np.flatnonzero(self.missing), stayed)

    def _count_on(self, rows: Array, stayed: Array) -> None:
        self.missing[rows] = np.maximum(self.missing[rows] - self._count_friends(rows, stayed), 0)

    def _count_friends(self, rows: Array, among: Array) -> Array:
        counts = np.zeros(len(rows), np.int64)
        for label in np.unique(self.y[among]):
            places = np.flatnonzero(self.y[rows] == label)
            members = rows[places]
            counts[places] = self.search.count_within(members, among[self.y[among] == label], self.radii[members])
        return counts


class _Reduction:
    """The rows kept so far."""

    def __init__(self, search: NeighbourSearch, y: Array, k: int) -> None:
        require_count("k", k)
        self.search = search
        self.y = y
        self.k = min(k, len(y) - 1)
        self.n_outvoted = (self.k - 1) // 2  # so many enemies among k voters change nothing
        self.kept = np.ones(len(y), bool)
        self.lists = np.empty((len(y), self.k + 1 + SPARE_NEIGHBOURS), np.int32)
        self.spares = np.full(len(y), self.lists.shape[1])  # where each list's spares start

    def filter_noise(self) -> None:
        """Remove at once every row that its neighbours misclassify."""
        rows = np.arange(len(self.y))
        self.kept = ~_misclassified(self.search.nearest_rows(rows, rows, self.k + 1), self.k, self.y)

    def sweep(self, farthest_first: bool) -> bool:
        """One pass, by distance to the nearest kept row of another class. Returns whether it removed any."""
        rows = np.flatnonzero(self.kept)
        everyone = np.arange(len(self.y))
        to_enemies = self._to_enemies(everyone)
        to_enemy = to_enemies[rows, 0]
        order = rows[np.argsort(-to_enemy if farthest_first else to_enemy, kind="stable")]
        stages = np.split(order, _stage_starts(len(order))[1:])
        sleepers = _Sleepers(self.search, self.y, self.k + 1 - self.n_outvoted, stages)
        sleepers.review(everyone, to_enemies[:, -1])
        n_lookups = 0
        for untried in stages:
            awake = sleepers.awake()
            if n_lookups > REVIEW_AFTER * len(awake):  # their enemies may have gone since
                sleepers.review(awake, self._to_enemies(awake)[:, -1])
                awake = sleepers.awake()
                n_lookups = 0
            n_lookups += self._try_in_turn(untried, awake)
            sleepers.end_stage(untried[self.kept[untried]])
        return self.kept.sum() < len(rows)

    def _to_enemies(self, rows: Array) -> Array:
        """Squared distances to the nearest kept enemies, up to the first that could change a vote."""
        return self.search.nearest_enemies(self.y, rows, np.flatnonzero(self.kept), self.n_outvoted + 1)

    def _try_in_turn(self, untried: Array, awake: Array) -> int:
        """One stage. Returns the number of lists that it had to look up."""
        width = self.lists.shape[1]
        spares = np.full(len(self.y), width)  # a sleeper's list goes stale, so it counts as used up
        spares[awake] = self.spares[awake]
        self.spares = spares
        n_lookups = 0
        while len(untried):
            low = awake[_running_low(awake, self.lists, spares, self.kept, SPARE_NEIGHBOURS // 3)]
            self.lists[low] = self.search.nearest_rows(low, np.flatnonzero(self.kept), width, one_of_many=True)
            spares[low] = self.k + 1
            n_lookups += len(low)
            n_tried = _sweep(untried, awake, self.lists, spares, self.kept, self.k, self.y)
            untried = untried[n_tried:]
        return n_lookups


def _stage_starts(n_rows: int) -> Array:
    """Where each stage of a sweep begins. They shorten towards the end, when most rows are awake."""
    starts = [n_rows]
    size = LAST_STAGE_ROWS
    while starts[-1] > 0:
        starts.append(max(0, starts[-1] - size))
        size = min(2 * size, max(n_rows // MOST_STAGES, LAST_STAGE_ROWS))
    return np.array(starts[:0:-1], np.int64)


class DROP3(Selector):
    """Drops the rows that their neighbours misclassify, then each row that its neighbours can do without.

    The rows that are farthest from another class are tried first.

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
    """Like `DROP3`, but it does not first drop the rows that their neighbours misclassify.

    It sweeps the rows once, nearest to another class first, and then farthest first until nothing changes (our
    reading; unconfirmed).
    """

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        reduction = _Reduction(search, y, self.k)
        reduction.sweep(farthest_first=False)
        while reduction.sweep(farthest_first=True):
            pass
        return np.flatnonzero(reduction.kept)
