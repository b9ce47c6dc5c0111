"""LightGBM as it comes, so that `compare` can show what most people would use otherwise."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse

from stockade.core.arrays import Array, is_sparse
from stockade.core.hashing import hash_rows
from stockade.core.threats.columns import Columns
from stockade.models.table_classifier import TableClassifier
from stockade.models.tiered.accurate_tier import lightgbm
from stockade.models.trees.lightgbm_trees import read_lightgbm


class PlainTrees(TableClassifier):
    """`--model lightgbm`: LightGBM's default settings and its own threshold, with no defence against evasion."""

    cross_validates: ClassVar[bool] = False

    def __init__(
        self,
        *,
        categorical_features: Sequence[int | str] | Array | None = None,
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
        """Fit on a matrix or a dataframe. There are no folds for `groups` to shape."""
        X, y, levels, _ = self._training_table(X, y)
        malicious, weights = self._labelled(y, sample_weight)
        self.columns_ = Columns.seen_in(X, getattr(self, "feature_names_in_", None)).with_levels(levels)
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
            categorical_feature=np.flatnonzero(self.columns_.categorical).tolist(),
            params=settings,
        )
        self.scorer_ = read_lightgbm(lightgbm.train(settings, data).model_to_string())
        self.training_fingerprints_ = np.unique(hash_rows(X))
        return self
