"""How edits to the user's columns pass through a pipeline's steps, and whether that supports a proof."""

from dataclasses import replace

import numpy as np

from stockade.auditing.search.encoding import Encoding, side_by_side
from stockade.auditing.search.moves import GRID_POINTS, Moves
from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import NotUnderstood, quote_some
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.foreign.reading import ModelReading
from stockade.models.banks.scorer import Bank, KernelScorer
from stockade.models.scorer import Scorer
from stockade.models.trees.scorer import Forest


def encoding_of(reading: ModelReading, scorer: Scorer, columns: Columns, limits: Limits) -> tuple[Encoding, str | None]:
    """How edits reach the scorer, and why that supports no proof, if so. Raises `NotUnderstood`."""
    if not reading.model.steps:
        return replace(Encoding.identity(limits.n_features), apply=reading.encode), None
    unknown = f"its step {quote_some(reading.facts.unknown)} is not understood" if reading.facts.unknown else None
    if unknown and not isinstance(scorer, Bank):  # gradients still steer a search
        raise NotUnderstood(unknown)
    grid = _grid(reading, columns, limits)
    encoding = Encoding.probed(reading.encode, grid, ~columns.categorical, False)
    if encoding is None:
        raise NotUnderstood(unknown or "its steps mix columns")
    doubt = unknown or _disorder(reading, scorer, encoding, grid, columns)
    return replace(encoding, monotone=doubt is None), doubt


def _grid(reading: ModelReading, columns: Columns, limits: Limits) -> Array:
    """Rows in which each feature takes the ends of its range, each category and sentinel, and a blank if it can."""
    values = reading.inputs.values
    seen = Columns.seen_in(values)
    numeric = ~columns.categorical
    wide = limits._replace(
        lower=np.where(numeric, np.minimum(limits.lower, seen.lower), limits.lower),
        upper=np.where(numeric, np.maximum(limits.upper, seen.upper), limits.upper),
        rises=np.ones(limits.n_features, bool),
        blank=limits.blank | seen.blank,
    )
    even = Moves.evenly(columns, wide, GRID_POINTS)
    listed = np.split(even.value, even.first[1:-1])
    for feature, sentinels in reading.facts.sentinels.items():
        if numeric[feature]:
            inside = [value for value in sentinels if wide.lower[feature] <= value <= wide.upper[feature]]
            listed[feature] = np.append(listed[feature], inside)
    feature_of = np.repeat(np.arange(len(listed)), list(map(len, listed)))
    return side_by_side(feature_of, np.concatenate(listed), wide.lower)[0]


def _disorder(reading: ModelReading, scorer: Scorer, encoding: Encoding, grid: Array, columns: Columns) -> str | None:
    """Why steps that are understood still do not keep each number in order, in one column."""
    for feature, sentinels in reading.facts.sentinels.items():
        if not columns.levels[feature] and np.isin(sentinels, grid[:, feature]).any():
            return f"an imputer replaces a number in the range of {columns.names[feature]!r}"
    numbers = np.where(np.isnan(grid), grid[0], grid)
    reaching: Matrix = reading.transform(numbers)
    if is_sparse(reaching) and isinstance(scorer, Forest) and (reaching.data == 0).any():
        return "its steps store zeros in a sparse matrix"  # which XGBoost tells from the ones left out
    encoded = reading.encode(numbers)
    of_number = (encoding.owner >= 0) & ~columns.categorical[encoding.owner]
    if not np.isfinite(encoded[:, of_number]).all():
        return "its steps turn some numbers in range into blanks or infinities"
    # A column that only marks blanks does not count, but for a kernel.
    if not isinstance(scorer, KernelScorer):
        of_number &= (encoded != encoded[0]).any(axis=0)
    if np.bincount(encoding.owner[of_number]).max(initial=0) > 1:
        return "a number reaches the model through several columns"
    return None
