"""A detector for a model that was fitted in Python, on numbers as they are."""

from dataclasses import replace

import numpy as np

from stockade.core.arrays import Array
from stockade.core.threats.columns import Columns
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.formats.table.labels import Labels, fold_label
from stockade.kinds.table.fitting import plain_recipe
from stockade.kinds.table.kind import TABLE
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.banks.scorer import Bank
from stockade.models.drift import TrainingSummary
from stockade.models.scorer import Scorer


def plain_detector(
    model: str,
    scorer: Scorer,
    columns: Columns,
    threat: ThreatModel,
    *,
    malicious: object,
    benign: object,
    training_fingerprints: Array,
    average: Array | None = None,
    fpr: float | None = None,
    summary: TrainingSummary | None = None,
) -> Detector[TableRecipe]:
    """`malicious` and `benign` are the estimator's two labels, which a table may hold in its last column."""
    labels = Labels("-1", (fold_label(malicious),), (fold_label(benign),))
    if isinstance(scorer, Bank):
        recipe = plain_recipe(columns, _worst_values(scorer, columns))
    else:  # it takes blanks and categories as such
        if average is None:
            middle = (columns.lower + columns.upper) / 2
            average = np.where(columns.integer, np.floor(middle), middle)
        recipe = replace(plain_recipe(columns, columns.lower), raw=True, average=average)
    recipe = replace(recipe, labels=labels, fpr=fpr, summary=summary)
    return TABLE.detector_type(TABLE, recipe, scorer, model, threat, training_fingerprints)


def _worst_values(scorer: Bank, columns: Columns) -> Array:
    """A bank never saw a missing cell, so one takes the more suspicious end of its range."""
    middle = (columns.lower + columns.upper)[None] / 2
    slopes = scorer.gradients(middle, np.ones((1, scorer.n_members)))[0]
    return np.where(slopes > 0, columns.upper, columns.lower)
