"""Keeping the rows that an SVM would use."""

from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.neighbours import NeighbourSearch
from stockade.papers.svm.classifier import FastSVC

NEAR_MARGIN = 1.05


class MarginSelector(Selector):
    """Keeps the rows on or inside the margin of a `FastSVC`. An SVM with the same settings loses nothing.

    A random share of the other rows is kept too, to steady a model with other settings.

    Parameters
    ----------
    n_keep : a count or a share. By default the margin rows, and others up to half their number or a tenth of
        the rest. If it is too small for all margin rows, those closest to the margin itself are kept.
    kernel, C, gamma : as in `SVC`; give those of the model that comes after.
    random_state : the seed.
    """

    _binary_only = True

    def __init__(
        self,
        n_keep: int | float | None = None,
        *,
        kernel: str = "rbf",
        C: float = 1.0,
        gamma: float | str = "scale",
        random_state: Any = None,
    ) -> None:
        self.n_keep = n_keep
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.random_state = random_state

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        X = search.matrix
        svm = FastSVC(kernel=self.kernel, C=self.C, gamma=self.gamma).fit(X, y)
        margins = (2 * y - 1) * svm.decision_function(X)
        inside = np.flatnonzero(margins < NEAR_MARGIN)
        outside = np.flatnonzero(margins >= NEAR_MARGIN)
        size = self._size(len(y), len(inside) + min(len(inside) // 2, len(outside) // 10))
        if size < len(inside):
            return np.argsort(np.abs(margins - 1), kind="stable")[:size]
        return np.r_[inside, random.permutation(outside)][:size]
