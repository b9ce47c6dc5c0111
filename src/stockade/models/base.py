"""Validation and prediction, shared by every estimator."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import StockadeError, quote_some
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.formats.table.labels import malicious_position
from stockade.models.scorer import Scorer
from stockade.models.training_set import Task, TrainingSet


def require_number(name: str, value: Any, low: float, high: float = np.inf, *, closed: bool = False) -> None:
    """Refuse anything outside (low, high), or outside [low, high) when `closed`."""
    if not isinstance(value, Real) or not (low < float(value) < high or (closed and value == low)):
        ceiling = "" if high == np.inf else f" and below {high:g}"
        raise StockadeError(
            f"{name} is {value!r}; use a number {'of at least' if closed else 'above'} {low:g}{ceiling}."
        )


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise StockadeError(f"{name} is {value!r}; use a whole number of at least {least}.")


def canonical(X: Any) -> Matrix:
    """Sparse input as a CSR array with one entry per cell, leaving the caller's matrix untouched."""
    if not is_sparse(X):
        return X
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


class Learner(BaseEstimator):
    """An estimator fitted on rows with two labels."""

    pos_label: Any = None
    random_state: Any = None
    threat: ThreatModel | Limits | None = None
    suitable_width: ClassVar[int | None] = None  # where a recipe chooses its columns, how many to give this model
    cross_validates: ClassVar[bool] = True  # whether a fit needs enough rows of each class for folds
    takes_raw_values: ClassVar[bool] = False  # whether a table reaches it unencoded, with blanks and category codes
    unsaved: ClassVar[tuple[str, ...]] = ()  # parameters and attributes that a model file does without

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on X, an array, sparse matrix or dataframe of shape (rows, features), and its labels y.

        Rows with the same value in `groups` stay together in every inner fold.
        """
        self.check_parameters()
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, order="C")
        malicious, weights = self._labelled(y, sample_weight)
        rows = TrainingSet.merged(canonical(X), malicious, weights, checked_groups(groups, len(y)))
        columns = Columns.seen_in(rows.X, getattr(self, "feature_names_in_", None))
        self._fit(Task.scaled(rows, self._limits(columns), self._scale(columns), self._seed()))
        self.columns_ = columns
        self.training_fingerprints_ = rows.fingerprints
        return self

    def _labelled(self, y: Array, sample_weight: Any) -> tuple[Array, Array]:
        """Note the two classes. Returns which rows are malicious, and every row's weight."""
        check_classification_targets(y)
        weights = _checked_weights(sample_weight, len(y))
        self.classes_ = np.unique(y[weights > 0])
        if len(self.classes_) < 2:
            raise StockadeError(f"The rows hold one class only ({quote_some(self.classes_)}); add the other class.")
        if len(self.classes_) > 2:
            raise StockadeError(
                f"Only binary classification is supported. y holds {quote_some(self.classes_)}; merge them into two."
            )
        return y == self.malicious_class_, weights

    @property
    def _malicious_position(self) -> int:
        return malicious_position(self.classes_, self.pos_label)

    @property
    def malicious_class_(self) -> Any:
        return self.classes_[self._malicious_position]

    def _limits(self, columns: Columns) -> Limits:
        if not isinstance(self.threat, ThreatModel | Limits | None):
            raise StockadeError(f"threat is {self.threat!r}; pass a ThreatModel, such as ThreatModel.read(path).")
        return self.threat if isinstance(self.threat, Limits) else (self.threat or ThreatModel()).resolve(columns)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def detector_settings(self, tune: bool) -> dict[str, Any]:
        """Where `stockade train` departs from the estimator's own defaults."""
        return {}

    def check_parameters(self) -> None:
        raise NotImplementedError

    def _fit(self, task: Task) -> None:
        raise NotImplementedError

    def _scale(self, columns: Columns) -> Array:
        """Each column spans one unit, as the defaults for C and gamma assume. Data in [0, 1] is left alone."""
        span = columns.upper - columns.lower
        return 1 / np.where(span > 1e-300, span, 1.0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


class Classifier(ClassifierMixin, Learner):
    """A learner whose fit leaves a `scorer_`, in which scores above zero are malicious."""

    scorer_: Scorer

    @property
    def _orientation(self) -> int:
        """scikit-learn's scores favour `classes_[1]`, whichever class is malicious."""
        return 2 * self._malicious_position - 1

    def checked(self, X: Any) -> Matrix:
        """X as the matrix that `scorer_` takes."""
        check_is_fitted(self, "scorer_")
        return canonical(validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False))

    def _scores(self, X: Matrix, signs_only: bool) -> Array:
        return self.scorer_.scores(X)

    def decision_function(self, X: Any) -> Array:
        """One score per row; above zero favours `classes_[1]`."""
        X = self.checked(X)
        return self._orientation * self._scores(X, signs_only=False)

    def predict(self, X: Any) -> Array:
        """One label per row. A score of exactly zero is benign."""
        flagged = self._scores(self.checked(X), signs_only=True) > 0
        return self.classes_[(flagged == (self._orientation > 0)).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def checked_groups(groups: Any, n_rows: int) -> Array | None:
    if groups is None:
        return None
    if np.shape(groups) != (n_rows,):
        raise StockadeError(f"groups must hold one value for each of the {n_rows:,} rows.")
    return np.unique(np.asarray(groups).astype(str), return_inverse=True)[1].astype(np.uint64)


def _checked_weights(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,) or (weights < 0).any():
        raise StockadeError(f"sample_weight must hold {n_rows} non-negative numbers, one for each row.")
    if not weights.any():
        raise StockadeError("Every sample weight is zero; give at least one row of each class a weight.")
    return weights
