"""The cells of a Python object: a dataframe, a matrix, a dict or a list of dicts.

Building an Arrow array costs more than scoring a row, so a column is built only when it is asked for, and a few
rows are also kept as a grid of Python values, from which numbers and words are read directly.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stockade.core.arrays import Array, dense
from stockade.core.errors import StockadeError, quote_some
from stockade.formats.table.columns import (
    MAX_LIST_LENGTH,
    Column,
    ColumnsOnDemand,
    column_of,
    flattened,
    require_mostly_filled,
)
from stockade.formats.table.objects import Record, is_records

FEW_ROWS = 32
MAX_DEPTH = 64  # of records inside records
PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})

_SCALARS = PLAIN_NUMBERS | {str, type(None)}
_NOT_A_TABLE = "X must be a table: a dataframe, a dict, or an array with one row for each sample."


class LazyColumns(ColumnsOnDemand):
    """Columns that are each built on first use, and then kept."""

    def __init__(self, count: int, build: Callable[[int], Column]) -> None:
        super().__init__(count)
        self._build = build
        self._built: list[Column | None] = [None] * count

    def _column(self, position: int) -> Column:
        if self._built[position] is None:
            self._built[position] = self._build(position)
        return self._built[position]


@dataclass(frozen=True, eq=False)
class GivenColumns:
    """The columns of a Python object as its own library holds them, with their types."""

    library: str
    keys: Sequence[object]
    column: Callable[[int], Any]  # by position

    def select(self, positions: Sequence[int]) -> "GivenColumns":
        keys = [self.keys[position] for position in positions]
        return GivenColumns(self.library, keys, lambda index: self.column(positions[index]))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Another process does without them."""
        return type(None), ()


class Frame(NamedTuple):
    """What a `Table` is made from."""

    keys: Sequence[object]  # whole numbers where the columns have no names
    cells: Sequence[Column]
    n_rows: int
    grid: Array | None = None
    omits_blanks: bool = False
    given: GivenColumns | None = None

    @classmethod
    def of_given(cls, given: GivenColumns, n_rows: int, grid: Array | None = None) -> "Frame":
        cells = LazyColumns(len(given.keys), lambda position: column_of(given.column(position)))
        return cls(given.keys, cells, n_rows, grid, given=given)


def library_of(X: object) -> str | None:
    """Which library a table or a column is from, if it is one of those that are known."""
    libraries = (ancestor.__module__.partition(".")[0] for ancestor in type(X).__mro__)
    return next((library for library in libraries if library in _READERS), None)


def is_dataframe(X: object) -> bool:
    """Whether this is a table of pandas, Polars or Arrow."""
    return library_of(X) not in (None, "numpy") and len(getattr(X, "shape", ())) == 2


def is_dask_frame(X: object) -> bool:
    return type(X).__module__.startswith("dask") and hasattr(X, "columns")


def frame_of(X: Any) -> Frame:
    if isinstance(X, Mapping):
        return _of_mapping(X)
    if is_records(X):
        return _of_given_records(X, "dict")
    if is_dask_frame(X):
        raise StockadeError("An estimator cannot take a Dask dataframe; give it to stockade.train, or compute it.")
    library = library_of(X)
    if library and len(getattr(X, "shape", ())) != 2:
        raise StockadeError(_NOT_A_TABLE)
    return _READERS[library or "numpy"](X)


def flat_record(record: Record) -> Record:
    """A nested field is named `outer.inner`, and the numbers of a list `name.0`, `name.1` and so on."""
    if _SCALARS.issuperset(map(type, record.values())):
        return record
    return dict(cell for key, value in record.items() for cell in _flat_cells(key, value, 1))


def _flat_cells(name: object, value: object, depth: int) -> Iterator[tuple[object, object]]:
    if depth > MAX_DEPTH:
        raise StockadeError(f"A record is nested over {MAX_DEPTH} levels deep; flatten it.")
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flat_cells(f"{name}.{key}", inner, depth + 1)
    elif not isinstance(value, list | tuple | np.ndarray):
        yield name, value
    elif all(item is None or (type(item) in PLAIN_NUMBERS and type(item) is not bool) for item in value):
        yield from ((f"{name}.{position}", item) for position, item in enumerate(value[:MAX_LIST_LENGTH]))
    else:
        yield name, str(list(value))


def of_records(records: Sequence[Record]) -> Frame:
    """A field that a record lacks is missing."""
    flat = [flat_record(record) for record in records]
    keys = list({key: None for record in flat for key in record})
    require_mostly_filled(len(flat), len(keys), sum(map(len, flat)))
    cells = LazyColumns(len(keys), lambda position: column_of([record.get(keys[position]) for record in flat]))
    grid = np.array([list(map(record.get, keys)) for record in flat], object) if len(flat) <= FEW_ROWS else None
    return Frame(keys, cells, len(flat), grid, omits_blanks=True)


def _of_given_records(records: Sequence[Record], library: str) -> Frame:
    return _with_own_cells(of_records(records), library)


def _with_own_cells(frame: Frame, library: str) -> Frame:
    """Where nested columns were spread out, their Arrow types stand in for the user's."""
    return frame._replace(given=GivenColumns(library, frame.keys, frame.cells.__getitem__))


def _of_mapping(X: Record) -> Frame:
    """Columns if every value is a sequence, and otherwise one row."""
    if not X or not all(map(_is_sequence, X.values())):
        return _of_given_records([X], "dict")
    lengths = {len(column) for column in X.values()}
    if len(lengths) > 1:
        raise StockadeError(f"The columns of X differ in length ({quote_some(sorted(lengths))}); give equal ones.")
    return Frame.of_given(GivenColumns("dict", list(X), list(X.values()).__getitem__), lengths.pop())


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range | pa.Array | pa.ChunkedArray) or bool(getattr(value, "shape", ()))


def _of_pandas(X: Any) -> Frame:
    is_short = len(X) <= FEW_ROWS
    first_rows = X.to_numpy() if is_short else X.head(FEW_ROWS).to_numpy()
    if _has_nested_cells(first_rows):
        return _of_given_records(X.to_dict("records"), "pandas")
    if is_short:
        grid = first_rows
    else:  # numbers of one type are one array already
        grid = X.to_numpy() if first_rows.dtype.kind in "biuf" and set(X.dtypes) == {first_rows.dtype} else None
    given = GivenColumns("pandas", X.columns.tolist(), lambda position: X.iloc[:, position])
    return Frame.of_given(given, len(X), grid)


def _has_nested_cells(grid: Array) -> bool:
    return grid.dtype == object and not {dict, list, tuple, np.ndarray}.isdisjoint(map(type, grid.flat))


def _of_polars(X: Any) -> Frame:
    if any(dtype.is_nested() for dtype in X.dtypes):
        return _with_own_cells(of_arrow(X.to_arrow()), "polars")
    grid = np.array(X.rows(), object) if 0 < len(X) <= FEW_ROWS else None
    return Frame.of_given(GivenColumns("polars", X.columns, X.to_series), len(X), grid)


def _of_pyarrow(X: pa.Table | pa.RecordBatch) -> Frame:
    frame = of_arrow(X)
    if frame.keys != X.schema.names:
        return _with_own_cells(frame, "pyarrow")
    return frame._replace(given=GivenColumns("pyarrow", frame.keys, X.column))


def of_arrow(X: pa.Table | pa.RecordBatch) -> Frame:
    """The index that pandas stores beside a frame's columns is left out."""
    named = zip(X.schema.names, X.columns, strict=True)
    flat = [cell for name, column in named if not name.startswith("__index_level_") for cell in flattened(name, column)]
    return Frame([name for name, _ in flat], [column for _, column in flat], X.num_rows)


def _of_matrix(X: Any) -> Frame:
    try:
        matrix = dense(X)
    except ValueError:
        raise StockadeError("The rows of X differ in length; give equal ones.") from None
    if matrix.ndim != 2:
        raise StockadeError(_NOT_A_TABLE)
    if matrix.dtype.kind in "US" and not isinstance(X, np.ndarray):
        matrix = np.array(X, object)  # or its numbers would become words
    grid = matrix if matrix.dtype.kind in "biuf" or len(matrix) <= FEW_ROWS else None
    given = GivenColumns("numpy", range(matrix.shape[1]), lambda position: matrix[:, position])
    return Frame.of_given(given, len(matrix), grid)


_READERS: dict[str, Callable[[Any], Frame]] = {
    "numpy": _of_matrix,
    "pandas": _of_pandas,
    "polars": _of_polars,
    "pyarrow": _of_pyarrow,
}
