"""Tables of pandas, Polars and Arrow, and dicts of columns, as NumPy columns and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.foreign.base import Table


@dataclass(frozen=True, eq=False)
class Column:
    """One column of the user's table."""

    name: Any
    cells: Array
    declared: list[Any] | None = None  # the categories of its type, if it has a categorical one
    dtype: Any = None  # in its own library


Builder = Callable[[Sequence[Column]], Table]


def split_frame(X: object) -> tuple[list[Column], Builder] | None:
    """A table's columns, and the function that makes such a table of others. None for what has no named columns."""
    libraries = {cls.__module__.partition(".")[0] for cls in type(X).__mro__}
    table: Any = X
    if isinstance(X, Mapping):
        return [Column(name, _cells(cells)) for name, cells in X.items()], _build_dict
    if not hasattr(X, "columns"):
        return None
    if "polars" in libraries:
        return _arrow_columns(table.to_arrow(), table.dtypes), _build_polars
    if "pyarrow" in libraries:
        return _arrow_columns(table, table.schema.types), _build_arrow
    return [_pandas_column(name, series) for name, series in table.items()], build_pandas


def _cells(values: object) -> Array:
    cells = np.atleast_1d(values)  # type: ignore[call-overload]
    return np.atleast_1d(np.array(values, object)) if cells.dtype.kind in "US" else cells


def _pandas_column(name: Any, series: Any) -> Column:
    categories = getattr(series.dtype, "categories", None)
    if categories is None:
        return Column(name, np.asarray(series), None, series.dtype)
    return Column(name, np.asarray(series, object), categories.tolist(), series.dtype)


def _arrow_columns(table: Any, dtypes: Sequence[Any]) -> list[Column]:
    import pyarrow as pa

    columns = []
    for name, values, dtype in zip(table.column_names, table.columns, dtypes, strict=True):
        declared = None
        if pa.types.is_dictionary(values.type):
            values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
            declared = values.dictionary.to_pylist()
            values = values.dictionary.take(values.indices)
        columns.append(Column(name, values.to_numpy(zero_copy_only=False), declared, dtype))
    return columns


def _build_dict(columns: Sequence[Column]) -> Table:
    return {column.name: column.cells for column in columns}


def _build_arrow(columns: Sequence[Column]) -> Table:
    import pyarrow as pa

    arrays = [pa.array(column.cells, from_pandas=True) for column in columns]
    typed = [
        array if column.declared is None else array.dictionary_encode()
        for array, column in zip(arrays, columns, strict=True)
    ]
    return pa.table(typed, [column.name for column in columns])


def _build_polars(columns: Sequence[Column]) -> Table:
    import polars

    table: Any = polars.from_arrow(_build_arrow(columns))
    return table.cast({column.name: column.dtype for column in columns if column.declared is not None})


def build_pandas(columns: Sequence[Column]) -> Table:
    import pandas

    def series(column: Column) -> object:
        if column.declared is None:
            return column.cells
        return pandas.Categorical(column.cells, column.declared, getattr(column.dtype, "ordered", False))

    return pandas.DataFrame({column.name: series(column) for column in columns}, copy=False)


def build_array(columns: Sequence[Column]) -> Table:
    return np.column_stack([column.cells for column in columns])


def builder_for_estimators(own: Builder, wants_category_dtype: bool) -> Builder:
    """Estimators take pandas best. Polars stays as it is where the model can use it."""
    if own is build_array or (own is _build_polars and not wants_category_dtype):
        return own
    if find_spec("pandas"):
        return build_pandas
    return build_array if own is _build_dict else own
