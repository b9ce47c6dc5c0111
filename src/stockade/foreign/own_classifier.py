"""The user's own classifier, fitted as the accurate tier of a tiered model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from stockade.core.archive import Archive
from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.foreign.models import CHECKED_ROWS, check_scores, open_model, oriented
from stockade.formats.table.forms import Form
from stockade.models.scorer import Scorer
from stockade.models.training_set import DistinctRows


@dataclass(frozen=True, eq=False)
class OwnClassifier:
    """Fits copies of the user's classifier, which see the rows and labels just as they would without us."""

    classifier: Any
    X: Any  # this and the next two are the arguments of `fit`, as the user gave them
    y: Array
    weights: Array | None
    form: Form | None  # if X is a dataframe
    rows: DistinctRows
    places: Array  # of X's rows among those
    sign: int  # 1 if its scores favour the malicious class

    def held_out_scores(self, learned: Array, held_out: Array) -> Array:
        return self._scores(self._fitted(learned), held_out)

    def scorer(self, learned: Array) -> Scorer:
        model = self._fitted(learned)
        X = self.rows.table
        try:
            return self._read(model)
        except NotUnderstood as reason:
            has_blanks = bool(np.isnan(X.data if is_sparse(X) else X).any())
            return LiveClassifier(model, self.form, self.sign, X.shape[1], has_blanks, str(reason))

    def _read(self, model: Any) -> Scorer:
        """The model as arrays, which must give its scores from our own encoding of the rows."""
        foreign = open_model(model)
        levels = self.form.levels if self.form else {}
        foreign.stated(list(levels))
        scorer = oriented(foreign.scorer(levels, is_sparse(self.rows.table)), self.sign)
        checked = np.arange(len(self.rows))[:: max(1, len(self.rows) // CHECKED_ROWS)]
        check_scores(scorer, self.rows.cells(checked), self._scores(model, checked))
        return scorer

    def _fitted(self, learned: Array) -> Any:
        kept = np.flatnonzero(np.isin(self.places, learned))
        weighting = {} if self.weights is None else {"sample_weight": self.weights[kept]}
        model = clone(self.classifier)
        model.fit(_safe_indexing(self.X, kept), self.y[kept], **weighting)
        return model

    def _scores(self, model: Any, rows: Array) -> Array:
        return self.sign * _raw_scores(model, _safe_indexing(self.X, self.rows.first_row[rows]))


def _raw_scores(model: Any, X: Any) -> Array:
    scores = open_model(model).raw(X)
    if scores is None:
        raise StockadeError(
            f"accurate is a {type(model).__name__}, which gives no scores to set a threshold on; "
            "pass a classifier that has decision_function or predict_proba."
        )
    return scores


@dataclass(frozen=True, eq=False)
class LiveClassifier(Scorer):
    """A fitted classifier that cannot be written as arrays, and so is asked itself."""

    model: Any
    form: Form | None
    sign: int
    width: int
    takes_blanks: bool  # if not, it abstains on a row that has one, and leaves it to the hard tier
    reason: str  # why it could not be read
    threshold: float = 0.0

    @property
    def n_columns(self) -> int:
        return self.width

    @property
    def is_thread_safe(self) -> bool:
        return False  # for all that is known of it

    def scores(self, X: Matrix) -> Array:
        asked = np.flatnonzero(self.takes_blanks | ~np.isnan(X @ np.zeros(self.width)))
        scores = np.full(X.shape[0], -np.inf)
        if len(asked):
            rows = self.form.rows(X[asked]) if self.form else X[asked]
            scores[asked] = self.sign * _raw_scores(self.model, rows) - self.threshold
        return scores

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, threshold=self.threshold + threshold)

    def store(self, archive: Archive) -> None:
        raise StockadeError(
            f"The accurate tier, a {type(self.model).__name__}, cannot be saved without a pickle: {self.reason}. "
            "Trees and linear models can be."
        )

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self:
        raise ValueError("a live classifier is never stored")
