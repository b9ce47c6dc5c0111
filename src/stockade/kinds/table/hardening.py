"""Putting a hard tier beside a model that is fitted already, and that keeps its threshold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.threats.columns import Columns
from stockade.detector.detector import Detector
from stockade.detector.trainers import EstimatorTrainer
from stockade.detector.training import MIN_PER_CLASS, Training
from stockade.foreign.reading import PlainModel
from stockade.formats.table.columns import cell_text
from stockade.formats.table.labels import Labels
from stockade.formats.table.table import Table
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.hardened_recipe import HardenedRecipe
from stockade.kinds.table.kind import TABLE, EncodedRows
from stockade.kinds.table.large import training_values
from stockade.models.tiered.blanks import ACCURATE, HARD, NO_BLANKS, RISING, blank_refuser
from stockade.models.tiers.joining import FittedTier
from stockade.models.tiers.scorer import Tiers

MEDIAN_ROWS = 10_000


def labelled_rows(
    table: Table, positions: Sequence[int], label: int | None, labels: Labels, malicious: Array
) -> TableExamples:
    """The model reads the columns at `positions`. Without a `label` column, a later table may have one at its end."""
    others = [position for position in range(len(table.names)) if position not in (*positions, label)]
    unused = (len(table.names) if label is None else label, *others)
    return TableExamples(
        kind=TABLE, table=table, labels=labels, unused=unused, malicious=malicious, notes=list(table.notes)
    )


def recipe_of(model: PlainModel, columns: Columns, examples: TableExamples, positions: Sequence[int]) -> HardenedRecipe:
    """`columns` are as an audit of the model on these examples sees them."""
    categories = {feature: np.array(known, object).tolist() for feature, known in model.categories.items()}
    levels = tuple(tuple(map(cell_text, categories.get(feature, ()))) for feature in range(len(model.names)))
    columns = columns.with_levels(levels)
    recipe = HardenedRecipe(
        columns,
        fill=columns.lower,
        knots=(np.empty((2, 0)),) * len(levels),
        average=columns.lower,
        positions=np.array(positions),
        unused=examples.unused,
        labels=examples.labels,
        raw=True,
        categories=categories,
    )
    values = recipe.values(examples.table)
    return replace(recipe, columns=columns.with_blanks_of(values), average=_middling_row(values, columns))


def _middling_row(values: Array, columns: Columns) -> Array:
    """Each column's median, which explanations compare with."""
    sample = values[:: max(1, len(values) // MEDIAN_ROWS)]
    sample = np.where(np.isnan(sample).all(axis=0), columns.lower, sample)
    return np.nanquantile(sample, 0.5, axis=0, method="lower").clip(columns.lower, columns.upper)


def require_same_flags(model: PlainModel, recipe: HardenedRecipe, examples: TableExamples, flagged: Array) -> None:
    """`flagged` is the library's own verdict on each example. A scan must flag all of those."""
    lost = np.flatnonzero(flagged & ~(model.scorer.scores(recipe.values(examples.table)) > 0))
    if len(lost):
        raise StockadeError(
            f"{model.name} flags {examples.place(int(lost[0]))}, and a scan of that row would not, so the model was "
            "not hardened; give each column the type that it had in training."
        )


def with_hard_tier(model: PlainModel, recipe: HardenedRecipe, examples: TableExamples, training: Training) -> Detector:
    """The model beside a new hard tier, and a rising one if that pays. They may flag `max_fpr` more benign rows."""
    examples.require(MIN_PER_CLASS, "five folds")
    threat = training.threat or TABLE.default_threat
    scorers = {ACCURATE: model.scorer} | ({} if model.takes_blanks else {NO_BLANKS: blank_refuser(recipe.n_columns)})
    read = training_values(recipe, examples.table, examples.malicious, None, list(scorers.values()))
    recipe = replace(recipe, columns=read.columns)
    encoded = EncodedRows(
        recipe,
        read.X,
        recipe.limits(threat),
        read.fingerprints,
        categorical=recipe.columns.categorical,
        tiers=[
            FittedTier(*tier, scores, fixed=True) for tier, scores in zip(scorers.items(), read.scores, strict=True)
        ],
        malicious=examples.malicious,
    )
    detector = EstimatorTrainer(training).fit_encoded(examples, threat, encoded)
    return replace(detector, model=f"hardened {model.name}")


def without_hard_tier(detector: Detector) -> Detector:
    """The model as it was given."""
    scorer = cast(Tiers, detector.scorer)
    tiers = tuple(tier for tier in scorer.tiers if tier.name not in (HARD, RISING))
    return replace(detector, scorer=replace(scorer, tiers=tiers))
