"""A plain function from rows to scores."""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.foreign.base import Foreign, Levels, Table
from stockade.models.scorer import Scorer


class Function(Foreign):
    """It gives one score for each row, or two probabilities, as `predict_proba` does."""

    @property
    def name(self) -> str:
        name = getattr(self.model, "__name__", type(self.model).__name__)
        return "function" if name == "<lambda>" else name

    def raw(self, X: Table) -> Array:
        n_rows = X.shape[0] if hasattr(X, "shape") else len(next(iter(X.values())) if isinstance(X, dict) else X)
        scores = np.asarray(self.model(X))
        if scores.ndim == 2 and scores.shape[1] in (1, 2):
            scores = scores[:, -1]
        if scores.shape != (n_rows,) or scores.dtype.kind not in "biuf":
            raise StockadeError(
                f"For {n_rows:,} rows the function gave {scores.dtype} values of shape {scores.shape}; "
                "make it return one number for each row."
            )
        if np.isnan(scores).any():
            raise StockadeError("The function gave NaN for some rows; make it return a number for each.")
        return scores.astype(np.float64)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        raise NotUnderstood("it can be seen only from outside")
