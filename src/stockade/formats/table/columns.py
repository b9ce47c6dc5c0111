"""Arrow columns of any type, brought to the few that a table holds: numbers, flags, text and raw bytes."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.errors import StockadeError

Column: TypeAlias = pa.Array
MAX_ABSENT_CELLS = 20_000_000
MAX_LIST_LENGTH = 10_000  # of a list of numbers that becomes columns

_NOT_THERE = ("<NA>", "NaT", "nan")  # how the missing values of pandas and NumPy print
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ColumnsOnDemand(Sequence[Column]):
    """A table's columns, each made only when it is asked for."""

    def __init__(self, count: int) -> None:
        self._count = count

    @abstractmethod
    def _column(self, position: int) -> Column: ...

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, position: int) -> Column: ...
    @overload
    def __getitem__(self, position: slice) -> list[Column]: ...
    def __getitem__(self, position: int | slice) -> Column | list[Column]:
        chosen = range(self._count)[position]
        return list(map(self._column, chosen)) if isinstance(chosen, range) else self._column(chosen)

    def __reduce__(self) -> tuple[type, tuple[list[Column]]]:
        """Another process gets the columns themselves."""
        return list, (self[:],)


def cell_text(cell: object) -> str:
    """A Python value as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return "" if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "backslashreplace")
    return "" if is_missing(cell) else str(cell)


def is_missing(cell: object) -> bool:
    """Whether a Python value is None or one of the missing values of pandas and NumPy. No text is."""
    return cell is None or (not isinstance(cell, str) and str(cell) in _NOT_THERE)


def text_column(cells: Sequence[object]) -> Column:
    """Half a surrogate pair, which JSON and Python allow and Arrow does not, becomes a question mark."""
    return pa.array([cell_text(cell).encode("utf-8", "replace") for cell in cells], pa.string())


def column_of(cells: Any) -> Column:
    """Turn a list, an array or a series into a column. Cells of mixed types become text."""
    if hasattr(type(cells), "to_arrow"):  # Polars
        cells = cells.to_arrow()
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return simplified(cells)
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return text_column(list(cells))
    return simplified(column)


def simplified(column: Column | pa.ChunkedArray) -> Column:
    """One array of a type that a table holds."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        return simplified(column.dictionary).take(column.indices)
    stored = column.type
    if pa.types.is_integer(stored) or pa.types.is_boolean(stored):
        return column
    if pa.types.is_floating(stored):
        return column if stored == pa.float32() else column.cast(pa.float64())
    if pa.types.is_duration(stored):
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), _TICKS_PER_SECOND[stored.unit])
    if pa.types.is_nested(stored):
        return text_column(column.to_pylist())
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        return column.cast(pa.binary())


def is_text(column: Column) -> bool:
    """Whether a column holds text or raw bytes, and not numbers or flags."""
    return pa.types.is_string(column.type) or pa.types.is_binary(column.type)


def as_text(column: Column) -> Column:
    """Every cell as text, a missing one as the empty text."""
    if pa.types.is_binary(column.type):
        return text_column(column.to_pylist())
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column.cast(pa.float64()))
    texts = column.cast(pa.string())
    return pc.fill_null(texts, "") if texts.null_count else texts


def may_hold(column: Column, character: str) -> bool:
    """A quick test on the bytes behind a text column. It is never false if some cell has the character."""
    characters = column.buffers()[2] if pa.types.is_string(column.type) else None
    return characters is not None and character.encode() in characters.to_pybytes()


def flattened(name: str, column: Column | pa.ChunkedArray) -> Iterator[tuple[str, Column]]:
    """A record's fields become `name.field`, and a list of numbers `name.0`, `name.1` and so on."""
    if pa.types.is_nested(column.type) and isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_struct(column.type):
        for field, inner in zip(column.type, column.flatten(), strict=True):
            yield from flattened(f"{name}.{field.name}", inner)
    elif _holds_number_lists(column.type):
        yield from _list_positions(name, column)
    else:
        yield name, simplified(column)


def _holds_number_lists(stored: pa.DataType) -> bool:
    if not isinstance(stored, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return pa.types.is_integer(stored.value_type) or pa.types.is_floating(stored.value_type)


def _list_positions(name: str, lists: Column) -> Iterator[tuple[str, Column]]:
    """A column for each position; where a list is shorter, the cell is missing."""
    lengths = np.from_dlpack(pc.fill_null(pc.list_value_length(lists), 0)).astype(np.int64)
    starts = np.cumsum(lengths) - lengths
    numbers = simplified(lists.flatten())
    width = min(lengths.max(initial=0), MAX_LIST_LENGTH)
    require_mostly_filled(len(lists), width, len(numbers))
    for position in range(width):
        yield f"{name}.{position}", numbers.take(pa.array(starts + position, mask=lengths <= position))


def require_mostly_filled(n_rows: int, n_columns: int, n_filled: int) -> None:
    """Records that share few fields would make a table far larger than they are."""
    if n_rows * n_columns > MAX_ABSENT_CELLS + 20 * n_filled:
        raise StockadeError(
            f"The records have {n_columns:,} different fields, and each has few; keep the fields that they share."
        )


def joined(parts: Sequence[Column]) -> Column:
    """Join the parts of a column end to end. Parts that differ in type are joined as numbers, or else as text."""
    types = {part.type for part in parts}
    if len(types) == 1 and types != {pa.null()}:
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
    types = {part.type for part in parts if part.null_count < len(part)}
    if len(types) > 1 and types <= {pa.int8(), pa.int64(), pa.float32(), pa.float64()}:
        widest = pa.int64() if types == {pa.int8(), pa.int64()} else pa.float64()
        return pa.concat_arrays([part.cast(widest, safe=False) for part in parts])
    if len(types) > 1:
        return pa.concat_arrays([as_text(part) for part in parts])
    stored = types.pop() if types else pa.string()
    parts = [part if part.type == stored else pa.nulls(len(part), stored) for part in parts]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
