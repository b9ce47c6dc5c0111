"""The feature recipes as scikit-learn transformers.

X is a list of paths, bytes or `email` messages, or for `TableFeatures` a dataframe. An unreadable document is an error.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import StockadeError
from stockade.core.ranking import most_informative
from stockade.detector.documents import Extract, Sample, extract_all
from stockade.formats.table.labels import malicious_position
from stockade.formats.table.table import Table
from stockade.kinds.mail.examples import digests_in
from stockade.kinds.mail.features.matrix import MAX_VOCABULARY, TokenMatrix
from stockade.kinds.pdf.kind import PDF
from stockade.kinds.table.extracted import Row
from stockade.kinds.table.fitting import fit_recipe
from stockade.papers.phishing import PHISHING


def _samples(X: object, extract: Extract[Sample]) -> list[Sample]:
    samples = []
    for document, found in extract_all(extract, X):
        if document.problem:
            raise StockadeError(f"{document.source} is unreadable: {document.problem}. Leave it out.")
        samples.append(found[0])
    return samples


def _tokens(X: object, training: bool) -> TokenMatrix:
    return TokenMatrix.of(_samples(X, partial(digests_in, training=training)))


def _numbers(rows: Sequence[Row]) -> Array:
    return np.array([row.cells for row in rows], np.float64)


def _malicious(y: Any, pos_label: Any = None) -> Array:
    classes = np.unique(y)
    if len(classes) != 2:
        raise StockadeError("This recipe learns from the labels; give y with two classes.")
    return np.asarray(y) == classes[malicious_position(classes, pos_label)]


class _Features(TransformerMixin, BaseEstimator):
    """A transformer whose fit names its output columns."""

    names_: Array

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return self.names_


class MailFeatures(_Features):
    """The presence of each token, as a sparse matrix. Text that is hidden from the reader is left out.

    Parameters
    ----------
    max_tokens : keep this many: the most informative, or without y the commonest.
    """

    def __init__(self, max_tokens: int = MAX_VOCABULARY) -> None:
        self.max_tokens = max_tokens

    def fit(self, X: Any, y: Any = None) -> Self:
        tokens = _tokens(X, training=True)
        self.names_ = np.array(tokens.vocabulary(None if y is None else _malicious(y), self.max_tokens), object)
        return self

    def transform(self, X: Any) -> Matrix:
        return _tokens(X, training=False).over(self.get_feature_names_out().tolist()).shown


class PhishingFeatures(_Features):
    """The 16 phishing features of the instance-selection paper, highest information gain first.

    Parameters
    ----------
    n_features : how many to keep; the paper's 9 by default.
    """

    def __init__(self, n_features: int = 9) -> None:
        self.n_features = n_features

    def fit(self, X: Any, y: Any = None) -> Self:
        values = _numbers(_samples(X, PHISHING.training_rows_in))
        self.columns_ = most_informative(values, _malicious(y), self.n_features)
        self.names_ = np.array(PHISHING.columns, object)[self.columns_]
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return _numbers(_samples(X, PHISHING.rows_in))[:, self.columns_]


class PdfFeatures(_Features):
    """The columns of the PDFMalware2022 table, with `text` as 0 or 1 and `header` as the version number."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.names_ = np.array(PDF.columns, object)
        return self

    def transform(self, X: Any) -> Array:
        def number(cell: Any) -> float:
            return float(cell == "Yes" if cell in ("Yes", "No") else str(cell).removeprefix("%PDF-"))

        return np.array([list(map(number, row.cells)) for row in _samples(X, PDF.training_rows_in)])


class TableFeatures(_Features):
    """The encoding of `stockade train`: numbers as ranks in [0, 1], categories as one-hot columns.

    Parameters
    ----------
    pos_label : the malicious class, whose typical values fill any gaps; the later in sorted order by default.
    """

    def __init__(self, pos_label: Any = None) -> None:
        self.pos_label = pos_label

    def fit(self, X: Any, y: Any = None) -> Self:
        self.recipe_ = fit_recipe(Table.from_python(X), _malicious(y, self.pos_label), ())
        self.names_ = np.array(self.recipe_.encoded_names, object)
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.recipe_.encode_samples(Table.from_python(X))
