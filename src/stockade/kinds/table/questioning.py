"""Labelling a site's rows from the answers about a few of them.

A row takes the answer about the nearest row that was asked about. A row that the model passes does so only if that
one is nearer than any benign training row; otherwise it stays benign. So each question is chosen to bring the
doubtful rows as much nearer to a known row as it can. This finds the few large groups among the flagged rows, and
among the passed rows those groups that are like nothing in training.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from stockade.core.arrays import Array, evenly
from stockade.core.errors import StockadeError

# The questions of the first round, and then of the second. They come to 30.
ABOUT_FLAGGED = 12
ABOUT_PASSED = 8
ABOUT_HIGHEST = 3  # of the rows that are taken for benign
ABOUT_LOWEST = 2  # of those taken for malicious
ABOUT_DOUBTED = 5

MOST_COMPARED = 2000  # benign training rows; and local rows that a question is chosen among
DOUBT_POWER = 4  # a row's doubt is the rank of its score, from 0 to 1, to this power
OTHER_CATEGORY = 0.5  # the distance between two categories; a number's whole range is 1

Ask = Callable[[Array], Any]


class Questioning:
    """Asks about local rows in two rounds, and says which of all the local rows are then taken for malicious.

    `local` and `benign` have shape (rows, features), in the model's values. `scores` are the model's, of `local`.
    """

    def __init__(self, ask: Ask, local: Array, scores: Array, benign: Array, categorical: Array) -> None:
        self._ask = ask
        self._scores = scores
        self._flagged = scores > 0
        self._categorical = categorical
        places = _places(np.vstack([local, benign[evenly(len(benign), MOST_COMPARED)]]), categorical)
        self._places = places[: len(local)]
        # For each row: the distance to the nearest row whose class is known, and that class.
        self._distance = self._distances(places[len(local) :]).min(axis=1)
        self._distance[self._flagged] = len(categorical) + 1
        self.malicious = self._flagged.copy()
        self.asked = np.zeros(0, np.int64)

    def first_round(self) -> None:
        """Ask about the groups among the flagged rows, and about unfamiliar groups among the others."""
        chosen = self._covering([], self._flagged * 1.0, ABOUT_FLAGGED)
        n_left = ABOUT_FLAGGED + ABOUT_PASSED - len(chosen)
        self._put(self._covering(chosen, _doubt(self._scores) * ~self._flagged, n_left))

    def second_round(self, scores: Array) -> None:
        """Ask where a model that learned from the first answers disagrees with them. Its `scores` are out of fold."""
        order = np.argsort(-scores, kind="stable")
        distinct = order[np.sort(np.unique(self._places[order], axis=0, return_index=True)[1])]
        unasked = distinct[self._distances(self._places[self.asked])[distinct].all(axis=1)]  # nor is a copy
        highest = unasked[~self.malicious[unasked]][:ABOUT_HIGHEST]
        lowest = unasked[self.malicious[unasked]][::-1][:ABOUT_LOWEST]
        self._put(self._covering([*highest, *lowest], _doubt(scores) * ~self.malicious, ABOUT_DOUBTED))

    def _covering(self, chosen: list[int], doubt: Array, count: int) -> list[int]:
        """Add up to `count` rows to those chosen: each time the one that saves most distance, weighed by doubt."""
        doubted = np.flatnonzero(doubt)
        candidates = doubted[evenly(len(doubted), MOST_COMPARED)]
        to_candidates = self._distances(self._places[candidates])
        nearest = np.column_stack([self._distance, self._distances(self._places[chosen])]).min(axis=1)
        for _ in range(count):
            savings = doubt @ (nearest[:, None] - to_candidates).clip(0)
            if not savings.any():
                break
            chosen = [*chosen, candidates[savings.argmax()]]
            nearest = np.minimum(nearest, to_candidates[:, savings.argmax()])
        return chosen

    def _put(self, chosen: list[int]) -> None:
        """Ask about these rows, and spread the answers."""
        if not chosen:
            return
        rows = np.array(chosen)
        in_order = np.sort(rows)  # so that answers which a mask picks out of the table line up too
        answers = np.asarray(self._ask(in_order.copy()))
        if answers.shape != rows.shape or answers.dtype.kind not in "biuf" or not np.isin(answers, (0, 1)).all():
            raise StockadeError(f"ask must return True or False for each of the {len(rows)} rows that it is given.")
        answers = answers[np.searchsorted(in_order, rows)]
        distances = self._distances(self._places[rows])
        nearest = distances.min(axis=1)
        is_nearer = (nearest < self._distance) | (nearest == 0)
        self.malicious = np.where(is_nearer, answers[distances.argmin(axis=1)] > 0, self.malicious)
        self._distance = np.minimum(self._distance, nearest)
        self.asked = np.r_[self.asked, rows]

    def _distances(self, others: Array) -> Array:
        """From each local row to each of these. The shape is (local rows, others)."""
        numeric = ~self._categorical
        distances = cdist(self._places[:, numeric], others[:, numeric], "cityblock")
        for column in np.flatnonzero(self._categorical):
            distances += OTHER_CATEGORY * (self._places[:, column, None] != others[:, column])
        return distances


def _places(rows: Array, categorical: Array) -> Array:
    """Each number as its rank in its column, from 0 to 1, and each category as its code. A blank is the lowest."""
    filled = np.where(np.isnan(rows), -np.inf, rows)
    return np.where(categorical, filled, rankdata(filled, axis=0) / len(rows))


def _doubt(scores: Array) -> Array:
    return (rankdata(scores) / len(scores)) ** DOUBT_POWER
