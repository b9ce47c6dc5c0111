"""A table as a matrix of numbers with nothing lost, and the way back to the form in which its user holds it.

This is for models that read cells by their own rules, as other libraries' do. In the matrix a category is its
position among its column's levels, and a blank is NaN. A level is the cell itself: 445, "445" and True all differ.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from stockade.core.arrays import Array, is_sparse
from stockade.formats.table.cells import FLAGS, parse_number
from stockade.formats.table.columns import cell_text, is_missing, is_text
from stockade.formats.table.frames import library_of
from stockade.formats.table.table import Table

# What pandas, R and spreadsheets write for a missing value.
WRITTEN_BLANKS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"})


@dataclass(frozen=True, eq=False)
class ColumnForm:
    """One column's name and type in the user's table."""

    key: Any
    dtype: np.dtype  # of its cells in NumPy
    declared: tuple[Any, ...] | None = None  # the categories of its type, if it has a categorical one
    native: Any = None  # that type in its own library, or pandas' type for any objects
    levels: tuple[Any, ...] = ()  # empty for a column of numbers
    blank: Any = np.nan  # or None: among categories, scikit-learn's encoders tell the two apart
    keeps_precision: bool = False  # whether float32 goes back as float32, which may round an edit

    def cells(self, values: Array) -> Array:
        """Turn one column of the matrix into cells, of the column's own type if they all fit it."""
        if self.levels:
            codes = np.nan_to_num(values, nan=len(self.levels)).astype(int)
            cells = np.array([*self.levels, self.blank], object)[codes]
            if self.declared is not None or self.dtype.kind not in "biuf" or not _are_numbers(self.levels):
                return cells
            values = cells.astype(np.float64)
        if self.dtype.kind == "b" and np.isin(values, (0, 1)).all():
            return values.astype(bool)
        if self.dtype.kind in "iu" and (values == values.round()).all():
            return values.astype(np.int64)
        return values.astype(np.float32 if self.keeps_precision and self.dtype == np.float32 else np.float64)


@dataclass(frozen=True, eq=False)
class Form:
    """How a user holds a table: its library, and each column's name and type. It keeps no rows."""

    library: str  # a key of `_BUILDERS`
    columns: tuple[ColumnForm, ...]

    @classmethod
    def of(cls, table: Table, levels: Sequence[Sequence[Any]], known: Mapping[int, Sequence[Any]] = {}) -> "Form":
        """The form of a table whose columns have these `levels`, and of which a model lists those that are `known`.

        The rows of a file go back as a dict of columns, or as an array if they are unnamed numbers.
        """
        columns = tuple(_column_form(table, at, tuple(found), known.get(at, ())) for at, found in enumerate(levels))
        if table.given is not None:
            return cls(table.given.library, columns)
        return cls("dict" if table.has_header or any(levels) else "numpy", columns)

    @property
    def levels(self) -> dict[int, tuple[Any, ...]]:
        """The categories of each column that has some, by its position."""
        return {position: column.levels for position, column in enumerate(self.columns) if column.levels}

    def rows(self, values: Array) -> Any:
        """Turn a matrix of shape (rows, columns) into a table of this form."""
        cells = [column.cells(numbers) for column, numbers in zip(self.columns, values.T, strict=True)]
        return _BUILDERS[self.library](self.columns, cells)

    def select(self, positions: Sequence[int]) -> "Form":
        return replace(self, columns=tuple(self.columns[position] for position in positions))

    def for_estimators(self, as_category: Mapping[int, Sequence[Any]], keeps_precision: bool) -> "Form":
        """The nearest form that estimators take, in which the columns of `as_category` have that type.

        Transformers compute in the precision of their input, so for them float32 must stay float32.
        """
        columns = [replace(column, keeps_precision=keeps_precision) for column in self.columns]
        for position, levels in as_category.items():
            if columns[position].declared is None:
                columns[position] = replace(columns[position], declared=tuple(levels))
        if self.library == "numpy" or (self.library == "polars" and not as_category):
            library = self.library
        elif find_spec("pandas"):
            library = "pandas"
        else:
            library = "numpy" if self.library == "dict" else self.library
        return Form(library, tuple(columns))


def coded(table: Table, categories: Mapping[int, Sequence[Any]], numbers: Collection[int] = ()) -> tuple[Array, Form]:
    """Turn a table into a matrix of shape (rows, columns), and give the form that leads back.

    The model decides a column's type. `categories` has the positions that it takes as categories, each with the
    levels that it knows, if it lists any; `numbers` has those that it takes as numbers. The rest go by
    `holds_categories`. A column's levels are the known or declared ones in their order, and then any others, sorted.
    """
    values = np.empty((len(table.names), len(table))).T
    levels: list[tuple[Any, ...]] = []
    for position in range(len(table.names)):
        if position in categories or (position not in numbers and holds_categories(table, position)):
            values[:, position], found = category_codes(table, position, categories.get(position, ()))
            levels.append(found)
        else:
            values[:, position] = table.numbers(position).values
            levels.append(())
    return values, Form.of(table, levels, categories)


def holds_categories(table: Table, position: int) -> bool:
    """Whether a column's type is words or categories. A file's text has no type, so there its cells decide."""
    if table.given is None:
        return not table.is_numeric(position)
    if declared_categories(table, position) is not None:
        return True
    if not is_text(table.cells[position]):
        return False
    return not _are_numbers([cell for cell in python_cells(table, position).tolist() if not is_missing(cell)])


def declared_categories(table: Table, position: int) -> tuple[Any, ...] | None:
    """The categories of a column's type, in its library's order; None unless it has a categorical type."""
    if table.given is None:
        return None
    column = table.given.column(position)
    if library_of(column) == "polars":
        column = column.to_arrow()
    if isinstance(column, pa.ChunkedArray | pa.Array):
        if not pa.types.is_dictionary(column.type):
            return None
        whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return tuple(whole.dictionary.to_pylist())
    categories = getattr(getattr(column, "dtype", None), "categories", None)
    return None if categories is None else tuple(categories.tolist())


def python_cells(table: Table, position: int) -> Array:
    """A column's cells as the user's program holds them, or as a file spells them."""
    column = None if table.given is None else table.given.column(position)
    if column is None or library_of(column) in ("polars", "pyarrow"):
        return np.array(table.cells[position].to_pylist(), object)
    return np.asarray(column, object)[table.row - 1]


def category_codes(table: Table, position: int, known: Sequence[Any] = ()) -> tuple[Array, tuple[Any, ...]]:
    """Each cell's position among the column's levels, and those levels."""
    cells = python_cells(table, position).tolist()
    if table.given is None:
        meaning = level_meanings(set(cells), known)
        cells = [meaning[cell] for cell in cells]
    # Where the model lists its categories, one that only the column's type names may be refused by it.
    listed = [*known] or declared_categories(table, position) or ()
    levels = [level for level in dict.fromkeys([*listed, *sorted(set(cells), key=str)]) if not is_missing(level)]
    code = {level: index for index, level in enumerate(levels)}
    return np.array([code.get(cell) for cell in cells], np.float64), tuple(levels)


def level_meanings(cells: Collection[Any], known: Sequence[Any]) -> dict[Any, Any]:
    """For each distinct cell of a file, the model's level that it spells; else None for a blank, or the cell itself."""
    present = [level for level in known if not is_missing(level)]
    by_spelling = {cell_text(level): level for level in present}
    by_value = {level: level for level in present if _are_numbers([level])}

    def meaning(cell: Any) -> Any:
        text = cell_text(cell)
        if text in by_spelling:
            return by_spelling[text]
        if text in WRITTEN_BLANKS:
            return None
        if not by_value:
            return text if present or isinstance(cell, str) else cell
        folded = text.strip().casefold()
        number = FLAGS.get(folded, parse_number(folded))
        if number is None:
            return text
        return by_value.get(number, int(number) if number.is_integer() else number)

    return {cell: meaning(cell) for cell in cells}


def _are_numbers(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, Real | np.bool_) for cell in cells)


def _column_form(table: Table, position: int, levels: tuple[Any, ...], known: Sequence[Any]) -> ColumnForm:
    if table.given is None:
        dtype = np.array(levels).dtype if _are_numbers(levels) else np.dtype(object)
        return ColumnForm(table.names[position], dtype, levels=levels, blank=_blank_among(known))
    column = table.given.column(position)
    declared = declared_categories(table, position)
    if declared is not None:
        added = [level for level in levels if level not in set(declared)]
        native = getattr(column, "dtype", None)
        return ColumnForm(table.given.keys[position], np.dtype(object), (*declared, *added), native, levels)
    dtype = np.asarray(column).dtype
    if not levels or dtype.kind != "O":
        return ColumnForm(table.given.keys[position], dtype, levels=levels)
    native = dtype if library_of(column) == "pandas" and column.dtype == dtype else None
    blank = _blank_among([*python_cells(table, position).tolist(), *known])
    return ColumnForm(table.given.keys[position], dtype, None, native, levels, blank)


def _blank_among(cells: Sequence[Any]) -> Any:
    """None if the first missing value is None, and otherwise NaN."""
    return None if next(filter(is_missing, cells), np.nan) is None else np.nan


def _build_dict(columns: Sequence[ColumnForm], cells: Sequence[Array]) -> dict[Any, Array]:
    return {column.key: values for column, values in zip(columns, cells, strict=True)}


def _build_array(columns: Sequence[ColumnForm], cells: Sequence[Array]) -> Array:
    return np.column_stack(cells)


def _build_arrow(columns: Sequence[ColumnForm], cells: Sequence[Array]) -> pa.Table:
    arrays = []
    for column, values in zip(columns, cells, strict=True):
        array = pa.array(values, from_pandas=True)
        arrays.append(array if column.declared is None else array.dictionary_encode())
    return pa.table(arrays, [str(column.key) for column in columns])


def _build_polars(columns: Sequence[ColumnForm], cells: Sequence[Array]) -> Any:
    import polars

    frame: Any = polars.from_arrow(_build_arrow(columns, cells))
    return frame.cast({column.key: column.native for column in columns if column.native is not None})


def _build_pandas(columns: Sequence[ColumnForm], cells: Sequence[Array]) -> Any:
    import pandas

    series: dict[Any, Any] = _build_dict(columns, cells)
    for column in columns:
        if column.declared is not None:
            is_ordered = getattr(column.native, "ordered", False)
            series[column.key] = pandas.Categorical(series[column.key], list(column.declared), is_ordered)
        elif column.native is not None:
            series[column.key] = pandas.Series(series[column.key], dtype=column.native)
    return pandas.DataFrame(series, copy=False)


_BUILDERS: dict[str, Callable[[Sequence[ColumnForm], Sequence[Array]], Any]] = {
    "dict": _build_dict,
    "numpy": _build_array,
    "pandas": _build_pandas,
    "polars": _build_polars,
    "pyarrow": _build_arrow,
}


def shaped_like(X: Any, rows: Table | Mapping[str, Array]) -> Any:
    """Give rows the form of X: a pandas or Polars frame, a matrix or a dict. Files and Arrow give an Arrow table."""
    table = Table.from_python(rows)
    if is_sparse(X):
        return type(X)(shaped_like(np.empty(0), table))
    library = library_of(X)
    if library == "pyarrow" or not (library in _BUILDERS or isinstance(X, dict)):
        return table.to_arrow()
    columns = [ColumnForm(name, np.dtype(object)) for name in table.names]
    shaped = _BUILDERS[library or "dict"](columns, [np.asarray(cells) for cells in table.cells])
    if library == "pandas" and isinstance(rows, Table) and shaped.shape[1] == X.shape[1]:
        return _with_labels_of(X, shaped, rows.row - 1)
    return shaped


def _with_labels_of(X: Any, frame: Any, rows: Array) -> Any:
    """Whole rows get back their index and their column labels, and each column its type where its cells fit."""
    frame = frame.set_axis(X.index[rows]).set_axis(X.columns, axis=1)
    for name, dtype in X.dtypes.items():
        if dtype.name == "category" and frame[name].dropna().isin(dtype.categories).all():
            frame[name] = frame[name].astype(dtype)
        elif dtype.kind == "f":
            frame[name] = frame[name].astype(np.float64)
    return frame
