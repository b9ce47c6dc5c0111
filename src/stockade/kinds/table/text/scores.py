"""Training with text columns: each is replaced by its numbers, after which the table is like any other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stockade.detector.training import Training
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.table.roles import word_keys
from stockade.models.text.model import TextFeature

HEADROOM = 2.0  # evidence is cut off at this multiple of the most seen in training


def with_text_scores(
    examples: TableExamples, training: Training, with_phrasing: bool
) -> tuple[TableExamples, tuple[TextFeature, ...]]:
    """A text's evidence takes its place, and its phrasing follows the last column."""
    if not examples.texts:
        return examples, ()
    from stockade.models.text.fitting import fit_text

    table = examples.table
    names = list(table.names)
    cells = list(table.cells)
    learned = sorted([*examples.used, *(text.position for text in examples.texts)])
    weights = np.ones(len(table)) if examples.weights is None else examples.weights
    features: list[TextFeature] = []
    for position, is_url in examples.texts:
        keys = word_keys(table.words(position)) if examples.groups is None else examples.groups
        texts = table.texts(position)
        fitted = fit_text(texts, is_url, examples.malicious, weights, keys, training.seed, training.n_jobs)
        cells[position] = pa.array(fitted.evidence)
        if with_phrasing:
            names.append(f"{table.names[position]} (phrasing)")
            cells.append(pa.array(fitted.phrasing))
        phrasing = len(learned) + len(features) if with_phrasing else None
        features.append(TextFeature(fitted.model, learned.index(position), phrasing))
    scored = replace(table, names=tuple(names), cells=cells, grid=None)
    unused = tuple(position for position in examples.unused if position not in learned)
    return replace(examples, table=scored, unused=unused, texts=()), tuple(features)


def with_texts(recipe: TableRecipe, texts: Sequence[TextFeature]) -> TableRecipe:
    """A recipe that was fitted on the texts' numbers, made to read the texts themselves."""
    columns = recipe.columns
    lower = columns.lower.copy()
    upper = columns.upper.copy()
    integer = columns.integer.copy()
    for text in texts:
        lower[text.evidence] = 0
        upper[text.evidence] *= HEADROOM
        integer[text.features] = False
    n_read = len(recipe.positions) - sum(text.phrasing is not None for text in texts)
    columns = replace(columns, lower=lower, upper=upper, integer=integer)
    return replace(recipe, columns=columns, positions=recipe.positions[:n_read], texts=tuple(texts))
