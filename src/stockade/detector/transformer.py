"""What the kinds' scikit-learn transformers share."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.detector.documents import Extract, Sample, extract_all
from stockade.formats.table.labels import malicious_position


def first_samples(X: object, extract: Extract[Sample]) -> list[Sample]:
    """The first sample in each document. An unreadable document is an error."""
    samples = []
    for document, found in extract_all(extract, X):
        if document.problem:
            raise StockadeError(f"{document.source} is unreadable: {document.problem}. Leave it out.")
        samples.append(found[0])
    return samples


def malicious_rows(y: Any, pos_label: Any = None) -> Array:
    """Mark the rows of the malicious class, among labels of two classes."""
    classes = np.unique(y)
    if len(classes) != 2:
        raise StockadeError("This recipe learns from the labels; give y with two classes.")
    return np.asarray(y) == classes[malicious_position(classes, pos_label)]


class FeatureTransformer(TransformerMixin, BaseEstimator):
    """A transformer whose fit names its output columns."""

    names_: Array

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return self.names_
