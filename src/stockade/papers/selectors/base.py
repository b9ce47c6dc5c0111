"""What all selectors share: validation, keeping every class, and returning rows in the caller's own form."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, Tags, _safe_indexing, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import StockadeError, quote_some
from stockade.formats.table.labels import malicious_position
from stockade.papers.selectors.neighbours import NeighbourSearch


class Selector(BaseEstimator):
    """A subclass's `_select` returns rows, the most wanted first. Its `y` numbers the classes; 1 is malicious."""

    n_keep: int | float | None = None
    pos_label: Any = None
    random_state: Any = 0
    _binary_only = False

    def fit(self, X: Any, y: Any) -> Self:
        """Choose rows and store their positions, in order, as `sample_indices_`."""
        X, y = self._validated(X, y)
        check_classification_targets(y)
        classes, y = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise StockadeError(f"The rows hold one class only ({quote_some(classes)}); add the other class.")
        if self._binary_only and len(classes) > 2:
            raise StockadeError(
                f"Only binary classification is supported. y holds {quote_some(classes)}; merge them into two."
            )
        if malicious_position(classes, self.pos_label) == 0:
            y = 1 - y
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        search = NeighbourSearch(X)
        kept = self._select(search, y, random)
        self.sample_indices_ = np.unique(self._with_every_class(kept, search, y))
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The kept rows of X and y, unchanged and of the same types."""
        kept = self.fit(X, y).sample_indices_
        rows = X.tocsr()[kept].asformat(X.format) if is_sparse(X) else _safe_indexing(X, kept)
        return rows, _safe_indexing(y, kept)

    def _validated(self, X: Any, y: Any) -> tuple[Matrix, Array]:
        return validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, order="C")

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        raise NotImplementedError

    def _size(self, n_rows: int, default: int) -> int:
        """`n_keep` as a count: a fraction is a share of the rows, and too large a count means all of them."""
        if self.n_keep is None:
            return max(default, 2)
        if isinstance(self.n_keep, Integral) and self.n_keep >= 2:
            return min(int(self.n_keep), n_rows)
        if isinstance(self.n_keep, Real) and not isinstance(self.n_keep, Integral) and 0 < self.n_keep <= 1:
            return max(round(self.n_keep * n_rows), 2)
        raise StockadeError(f"n_keep is {self.n_keep!r}; use a count of at least 2, or a share between 0 and 1.")

    def _with_every_class(self, kept: Array, search: NeighbourSearch, y: Array) -> Array:
        """A missing class gets its row nearest to the kept ones, in place of the least wanted if the count is set."""
        for label in np.setdiff1d(y, y[kept]):
            members = np.flatnonzero(y == label)
            centre = search.X[kept if len(kept) else members].mean(axis=0)
            class_sizes = np.bincount(y[kept])
            spare = np.flatnonzero(class_sizes[y[kept]] > 1)
            if self.n_keep is not None and len(spare):
                kept = np.delete(kept, spare[-1])
            kept = np.append(kept, search.by_distance(centre, members)[0])
        return kept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.classifier_tags = ClassifierTags(multi_class=not self._binary_only)
        return tags
