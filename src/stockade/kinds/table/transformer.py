"""The table recipe as a scikit-learn transformer of dataframes."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stockade.core.arrays import Array
from stockade.detector.transformer import FeatureTransformer, malicious_rows
from stockade.formats.table.table import Table
from stockade.kinds.table.fitting import fit_recipe


class TableFeatures(FeatureTransformer):
    """The encoding of `stockade train`: numbers as ranks in [0, 1], categories as one-hot columns.

    Parameters
    ----------
    pos_label : the malicious class, whose typical values fill any gaps; the later in sorted order by default.
    """

    def __init__(self, pos_label: Any = None) -> None:
        self.pos_label = pos_label

    def fit(self, X: Any, y: Any = None) -> Self:
        self.recipe_ = fit_recipe(Table.from_python(X), malicious_rows(y, self.pos_label), ())
        self.names_ = np.array(self.recipe_.encoded_names, object)
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.recipe_.encode_samples(Table.from_python(X))
