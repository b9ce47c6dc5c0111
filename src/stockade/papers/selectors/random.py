"""The control that every other selector has to beat."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from stockade.core.arrays import Array, Matrix
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.neighbours import NeighbourSearch


class RandomSelector(Selector):
    """A stratified random sample.

    Parameters
    ----------
    n_keep : a count or a share of the rows; a tenth by default.
    random_state : the seed.
    """

    def __init__(self, n_keep: int | float | None = None, *, random_state: Any = None) -> None:
        self.n_keep = n_keep
        self.random_state = random_state

    def _validated(self, X: Any, y: Any) -> tuple[Matrix, Array]:
        """It never looks at a cell, so text and blanks will do."""
        _, y = validate_data(self, X, y, accept_sparse=True, dtype=None, ensure_all_finite=False)
        return np.zeros((len(y), 1)), y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        # Each class is spread evenly over [0, 1], so any first part of the order has the classes in proportion.
        place = np.empty(len(y))
        for label, count in enumerate(np.bincount(y)):
            place[y == label] = (random.permutation(count) + 0.5) / count
        return np.argsort(place, kind="stable")[: self._size(len(y), len(y) // 10)]
