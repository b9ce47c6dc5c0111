"""The accurate tier: our gradient-boosted trees, or the user's own classifier."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from stockade.core.archive import Archive
from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.foreign.models import CHECKED_ROWS, check_scores, open_model, oriented
from stockade.models.categories import FrameDecoder
from stockade.models.scorer import Scorer
from stockade.models.tiers.folds import Folds
from stockade.models.training_set import TrainingSet
from stockade.models.trees.lightgbm_trees import read_lightgbm

if TYPE_CHECKING:
    from lightgbm import Booster

N_TREES = 140
LEAF_ROWS = 10
NARROW = 24  # columns; with more, each tree sees only some of them
WIDE = 1000  # and from this many, few
BOOSTING = {
    "objective": "binary",
    "lambda_l2": 0.5,
    "min_data_in_bin": 1,
    "num_threads": 1,  # the folds run side by side instead, so the trees do not depend on the number of cores
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}
FEW_ROWS = 1000  # from fewer, the best cuts are mostly noise, and random ones average to a smoother score
SMOOTHER = {"extra_trees": True, "min_data_in_leaf": 3, "num_leaves": 16, "lambda_l2": 1.0}


def _load_lightgbm() -> ModuleType:
    """Its wheels leave OpenMP to the system, and a slim container or a new Mac has none."""
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise StockadeError(
            f"LightGBM cannot be loaded ({str(error)[:80]}); "
            "install OpenMP (libgomp1 on Debian, libomp from Homebrew), or use --model hardened."
        ) from None


lightgbm = _load_lightgbm()


class AccurateTrainer(Protocol):
    """Fits the accurate tier on the folds of one training set."""

    def held_out_scores(self, folds: Folds, fold: int) -> Array:
        """The scores of one fold's rows, from a fit on the others."""

    def scorer(self) -> Scorer:
        """The fit on all rows."""


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """LightGBM, near its defaults."""

    rows: TrainingSet
    categorical: Array
    seed: int

    def held_out_scores(self, folds: Folds, fold: int) -> Array:
        booster = self._grown(self.rows.take(folds.learned(fold)))
        held_out = _for_lightgbm(self.rows.X[folds.held_out(fold)])
        return np.asarray(booster.predict(held_out, raw_score=True, num_threads=1))

    def scorer(self) -> Scorer:
        return read_lightgbm(self._grown(self.rows).model_to_string())

    def _grown(self, rows: TrainingSet) -> "Booster":
        weights = rows.weights / min(1.0, rows.weights.mean())
        # LightGBM counts a merged row once, however many copies it stands for.
        leaf_rows = max(1, round(LEAF_ROWS / weights.mean()))
        column_share = _column_share(rows.X.shape[1])
        settings = {**BOOSTING, "min_data_in_leaf": leaf_rows, "feature_fraction": column_share, "seed": self.seed}
        if self.rows.count(1) + self.rows.count(-1) < FEW_ROWS:
            settings |= SMOOTHER
        X = _for_lightgbm(rows.X)
        categories = np.flatnonzero(self.categorical).tolist()
        data = lightgbm.Dataset(X, rows.signs > 0, weight=weights, categorical_feature=categories, params=settings)
        return lightgbm.train(settings, data, N_TREES, keep_training_booster=True)


def _column_share(width: int) -> float:
    """In a wide table many columns say the same, and trees that are made to use them all err less."""
    if width <= NARROW:
        return 1.0
    return 0.6 if width < WIDE else 0.2


def _for_lightgbm(X: Matrix) -> Matrix:
    """It would copy a sparse array, and warn."""
    return sparse.csr_matrix(X) if is_sparse(X) else X


class GivenRows(NamedTuple):
    """The arguments of `fit`, as the user gave them."""

    X: Any
    y: Array
    weights: Array | None
    merged: Array  # each row's place among the distinct ones
    decoder: FrameDecoder | None  # if X is a dataframe


@dataclass(frozen=True, eq=False)
class OwnClassifier:
    """Copies of the user's classifier, which see the rows and labels just as they would without us."""

    classifier: Any
    given: GivenRows
    rows: TrainingSet
    sign: int  # 1 if its scores favour the malicious class

    def held_out_scores(self, folds: Folds, fold: int) -> Array:
        model = self._fitted(np.flatnonzero(folds.of_row[self.given.merged] != fold))
        return self._scores(model, folds.held_out(fold))

    def scorer(self) -> Scorer:
        model = self._fitted(np.arange(len(self.given.y)))
        X = self.rows.X
        try:
            return self._read(model)
        except NotUnderstood as reason:
            has_blanks = bool(np.isnan(X.data if is_sparse(X) else X).any())
            return LiveClassifier(model, self.given.decoder, self.sign, X.shape[1], has_blanks, str(reason))

    def _read(self, model: Any) -> Scorer:
        """The model as arrays, which must give its scores from our own encoding of the rows."""
        foreign = open_model(model)
        levels = self.given.decoder.levels if self.given.decoder else {}
        foreign.stated(list(levels))
        scorer = oriented(foreign.scorer(levels, is_sparse(self.rows.X)), self.sign)
        checked = np.arange(len(self.rows))[:: max(1, len(self.rows) // CHECKED_ROWS)]
        check_scores(scorer, self.rows.X[checked], self._scores(model, checked))
        return scorer

    def _fitted(self, kept: Array) -> Any:
        given = self.given
        weighting = {} if given.weights is None else {"sample_weight": given.weights[kept]}
        model = clone(self.classifier)
        model.fit(_safe_indexing(given.X, kept), given.y[kept], **weighting)
        return model

    def _scores(self, model: Any, rows: Array) -> Array:
        return self.sign * _raw_scores(model, _safe_indexing(self.given.X, self.rows.origin[rows]))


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
    decoder: FrameDecoder | None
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
            rows = self.decoder.decode(X[asked]) if self.decoder else X[asked]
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
