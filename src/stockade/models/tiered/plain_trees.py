"""LightGBM as it comes, so that `compare` can show what most people would use otherwise."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.hashing import hash_rows
from stockade.core.threats.columns import Columns, default_names
from stockade.models.base import Classifier, canonical
from stockade.models.categories import code_levels, marked_columns
from stockade.models.tiered.accurate_tier import lightgbm
from stockade.models.trees.lightgbm_trees import read_lightgbm

_MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}


class PlainTrees(Classifier):
    """`--model lightgbm`: LightGBM's default settings and its own threshold, with no defence against evasion."""

    takes_raw_values: ClassVar[bool] = True
    cross_validates: ClassVar[bool] = False

    def __init__(
        self,
        *,
        categorical_features: Sequence[int] | Array | None = None,
        pos_label: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = None,
    ) -> None:
        self.categorical_features = categorical_features
        self.pos_label = pos_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    def check_parameters(self) -> None:
        """It has no settings of its own."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on a matrix in which a category is a code. There are no folds for `groups` to shape."""
        X, y = validate_data(self, X, y, **_MATRIX)
        X = canonical(X)
        malicious, weights = self._labelled(y, sample_weight)
        categorical = marked_columns(self.categorical_features, default_names(X.shape[1]))
        settings = {
            "objective": "binary",
            "seed": self._seed(),
            "num_threads": effective_n_jobs(self.n_jobs),
            "verbose": -1,
        }
        data = lightgbm.Dataset(
            sparse.csr_matrix(X) if is_sparse(X) else X,
            malicious,
            weight=weights,
            categorical_feature=np.flatnonzero(categorical).tolist(),
            params=settings,
        )
        self.scorer_ = read_lightgbm(lightgbm.train(settings, data).model_to_string())
        self.columns_ = Columns.seen_in(X).with_levels(code_levels(X, categorical))
        self.training_fingerprints_ = np.unique(hash_rows(X))
        return self

    def checked(self, X: Any) -> Matrix:
        check_is_fitted(self, "scorer_")
        return canonical(validate_data(self, X, reset=False, **_MATRIX))
