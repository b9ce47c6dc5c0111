"""A PDF's columns as a scikit-learn transformer.

X is a list of paths, bytes or `email` messages. An unreadable document is an error.
"""

from typing import Any, Self

import numpy as np

from stockade.core.arrays import Array
from stockade.detector.transformer import FeatureTransformer, first_samples
from stockade.kinds.pdf.kind import PDF


class PdfFeatures(FeatureTransformer):
    """The columns of the PDFMalware2022 table, with `text` as 0 or 1 and `header` as the version number."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.names_ = np.array(PDF.columns, object)
        return self

    def transform(self, X: Any) -> Array:
        def number(cell: Any) -> float:
            return float(cell == "Yes" if cell in ("Yes", "No") else str(cell).removeprefix("%PDF-"))

        return np.array([list(map(number, row.cells)) for row in first_samples(X, PDF.training_rows_in)])
