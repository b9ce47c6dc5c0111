"""The phishing features as a scikit-learn transformer.

X is a list of paths, bytes or `email` messages. An unreadable document is an error.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stockade.core.arrays import Array
from stockade.core.ranking import most_informative
from stockade.detector.transformer import FeatureTransformer, first_samples, malicious_rows
from stockade.kinds.table.extracted import Row
from stockade.papers.phishing.kind import PHISHING


def _numbers(rows: Sequence[Row]) -> Array:
    return np.array([row.cells for row in rows], np.float64)


class PhishingFeatures(FeatureTransformer):
    """The 16 phishing features of the instance-selection paper, highest information gain first.

    Parameters
    ----------
    n_features : how many to keep; the paper's 9 by default.
    """

    def __init__(self, n_features: int = 9) -> None:
        self.n_features = n_features

    def fit(self, X: Any, y: Any = None) -> Self:
        values = _numbers(first_samples(X, PHISHING.training_rows_in))
        self.columns_ = most_informative(values, malicious_rows(y), self.n_features)
        self.names_ = np.array(PHISHING.columns, object)[self.columns_]
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return _numbers(first_samples(X, PHISHING.rows_in))[:, self.columns_]
