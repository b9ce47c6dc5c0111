"""Generalised condensed nearest neighbours (Chou, Kuo and Chang 2006)."""

from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.jit import compiled, helper
from stockade.models.base import require_number
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.neighbours import NeighbourSearch

WORK_PER_CALL = 1 << 31  # cells compared before control returns to Python, so that Ctrl-C is heard


class _Progress(NamedTuple):
    """What is kept from one call of `_rounds` to the next."""

    points: Array  # the prototypes, in the order chosen
    labels: Array  # their classes
    chosen: Array  # for each row, whether it is a prototype
    nearest: Array  # (rows, 2): the squared distance to a prototype of the row's own class, and of another
    seen: Array  # how many prototypes each row has been compared with
    cursors: Array  # each class's place in its queue


@helper
def _absorbed(
    row: int, X: Array, y: Array, points: Array, labels: Array, nearest: Array, seen: Array, margin: float
) -> bool:
    """Catch up with the prototypes that this row has not met yet, then test it."""
    own = X[row]
    for index in range(seen[row], len(labels)):
        point = points[index]
        squared = np.float32(0)
        for column in range(len(own)):
            squared += (own[column] - point[column]) * (own[column] - point[column])
        side = int(labels[index] != y[row])
        nearest[row, side] = min(nearest[row, side], squared)
    seen[row] = len(labels)
    return np.sqrt(nearest[row, 1]) - np.sqrt(nearest[row, 0]) > margin


@compiled
def _rounds(
    X: Array, y: Array, queue: Array, starts: Array, margin: float, count: int, progress: _Progress
) -> tuple[int, bool]:
    """Each class goes on through its own queue to its next unabsorbed row. Returns the count, and whether done."""
    points, labels, chosen, nearest, seen, cursors = progress
    work = 0
    while work < WORK_PER_CALL:
        before = count
        for label in range(len(cursors)):
            size = starts[label + 1] - starts[label]
            for _ in range(size):
                row = queue[starts[label] + cursors[label]]
                cursors[label] = (cursors[label] + 1) % size
                work += 16  # a visit costs about as much as this many cells
                if chosen[row]:
                    continue
                work += (before - seen[row]) * X.shape[1]
                if not _absorbed(row, X, y, points, labels[:before], nearest, seen, margin):
                    chosen[row] = True
                    labels[count] = label
                    for column in range(X.shape[1]):
                        points[count, column] = X[row, column]
                    count += 1
                    break
        if count == before:
            return count, True
    return count, False


class GCNN(Selector):
    """Adds one unabsorbed row of each class in every round, until none is left.

    A row is absorbed when its nearest prototype of another class is further than its nearest own one by more than
    rho times the least distance between classes. Prototypes count as absorbed (our reading; unconfirmed).

    Parameters
    ----------
    rho : 0.5 by default; 0 gives Hart's condensed nearest neighbours.
    random_state : seeds the order in which rows are tried.
    """

    def __init__(self, rho: float = 0.5, *, random_state: Any = None) -> None:
        self.rho = rho
        self.random_state = random_state

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        require_number("rho", self.rho, 0, closed=True)
        rows = np.arange(len(y))
        margin = self.rho * np.sqrt(search.nearest_enemies(y, rows, rows).min())
        X = (search.X - search.X.mean(axis=0)).astype(np.float32)
        queue = np.lexsort((random.random(len(y)), y))
        starts = np.r_[0, np.cumsum(np.bincount(y))]
        progress = _Progress(
            points=np.empty_like(X),
            labels=np.empty_like(y),
            chosen=np.zeros(len(y), bool),
            nearest=np.full((len(y), 2), np.inf),
            seen=np.zeros_like(y),
            cursors=np.zeros_like(starts[1:]),
        )
        count = 0
        done = False
        while not done:
            count, done = _rounds(X, y, queue, starts, margin, count, progress)
        return np.flatnonzero(progress.chosen)
