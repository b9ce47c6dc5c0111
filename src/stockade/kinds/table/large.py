"""Training on, and auditing with, a table that is too large to hold as one matrix of numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.byte_table import BLANK, ByteTable
from stockade.core.hashing import hash_rows
from stockade.core.memory import require_memory
from stockade.core.progress import report_progress
from stockade.core.threats.columns import Columns
from stockade.formats.table.table import Table
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.scorer import Scorer
from stockade.models.tiered.memory import fit_bytes


class TrainingValues(NamedTuple):
    """A table's values as the tiered model learns from them, and what had to be noted before any were rounded."""

    X: Matrix
    columns: Columns  # the recipe's, widened to cover every row
    fingerprints: Array
    scores: list[Array]  # of each of the given scorers


def value_blocks(recipe: TableRecipe, table: Table, notes: list[str] | None = None) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, each with its values."""
    for rows, block in table.blocks():
        yield rows, recipe.values(block, notes)
        report_progress("Reading the rows", rows.stop, len(table))


def training_values(
    recipe: TableRecipe, table: Table, malicious: Array, notes: list[str] | None, scorers: Sequence[Scorer] = ()
) -> TrainingValues:
    """Read a table once. A large one is kept in a byte for each cell, but the `scorers` get its real values."""
    columns = recipe.columns
    shape = len(table), len(columns.names)
    X: Matrix = None
    if table.is_large:
        fits_bytes = max(map(len, columns.levels)) <= BLANK
        cell_bytes = 1 if fits_bytes else 4
        require_memory(cell_bytes * math.prod(shape) + fit_bytes(*shape), f"Training on {len(table):,} rows")
        sample = columns.without_infinities(recipe.values(table.take(table.sample_rows(malicious))))
        X = ByteTable.for_sample(sample, len(table), columns.categorical) if fits_bytes else np.empty(shape, np.float32)
        del sample
    fingerprints = np.empty(len(table), np.uint64)
    scores = [np.empty(len(table)) for _ in scorers]
    for rows, values in value_blocks(recipe, table, notes):
        if table.is_large:
            columns = covering(columns, values)
            X[rows] = columns.without_infinities(values)
        else:
            X = columns.without_infinities(values)
        fingerprints[rows] = hash_rows(values)
        for scorer, found in zip(scorers, scores, strict=True):
            found[rows] = scorer.scores(values)
    return TrainingValues(X, columns, np.unique(fingerprints), scores)


def covering(columns: Columns, values: Array) -> Columns:
    """Widen ranges that may come from a sample."""
    finite = np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values
    return replace(
        columns.with_blanks_of(values),
        lower=np.fmin(columns.lower, np.fmin.reduce(finite)),
        upper=np.fmax(columns.upper, np.fmax.reduce(finite)),
        integer=columns.integer & ~(finite > np.floor(finite)).any(axis=0),
    )
