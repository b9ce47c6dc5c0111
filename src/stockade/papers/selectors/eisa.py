"""The edge instance selection algorithm."""

import numpy as np

from stockade.core.arrays import Array
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.neighbours import NeighbourSearch


class EISA(Selector):
    """Each row votes for the row farthest from it, and the rows nearest to the winner are kept.

    Those are an outlier's neighbours, not the class boundary: expect it to do worse than random rows.

    Parameters
    ----------
    n_keep : the paper's K, as a count or a share; by default 300, or half of a smaller table.
    """

    def __init__(self, n_keep: int | float | None = None) -> None:
        self.n_keep = n_keep

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        size = self._size(len(y), min(300, len(y) // 2))
        edge = np.bincount(search.farthest()).argmax()
        return search.by_distance(search.X[edge], np.arange(len(y)))[:size]
