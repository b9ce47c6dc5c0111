"""A user's X as one matrix of numbers, and the way back to the form that their model takes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import StockadeError, quote_some
from stockade.core.threats.columns import Columns, default_names
from stockade.foreign.base import ColumnFacts, Levels, Rows, has_words
from stockade.formats.table.forms import Form, coded, declared_categories, holds_categories
from stockade.formats.table.table import Table


@dataclass(frozen=True, eq=False)
class ModelColumns:
    """The columns of X that a model takes, in the model's order."""

    source: Table | Matrix  # a matrix if X is sparse, or an array of numbers
    order: Sequence[int]  # that puts them back as they stood in X
    names: Sequence[str] | None = None  # of a matrix that was made from a table

    @classmethod
    def of(cls, X: Any, names: Sequence[str] | None, width: int | None) -> "ModelColumns":
        """Columns are matched by name where both sides have names, and otherwise by position."""
        is_matrix = is_sparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")
        source: Any = X if is_matrix else Table.from_python(X)
        shape = source.shape if is_matrix else (len(source), len(source.names))
        if len(shape) != 2 or 0 in shape:
            raise StockadeError(
                "X must be a table with rows and one column for each feature; edits are counted on those."
            )
        places = list(range(shape[1]))
        if not is_matrix and source.has_header:
            source = _spelled_like(source, names or ())
            places = _matched(source.names, names)
            source = source.select(places)
        elif not is_matrix:
            source = replace(source, names=default_names(shape[1]))
        if width not in (None, len(places)):
            raise StockadeError(
                f"X has {len(places)} columns, but the model was fitted on {width}; give the same ones."
            )
        return cls(source, np.argsort(places).tolist())

    def sparse_as_in_file(self) -> "ModelColumns":
        """The columns of a file that leaves out its zeros, as the sparse matrix that a library would load from it."""
        table = self.source
        if not (isinstance(table, Table) and table.omits_zeros):
            return self
        columns = [sparse.csc_array(table.numbers(position).values[:, None]) for position in range(self.width)]
        return replace(self, source=sparse.csr_matrix(sparse.hstack(columns)), names=table.names)

    @property
    def width(self) -> int:
        return len(self.order)

    @property
    def marked(self) -> list[int]:
        """The columns that hold categories, going by their type or their words."""
        if not isinstance(self.source, Table):
            return []
        return [position for position in range(self.width) if holds_categories(self.source, position)]


def _spelled_like(table: Table, wanted: Sequence[str]) -> Table:
    """A file's header may have the model's names in another letter case. A dataframe's must match."""
    if table.given is not None:
        return table
    spelling = {table.position(name): name for name in wanted}
    return replace(table, names=tuple(spelling.get(position, name) for position, name in enumerate(table.names)))


def _matched(given: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    """The place in `given` of each column that the model wants."""
    if twice := [name for name, count in Counter(given).items() if count > 1]:
        raise StockadeError(f"X has more than one column called {quote_some(twice)}; rename them.")
    # LightGBM stores a space in a name as an underscore, and ONNX's converters any sign.
    place = {re.sub(r"\W+", "_", name): index for index, name in enumerate(given)}
    place |= {name.replace(" ", "_"): index for index, name in enumerate(given)}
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
    """The user's rows. In `values` a category is its position in `columns.levels`, and a blank is NaN."""

    values: Matrix
    columns: Columns
    given: ModelColumns
    whole_types: Array  # marks the columns whose type holds only whole numbers
    form: Form | None = None  # None where `values` is X itself
    guessed: Sequence[int] = ()  # the categorical columns whose categories are known only from these rows

    @classmethod
    def of(cls, given: ModelColumns, stated: ColumnFacts, spellings: Levels) -> "Inputs":
        """The model's own categories and ranges replace those seen in the rows.

        `spellings` has the categories that the cells of a file stand for, in columns where the model lists none.
        """
        source = given.source
        if not isinstance(source, Table) and (is_sparse(source) or not stated.categories):
            return cls._of_matrix(given, source, stated)
        table = Table.from_python(source)
        listed = {position: known for position, known in stated.categories.items() if known}
        values, form = coded(table, {**stated.categories, **spellings, **listed}, stated.numbers)
        levels = tuple(column.levels for column in form.columns)
        categorical = np.array(list(map(bool, levels)))
        seen = _seen_in(np.where(categorical & ~np.isnan(values), 0, values), table.names).with_levels(levels)
        whole_types = np.array([column.dtype.kind in "biu" for column in form.columns])
        guessed = [
            position
            for position in form.levels
            if position not in listed and declared_categories(table, position) is None
        ]
        return cls(values, _with_stated(seen, stated, whole_types), given, whole_types, form, guessed)

    @classmethod
    def _of_matrix(cls, given: ModelColumns, matrix: Matrix, stated: ColumnFacts) -> "Inputs":
        """A sparse matrix holds categories as codes, which are edited as whole numbers."""
        if any(map(has_words, stated.categories.values())):
            raise StockadeError("The model was fitted on columns of words, and X is sparse; pass a table of them.")
        if is_sparse(matrix):
            values = sparse.csr_array(matrix, dtype=np.float64, copy=True)
            values.sum_duplicates()
        else:
            values = np.asarray(matrix, np.float64)
        spans = {position: (min(codes), max(codes)) for position, codes in stated.categories.items() if codes}
        whole_types = np.isin(np.arange(given.width), list(spans)) | (matrix.dtype.kind != "f")
        stated = replace(stated, ranges=stated.ranges | spans)
        return cls(values, _with_stated(_seen_in(values, given.names), stated, whole_types), given, whole_types)

    @property
    def levels(self) -> Levels:
        return self.form.levels if self.form else {}

    def present(self, position: int) -> list[Any]:
        """The categories that occur in a column."""
        codes = np.unique(self.values[:, position])
        return [self.columns.levels[position][int(code)] for code in codes[~np.isnan(codes)]]

    def keeping_categories(self, position: int, count: int) -> "Inputs":
        """The same rows, where a column has only its first `count` categories and the others are blanks."""
        assert self.form
        values = self.values.copy()
        values[values[:, position] >= count, position] = np.nan
        forms = list(self.form.columns)
        forms[position] = replace(forms[position], levels=forms[position].levels[:count])
        columns = self.columns.with_levels(tuple(form.levels for form in forms))
        columns = replace(columns, blank=columns.blank | np.isnan(values).any(axis=0))
        return replace(self, values=values, columns=columns, form=replace(self.form, columns=tuple(forms)))

    def restore(self, rows: Array) -> Rows:
        """Rows in the form of X."""
        if self.form is None:
            return self.feed(rows)
        return self.form.select(self.given.order).rows(rows[:, self.given.order])

    def feed(self, rows: Array) -> Rows:
        """The same, with the columns in the model's order."""
        if self.form:
            return self.form.rows(rows)
        return sparse.csr_matrix(rows) if is_sparse(self.values) else rows.copy()

    def feeder_for_estimators(self, as_category: Levels, keeps_precision: bool) -> Callable[[Array], Rows]:
        """Like `feed`, in a form that estimators take. The columns of `as_category` get that type.

        Transformers compute in the precision of their input, so for them float32 must stay float32.
        """
        if self.form:
            return self.form.for_estimators(as_category, keeps_precision).rows
        if keeps_precision and getattr(self.given.source, "dtype", None) == np.float32:
            return lambda rows: self.feed(rows.astype(np.float32))
        return self.feed

    def untouched(self, as_category: Levels) -> Rows:
        """X as its user would hand it to the model, with the columns in the model's order.

        A matrix and a pandas frame keep their own cells. Any other table is built from `values`.
        """
        table = self.given.source
        if not isinstance(table, Table):
            return table
        if table.given is None or table.given.library != "pandas":
            return self.feeder_for_estimators(as_category, keeps_precision=True)(self.values)
        import pandas

        series = [table.given.column(position) for position in range(self.given.width)]
        for position in as_category:
            series[position] = pandas.Series(series[position]).astype("category")
        return pandas.DataFrame(dict(zip(table.given.keys, series, strict=True))).iloc[table.row - 1]


def _seen_in(values: Matrix, names: Sequence[str] | None) -> Columns:
    """Describe the columns, with ranges that end at their finite values."""
    if is_sparse(values) or not np.isinf(values).any():
        return Columns.seen_in(values, names)
    finite = Columns.seen_in(np.where(np.isinf(values), np.nan, values), names)
    return replace(finite, blank=np.isnan(values).any(axis=0))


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
