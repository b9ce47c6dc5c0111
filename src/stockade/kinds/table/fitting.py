"""Learning a `TableRecipe` from training rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.progress import counting
from stockade.core.threats.columns import Columns
from stockade.formats.table.cells import BLANK, Words
from stockade.formats.table.coding import OTHER, marks_seen
from stockade.formats.table.table import Table
from stockade.kinds.table.recipe import TableRecipe

MAX_KNOTS = 33
MAX_LEVELS = 100


class _Feature(NamedTuple):
    """What is learned of one column."""

    lower: float
    upper: float
    fill: float
    average: list[float]  # of each of its encoded columns
    blank_share: float
    integer: bool = True
    knots: Array = np.empty((2, 0))
    levels: tuple[str, ...] = ()
    marks: tuple[str, str] = ("", "")


def fit_recipe(table: Table, malicious: Array, unused: Sequence[int]) -> TableRecipe:
    """`unused` starts with the label's position.

    Gaps are filled with what is typical of malicious rows, so that blanking a cell is no disguise.
    """
    positions = np.setdiff1d(np.arange(len(table.names)), unused)
    if not len(positions):
        raise StockadeError(
            "No feature column is left to learn from; check the separator, --label and --ignore, "
            "or name a column of text with --text."
        )
    sample = table.sample_rows(malicious) if table.is_large else None
    features = [
        _numeric(table, position, malicious, sample)
        if table.is_numeric(position)
        else _categorical(table.written(position), malicious)
        for position in counting("Learning the columns", positions.tolist())
    ]
    blank_shares = np.array([feature.blank_share for feature in features])
    columns = Columns(
        tuple(table.names[position] for position in positions),
        np.array([feature.lower for feature in features], float),
        np.array([feature.upper for feature in features], float),
        np.array([feature.integer for feature in features]),
        tuple(feature.levels for feature in features),
        blank_shares > 0,
    )
    return TableRecipe(
        columns,
        np.array([feature.fill for feature in features], float),
        tuple(feature.knots for feature in features),
        np.concatenate([feature.average for feature in features]),
        positions,
        tuple(map(int, unused)),
        marks=tuple(feature.marks for feature in features),
        blank_shares=blank_shares,
    )


def as_raw(recipe: TableRecipe) -> TableRecipe:
    """For a model that takes values as they are. Explanations then compare with a middling row."""
    middles = [
        np.interp(recipe.average[column], knots[1], knots[0]) if knots.size else 0.0
        for column, knots in zip(recipe.first, recipe.knots, strict=False)
    ]
    average = np.where(recipe.columns.integer, np.round(middles), middles)
    return replace(recipe, raw=True, average=average, knots=(np.empty((2, 0)),) * len(middles))


def _numeric(table: Table, position: int, malicious: Array, sample: Array | None) -> _Feature:
    """Learn a column of numbers, in which infinity counts as the extreme.

    The ranks and the fill come from the rows in `sample`, if there is one, and the range always from every row.
    """
    values = table.numbers(position).values
    is_finite = np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    blank_share = np.isnan(values).mean()
    integer = bool((finite == finite.round()).all())
    extremes = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    if sample is not None:
        values = np.r_[values[sample], extremes]
        malicious = np.r_[malicious[sample], False, False]
    values = values.clip(*extremes)
    known = ~np.isnan(values)
    typical = values[known & malicious] if (known & malicious).any() else values[known]
    fill = np.quantile(typical, 0.5, method="higher") if len(typical) else 0.0
    filled = np.where(known, values, fill)
    knots = _rank_knots(filled)
    average = np.interp(filled, *knots).mean()
    marks = marks_seen(table, position, integer)
    return _Feature(knots[0, 0], knots[0, -1], fill, [average], blank_share, integer, knots, marks=marks)


def _rank_knots(values: Array) -> Array:
    """Quantiles and their mid-ranks, stretched to [0, 1]. In a mostly zero column, presence is most of the way."""
    ordered = np.sort(values)
    if np.isin(ordered[[0, -1]], (0, 1)).all() and ((values == 0) | (values == 1)).all():
        return np.array([[0.0, 1.0], [0.0, 1.0]])
    distinct = ordered[np.r_[True, np.diff(ordered) > 0]]
    points = distinct
    if len(distinct) > MAX_KNOTS:
        # Both sides of a crowded value are knots, so that the jump in rank stays next to it.
        places = np.searchsorted(distinct, ordered[np.linspace(0, len(ordered) - 1, MAX_KNOTS).astype(int)])
        crowded = places[:-1][np.diff(places) == 0]
        points = distinct[np.unique(np.r_[places, crowded - 1, crowded + 1].clip(0, len(distinct) - 1))]
    ranks = (np.searchsorted(ordered, points, "left") + np.searchsorted(ordered, points, "right")) / 2
    return np.stack([points, (ranks - ranks[0]) / (np.ptp(ranks) or 1.0)])


def _categorical(written: Words, malicious: Array) -> _Feature:
    """The categories come commonest first, and the fill is the one that is commonest among malicious rows."""
    words = written.folded()
    counts = np.bincount(words.codes, minlength=len(words.texts))
    seen = [code for code, text in enumerate(words.texts) if counts[code] and text not in BLANK and text != OTHER]
    kept = sorted(seen, key=lambda code: (-counts[code], words.texts[code]))[:MAX_LEVELS]
    names = [_level_name(written, words, code) for code in kept]
    shares = (counts[kept] / len(words.codes)).tolist()
    if len(seen) > MAX_LEVELS or len(names) < 2:
        names.append(OTHER)
        shares.append(1 - sum(shares))
    among_malicious = np.bincount(words.codes[malicious], minlength=len(words.texts))[kept]
    fill = int(among_malicious.argmax()) if kept else 0
    blank_share = words.mapped([text in BLANK for text in words.texts]).mean()
    return _Feature(0, len(names) - 1, fill, shares, blank_share, levels=tuple(names))


def _level_name(written: Words, folded: Words, code: int) -> str:
    """A category's folded text, or its commonest spelling where that takes more to fold than lowering A to Z.

    An exported model can do no more than that, so it must be told a spelling such as "Straße".
    """
    spelling = written.texts[np.bincount(written.codes[folded.codes == code]).argmax()].strip()
    return folded.texts[code] if spelling.encode().lower().decode() == folded.texts[code] else spelling


def plain_recipe(columns: Columns, fill: Array) -> TableRecipe:
    """For a model that was fitted in Python on numbers as they are. A label may follow them."""
    count = len(columns.names)
    return TableRecipe(
        columns,
        fill,
        (np.empty((2, 0)),) * count,
        (columns.lower + columns.upper) / 2,
        np.arange(count),
        (count,),
    )
