"""A detector of rows as the audit sees it."""

from dataclasses import replace
from functools import partial

from stockade.auditing.search.encoding import Encoding
from stockade.auditing.target import Target
from stockade.core.arrays import Array
from stockade.detector.detector import Detector
from stockade.kinds.table.evasions import feature_cells
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.banks.scorer import Bank


def detector_target(detector: Detector[TableRecipe], values: Array, malicious: Array) -> Target:
    """`values` come from the detector's recipe. Ranges are those of training unless its threat model sets them."""
    scorer = detector.scorer
    recipe = detector.recipe
    recipe = replace(recipe, columns=recipe.columns.with_blanks_of(values))
    # A blank that would undo a one-way rule counts as an edit, or the bounds would not hold against it.
    recipe = replace(recipe, columns=recipe.columns.with_blanks(recipe.limits(detector.threat).restricted))

    def margins(rows: Array) -> Array:
        return scorer.scores(recipe.encode(rows))

    return Target(
        detector.model,
        values,
        malicious,
        recipe.columns,
        recipe.limits(detector.threat),
        flags=lambda rows: margins(rows) > 0,
        actions=detector.threat.actions(recipe.columns),
        margins=margins,
        bank=scorer if isinstance(scorer, Bank) and scorer.vote else None,
        bank_input=recipe.encode,
        core=scorer,
        encoding=Encoding(recipe.encode, recipe.owner, recipe.fill, monotone=True),
        restore=partial(feature_cells, recipe.columns),
        training_fingerprints=detector.training_fingerprints,
    )
