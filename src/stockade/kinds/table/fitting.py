"""Learning a `TableRecipe` from training rows."""

from collections.abc import Sequence

import numpy as np

from stockade.core.arrays import Array
from stockade.core.columns import Columns
from stockade.core.errors import StockadeError
from stockade.kinds.table.reading.cells import BLANK, FLAGS, Words
from stockade.kinds.table.reading.table import Table
from stockade.kinds.table.recipe import OTHER, TableRecipe, checked_numbers

MAX_KNOTS = 33
MAX_LEVELS = 100


def is_numeric(table: Table, position: int) -> bool:
    """Whether at least half of the filled cells are numbers. Yes and no among other words are categories."""
    values, unreadable = table.numbers(position)
    if unreadable is None:
        return True
    words = table.words(position)
    flags = words.mapped([text in FLAGS for text in words.texts])
    return bool((~np.isnan(values) & ~flags).sum() >= unreadable.sum() or unreadable.sum() < 0.01 * flags.sum())


def fit_recipe(table: Table, malicious: Array, unused: Sequence[int]) -> TableRecipe:
    """`unused` starts with the label's position.

    Gaps are filled with what is typical of malicious rows, so that blanking a cell is no disguise.
    """
    positions = np.setdiff1d(np.arange(len(table.names)), unused)
    if not len(positions):
        raise StockadeError("No feature column is left to learn from; check the separator, --label and --ignore.")
    lower, upper, fill = np.zeros((3, len(positions)))
    integer, knots, average = np.ones(len(positions), bool), [], []
    levels: list[tuple[str, ...]] = []
    for feature, position in enumerate(positions):
        if is_numeric(table, position):
            values = checked_numbers(table, position, None)
            known = ~np.isnan(values)
            typical = values[known & malicious] if (known & malicious).any() else values[known]
            fill[feature] = np.quantile(typical, 0.5, method="higher") if len(typical) else 0.0
            filled = np.where(known, values, fill[feature])
            knots.append(_rank_knots(filled))
            average.append([np.interp(filled, *knots[-1]).mean()])
            lower[feature], upper[feature] = knots[-1][0, [0, -1]]
            integer[feature] = (values[known] == values[known].round()).all()
            levels.append(())
        else:
            names, shares, fill[feature] = _levels(table.words(position), malicious)
            average.append(shares)
            upper[feature] = len(names) - 1
            levels.append(names)
            knots.append(np.empty((2, 0)))
    columns = Columns(tuple(table.names[position] for position in positions), lower, upper, integer, tuple(levels))
    return TableRecipe(columns, fill, tuple(knots), np.concatenate(average), positions, tuple(map(int, unused)))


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


def _levels(words: Words, malicious: Array) -> tuple[tuple[str, ...], list[float], int]:
    """The categories, commonest first, their shares, and the position of the one commonest among malicious rows."""
    counts = np.bincount(words.codes, minlength=len(words.texts))
    seen = [code for code, text in enumerate(words.texts) if counts[code] and text not in BLANK and text != OTHER]
    kept = sorted(seen, key=lambda code: (-counts[code], words.texts[code]))[:MAX_LEVELS]
    names = [words.texts[code] for code in kept]
    shares = (counts[kept] / len(words.codes)).tolist()
    if len(seen) > MAX_LEVELS or len(names) < 2:
        names.append(OTHER)
        shares.append(1 - sum(shares))
    among_malicious = np.bincount(words.codes[malicious], minlength=len(words.texts))[kept]
    return tuple(names), shares, int(among_malicious.argmax()) if kept else 0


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
