"""A linear SVM trained against the worst edits that a threat model allows."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, is_sparse
from stockade.core.errors import StockadeError, require_choice
from stockade.core.parallel.threads import thread_map
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.models.banks.scorer import LinearScorer
from stockade.models.base import Classifier, require_count, require_number
from stockade.models.hardened.solver import HardenedProblem, Rooms
from stockade.models.hardened.strength import METHODS, StrengthSearch, fit_linear
from stockade.models.tiers.thresholds import benign_rows_needed, cut_for_rate
from stockade.models.training_set import Task, TrainingSet

TUNING_ROWS = 30_000
SPARSE_BELOW = 0.15  # share of non-zero cells


class HardenedSVC(Classifier):
    """A linear model that makes the attacker work: no single edit can move its score far.

    Parameters
    ----------
    threat : the `ThreatModel` to train against. By default every feature moves both ways.
    max_fpr : if given, the threshold is set for this false-positive rate, from out-of-fold scores.
    strength : "auto" (default) cross-validates for the hardest model whose accuracy is at most
        `accuracy_tolerance` below the plain SVM's. A number fixes it: an edit gains about 1 / strength, and 0
        gives the plain SVM.
    method : "worst-case" adds a hinge on each row's worst-case score; "bounded" only bounds the weights, as
        Sec-SVM does. "auto" (default) tries both, or takes the first when the strength is fixed.
    accuracy_tolerance : 0.005 by default. Balanced accuracy may fall by twice this at most.
    C : the penalty on errors, 1 by default, for columns scaled to unit range.
    n_folds : the number of stratified folds, 5 by default. Equal rows share a fold.
    pos_label : the malicious class, `classes_[1]` by default.
    n_jobs : threads; all cores by default. The model does not depend on it.
    random_state : seeds the folds.

    Attributes
    ----------
    coef_ : array of shape (1, features), in input units.
    intercept_ : array of shape (1,).
    method_, strength_ : what was used.
    cv_results_ : a list with the strength, accuracy and hardness of each trial.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> HardenedSVC(pos_label=0, random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    scorer_: LinearScorer

    def __init__(
        self,
        threat: ThreatModel | Limits | None = None,
        *,
        max_fpr: float | None = None,
        strength: float | str = "auto",
        method: str = "auto",
        accuracy_tolerance: float = 0.005,
        C: float = 1.0,
        n_folds: int = 5,
        pos_label: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
    ) -> None:
        self.threat = threat
        self.max_fpr = max_fpr
        self.strength = strength
        self.method = method
        self.accuracy_tolerance = accuracy_tolerance
        self.C = C
        self.n_folds = n_folds
        self.pos_label = pos_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def coef_(self) -> Array:
        return self._orientation * self.scorer_.weights

    @property
    def intercept_(self) -> Array:
        return self._orientation * self.scorer_.bias

    def check_parameters(self) -> None:
        if self.max_fpr is not None:
            require_number("max_fpr", self.max_fpr, 0, 1)
        if self.strength != "auto":
            require_number("strength", self.strength, 0, closed=True)
        require_number("accuracy_tolerance", self.accuracy_tolerance, 0, 1, closed=True)
        require_choice("method", self.method, ("auto", *METHODS))
        require_number("C", self.C, 0)
        require_count("n_folds", self.n_folds, 2)

    def _fit(self, task: Task) -> None:
        rows = task.rows
        if not is_sparse(rows.X) and np.count_nonzero(rows.X) < SPARSE_BELOW * rows.X.size:
            rows = replace(rows, X=sparse.csr_array(rows.X))
        rooms = Rooms.of(rows.X, task.limits)
        methods = METHODS if self.method == "auto" else (self.method,)
        method = methods[0]
        strength = 0.0 if self.strength == "auto" else float(self.strength)
        threshold = 0.0
        self.cv_results_ = []
        with thread_map(self.n_jobs) as run:
            if self.strength == "auto" or self.max_fpr is not None:
                sample = rows.sample(max(TUNING_ROWS, 100 * self._benign_rows_needed(rows)), task.seed)
                search = StrengthSearch(sample, task.limits, rooms, self.C, self.n_folds, self.max_fpr, task.seed, run)
                if self.strength == "auto":
                    trial = search.choose(methods, self.accuracy_tolerance)
                else:
                    trial = search.attempt(method, strength)
                method = trial.method
                strength = trial.strength
                threshold = trial.threshold
                self.cv_results_ = list(map(asdict, search.trials))
            problem = HardenedProblem(rows.X, rows.signs, self.C * rows.weights, rooms)
            fit = fit_linear(problem, method, strength, None, 1e-6)
        if self.max_fpr is not None:
            benign = rows.signs < 0
            scores = rows.X @ fit.weights + fit.bias
            # Where many rows are equal, the final fit can lift them all over the cut that the folds gave.
            threshold = max(threshold, cut_for_rate(scores[benign], self.max_fpr, rows.weights[benign]))
        self.method_ = method if strength else "plain"
        self.strength_ = strength
        self.scorer_ = LinearScorer(weights=fit.weights[None] * task.scale, bias=np.array([fit.bias - threshold]))

    def _benign_rows_needed(self, rows: TrainingSet) -> int:
        needed = 0 if self.max_fpr is None else benign_rows_needed(self.max_fpr)
        if (count := rows.count(-1)) < needed:
            raise StockadeError(
                f"max_fpr={self.max_fpr:g} needs at least {needed:,} benign training rows, and there are {count:,}; "
                "add benign rows or allow a higher rate."
            )
        return needed
