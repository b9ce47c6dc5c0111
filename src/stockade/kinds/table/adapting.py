"""Fitting a table model to one site's rows, with a few labels.

Without labels, a new sort of benign row and a new attack look alike. So a few rows are asked about, and the others
are labelled from the answers. The model is then refitted on the training rows and the local ones, with its
thresholds set on the local benign rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array, evenly
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.notes import audience
from stockade.core.splits import joined_keys
from stockade.detector.detector import Detector
from stockade.detector.sources import as_tables
from stockade.detector.trainers import EstimatorTrainer
from stockade.detector.training import Training
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import IN_MEMORY, Table, concatenate
from stockade.kinds.table.examples import TableExamples, weighted_and_grouped
from stockade.kinds.table.questioning import Ask, Questioning
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.table.text_columns import TextColumn

LEAST_LOCAL_ROWS = 100
MOST_LOCAL_ROWS = 10_000  # enough for a rate of 0.1%; thirty answers say too little about more


class Refit(NamedTuple):
    detector: Detector[TableRecipe]
    local_scores: Array  # out of fold
    notes: list[str]


def adapted(
    detector: Detector[TableRecipe], examples: TableExamples, local: Table, ask: Ask, training: Training
) -> Detector[TableRecipe]:
    """Refit a tiered detector on its training `examples` and the unlabelled `local` rows."""
    recipe = detector.recipe
    examples = weighted_and_grouped(examples, recipe.weight_column, recipe.group_column)
    used = evenly(len(local), MOST_LOCAL_ROWS)
    if len(used) < len(local):
        examples.notes.append(f"An even sample of {len(used):,} of the {len(local):,} local rows is used.")
        local = local.take(used)
    values = recipe.values(local, examples.notes)
    if len(np.unique(hash_rows(values))) < LEAST_LOCAL_ROWS:
        raise StockadeError(f"{local.sources[0]} has under {LEAST_LOCAL_ROWS} distinct rows; give about 1,000 or more.")
    benign = recipe.values(examples.table.take(np.flatnonzero(~examples.malicious)))
    scores = detector.scorer.scores(values)
    questioning = Questioning(lambda rows: ask(used[rows]), values, scores, benign, recipe.columns.categorical)
    table = stacked(recipe, examples.table, local)

    questioning.first_round()
    first_labels = questioning.malicious
    refit = refitted(detector, examples, table, first_labels, training)
    questioning.second_round(refit.local_scores)
    if (questioning.malicious != first_labels).any():
        refit = refitted(detector, examples, table, questioning.malicious, training)
    audience().status(
        f"From {len(questioning.asked)} answers, {questioning.malicious.sum():,} of the {len(local):,} local rows "
        "are taken for malicious."
    )
    examples.notes.extend(refit.notes)
    return refit.detector


def stacked(recipe: TableRecipe, *tables: Table) -> Table:
    """The tables' rows, in the columns that the recipe reads and under its names for them."""
    completed = map(recipe.completed, tables)
    selected = (table.select(recipe.locate(table).tolist()) for table in completed)
    return concatenate([replace(table, names=recipe.names, has_header=True) for table in selected])


def refitted(
    detector: Detector[TableRecipe], trained: TableExamples, table: Table, local_malicious: Array, training: Training
) -> Refit:
    """Fit on `table`, which has the `trained` rows and then the local ones."""
    recipe = detector.recipe
    texts = tuple(TextColumn(text.evidence, text.model.is_url) for text in recipe.texts)
    if (~local_malicious).sum() < LEAST_LOCAL_ROWS / 2:
        raise StockadeError("By the answers, nearly all the local rows are malicious; add ordinary, benign ones.")
    is_local = np.arange(len(table)) >= len(trained)
    examples = TableExamples(
        kind=detector.kind,
        table=table,
        malicious=np.r_[trained.malicious, local_malicious],
        sets_threshold=is_local,
        labels=recipe.labels,
        unused=tuple(text.position for text in texts),
        texts=texts,
        weight_column=trained.weight_column,
        group_column=trained.group_column,
    )
    if trained.weights is not None:  # a local row counts as much as an average training row
        examples = replace(examples, weights=np.r_[trained.weights / trained.weights.mean(), np.ones(is_local.sum())])
    if trained.groups is not None:  # a local row is a group of its own
        fingerprints = examples.fingerprints()
        examples = replace(examples, groups=joined_keys(np.r_[trained.groups, fingerprints[is_local]], fingerprints))
    trainer = EstimatorTrainer(training)
    fitted = trainer.fit(examples, detector.threat)
    assert trainer.held_out_scores is not None
    result = replace(
        detector,
        # Files without a header still have their columns where the first training table had them.
        recipe=replace(fitted.recipe, positions=recipe.positions, unused=recipe.unused),
        scorer=fitted.scorer,
        training_fingerprints=fitted.training_fingerprints,
        trained_on=fitted.trained_on,
        held_out=None,
    )
    return Refit(result, trainer.held_out_scores[is_local], examples.notes)


def adaptable_recipe(detector: Detector) -> TableRecipe:
    """The recipe of a detector that `adapt` can refit."""
    # A model of PDFs may hold a second one for the files themselves, which stays as it is.
    judges_documents = detector.kind.reads_documents and getattr(detector, "for_documents", None) is None
    if judges_documents or not isinstance(detector.recipe, TableRecipe):
        raise StockadeError(
            "adapt is for models of table rows, and this one judges mail or PDFs; train it again with your own added."
        )
    if detector.model != "tiered":
        raise StockadeError(
            f"adapt refits the default, tiered model, and this one is {detector.model!r}; train that one first."
        )
    return detector.recipe


def read_local_rows(recipe: TableRecipe, local: object, header: bool | None) -> Table:
    """All of the rows, with their cells as they were written, so that a person can be shown them."""
    table = read_tables(as_tables(local), header, recipe.names, lambda table: range(len(table.names)))
    return replace(table, sources=("local",)) if table.sources == (IN_MEMORY,) else table
