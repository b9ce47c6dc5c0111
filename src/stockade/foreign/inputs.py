"""A user's X as one matrix of numbers, and the way back to the form that their model takes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import StockadeError, quote_some
from stockade.core.threats.columns import Columns
from stockade.foreign.base import ColumnFacts, Levels, Table
from stockade.foreign.frames import Builder, Column, build_array, builder_for_estimators, split_frame


@dataclass(frozen=True, eq=False)
class ModelColumns:
    """The columns of X that a model takes, in the model's order."""

    matrix: Matrix | None  # X itself, if it is a sparse matrix or an array of numbers
    columns: list[Column]  # otherwise
    build: Builder = build_array
    order: Sequence[int] = ()  # that puts `columns` back as they stood in X

    @classmethod
    def of(cls, X: Any, names: Sequence[str] | None, width: int | None) -> "ModelColumns":
        """Columns are matched by name where both sides have names, and otherwise by position."""
        if frame := split_frame(X):
            columns, build = frame
            if not columns or not len(columns[0].cells):
                raise _not_a_table()
            places = _matched([str(column.name) for column in columns], names)
            given = cls(None, [columns[place] for place in places], build, np.argsort(places).tolist())
        else:
            X = X if is_sparse(X) or isinstance(X, np.ndarray) else _array_of(X)
            if len(X.shape) != 2 or 0 in X.shape:
                raise _not_a_table()
            numbers = X.dtype.kind in "biuf"
            given = cls(X, []) if numbers else cls(None, _columns_of(X), order=range(X.shape[1]))
        if width not in (None, given.width):
            raise StockadeError(
                f"X has {given.width} columns, but the model was fitted on {width}; give the same ones."
            )
        return given

    @property
    def width(self) -> int:
        return len(self.columns) if self.matrix is None else self.matrix.shape[1]

    @property
    def whole_types(self) -> Array:
        """The columns whose type holds only whole numbers."""
        if self.matrix is None:
            return np.array([column.cells.dtype.kind in "biu" for column in self.columns])
        return np.full(self.width, self.matrix.dtype.kind != "f")

    @property
    def marked(self) -> list[int]:
        """The columns that hold categories, going by their type or their words."""
        return [
            position
            for position, column in enumerate(self.columns)
            if column.declared is not None or not _holds_numbers(column.cells)
        ]


def _not_a_table() -> StockadeError:
    return StockadeError("X must be a table with rows and one column for each feature; edits are counted on those.")


def _array_of(rows: Any) -> Array:
    array = np.asarray(rows)
    return np.array(rows, object) if array.dtype.kind in "US" else array  # or numbers would become words


def _columns_of(X: Array) -> list[Column]:
    return [Column(f"x{position}", cells) for position, cells in enumerate(np.asarray(X).T)]


def _matched(given: list[str], wanted: Sequence[str] | None) -> list[int]:
    """The place in `given` of each column that the model wants."""
    if twice := [name for name, count in Counter(given).items() if count > 1]:
        raise StockadeError(f"X has more than one column called {quote_some(twice)}; rename them.")
    # LightGBM stores a space in a name as an underscore.
    place = {name.replace(" ", "_"): index for index, name in enumerate(given)}
    place |= {name: index for index, name in enumerate(given)}
    missing = [name for name in wanted or () if name not in place]
    unnamed = all(re.fullmatch(r"x?\d+", name) for name in given)
    if wanted is None or (missing and unnamed):
        return list(range(len(given)))
    if missing:
        raise StockadeError(f"X lacks the column {quote_some(missing)}, which the model was fitted on; add it.")
    return [place[name] for name in wanted]


@dataclass(frozen=True, eq=False)
class Inputs:
    """In `values` a category is its position in `columns.levels`, and a blank is NaN."""

    values: Matrix
    columns: Columns
    given: ModelColumns
    guessed: list[int]  # the categorical columns whose categories are known only from these rows

    @classmethod
    def of(cls, given: ModelColumns, stated: ColumnFacts) -> "Inputs":
        """The model's own categories and ranges replace those seen in the rows."""
        if is_sparse(given.matrix):
            if any(isinstance(level, str) for own in stated.categories.values() for level in own):
                raise StockadeError("The model was fitted on columns of words, and X is sparse; pass a table of them.")
            values = sparse.csr_array(given.matrix, dtype=np.float64, copy=True)
            values.sum_duplicates()
            # A sparse matrix holds categories as codes, which are edited as whole numbers.
            spans = {position: (min(own), max(own)) for position, own in stated.categories.items() if own}
            whole = given.whole_types | np.isin(np.arange(given.width), list(spans))
            stated = replace(stated, ranges=stated.ranges | spans)
            return cls(values, _with_stated(Columns.seen_in(values), stated, whole), given, [])
        if given.matrix is not None and not stated.categories:
            values = np.asarray(given.matrix, np.float64)
            return cls(values, _with_stated(Columns.seen_in(values), stated, given.whole_types), given, [])
        if given.matrix is not None:
            given = ModelColumns(None, _columns_of(given.matrix), order=range(given.width))

        coded = [_coded(column, stated.categories.get(position)) for position, column in enumerate(given.columns)]
        values = np.column_stack([codes for codes, _ in coded])
        levels = tuple(own for _, own in coded)
        categorical = np.array([bool(own) for own in levels])
        seen = Columns.seen_in(np.where(categorical, values * 0, values), [column.name for column in given.columns])
        seen = replace(seen, levels=levels, upper=np.where(categorical, [len(own) - 1 for own in levels], seen.upper))
        guessed = [
            position
            for position, column in enumerate(given.columns)
            if levels[position] and column.declared is None and not stated.categories.get(position)
        ]
        return cls(values, _with_stated(seen, stated, given.whole_types), given, guessed)

    @property
    def levels(self) -> Levels:
        return {position: own for position, own in enumerate(self.columns.levels) if own}

    def restore(self, rows: Array) -> Table:
        """Rows in the form of X."""
        if self.given.matrix is not None:
            return self.feed(rows)
        columns = self._decoded(rows)
        return self.given.build([columns[place] for place in self.given.order])

    def feed(self, rows: Array) -> Table:
        """The same, with the columns in the model's order."""
        if self.given.matrix is None:
            return self.given.build(self._decoded(rows))
        return sparse.csr_matrix(rows) if is_sparse(self.values) else rows.copy()

    def feed_estimator(self, rows: Array, as_category: Levels, keeps_precision: bool) -> Table:
        """The same, in a form that estimators take. The columns of `as_category` get that type.

        Transformers compute in the precision of their input, so for them float32 must stay float32.
        """
        if self.given.matrix is not None:
            is_single = keeps_precision and self.given.matrix.dtype == np.float32
            return self.feed(rows.astype(np.float32) if is_single else rows)
        columns = self._decoded(rows)
        for position, given in enumerate(self.given.columns):
            if keeps_precision and given.cells.dtype == np.float32:
                columns[position] = replace(given, cells=columns[position].cells.astype(np.float32))
        for position, levels in as_category.items():
            if columns[position].declared is None:
                columns[position] = replace(columns[position], declared=list(levels))
        return builder_for_estimators(self.given.build, bool(as_category))(columns)

    def _decoded(self, rows: Array) -> list[Column]:
        return [
            _decoded(values, levels, column)
            for values, levels, column in zip(rows.T, self.columns.levels, self.given.columns, strict=True)
        ]


def _with_stated(seen: Columns, stated: ColumnFacts, whole_types: Array) -> Columns:
    lower = seen.lower.copy()
    upper = seen.upper.copy()
    integer = seen.integer.copy()
    for position, (low, high) in stated.ranges.items():
        if not seen.levels[position] and np.isfinite([low, high]).all():
            if integer[position] and low == high and low in (0, 1):  # a flag that never changed can still flip
                continue
            lower[position] = low
            upper[position] = high
            integer[position] &= (low, high) == (0, 1)
    blank = seen.blank.copy()
    blank[list(stated.blanks)] = True
    return replace(seen, lower=lower, upper=upper, integer=integer | whole_types, blank=blank)


def _is_missing(cell: Any) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def _holds_numbers(cells: Array) -> bool:
    if cells.dtype.kind in "biuf":
        return True
    return all(isinstance(cell, int | float | np.number) or _is_missing(cell) for cell in cells.tolist())


def _coded(column: Column, known: Sequence[Any] | None) -> tuple[Array, tuple[Any, ...]]:
    """A column as numbers, and its categories if it has any."""
    numeric = known is None and column.declared is None and _holds_numbers(column.cells)
    if numeric and column.cells.dtype.kind in "biuf":
        return column.cells.astype(np.float64), ()
    cells = [None if _is_missing(cell) else cell for cell in column.cells.tolist()]
    if numeric:
        return np.array(cells, np.float64), ()
    # Where the model lists its categories, one that only the column's type names may be refused by it.
    listed = known or column.declared or ()
    levels = sorted({cell for cell in [*listed, *cells] if not _is_missing(cell)}, key=str)
    code = {level: index for index, level in enumerate(levels)}
    return np.array([code.get(cell) for cell in cells], np.float64), tuple(levels)


def _decoded(values: Array, levels: tuple[Any, ...], original: Column) -> Column:
    kind = original.cells.dtype.kind
    if levels:
        values = np.array([*levels, np.nan], object)[np.nan_to_num(values, nan=len(levels)).astype(int)]
        if original.declared is not None:
            added = [level for level in levels if level not in set(original.declared)]
            return replace(original, cells=values, declared=[*original.declared, *added])
        if kind not in "biuf" or any(isinstance(level, str) for level in levels):
            return replace(original, cells=values)
        values = values.astype(np.float64)
    if kind == "b" and np.isin(values, (0, 1)).all():
        return replace(original, cells=values.astype(bool))
    if kind in "iu" and (values == values.round()).all():
        return replace(original, cells=values.astype(np.int64))
    return replace(original, cells=values.copy())
