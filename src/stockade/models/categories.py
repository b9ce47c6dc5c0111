"""Dataframes that hold words, as matrices in which a category is its place in a list and a blank is NaN."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from stockade.core.arrays import Array, Matrix, dense
from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import word_for

Levels: TypeAlias = tuple[tuple[object, ...], ...]  # for each column; empty for one of numbers

MAX_CODE = 100_000
FEW_ROWS = 32
_PLAIN_CELLS = frozenset({float, int, bool, str, type(None)})
_BLANKS = {"", "nan", "None", "<NA>", "NaT"}


def is_frame(X: object) -> bool:
    # pandas builds `dtypes` anew whenever an instance is asked for it.
    return hasattr(X, "columns") and (hasattr(type(X), "dtypes") or hasattr(X, "dtypes"))


def marked_columns(chosen: Sequence[int | str] | Array | None, names: Sequence[str]) -> Array:
    """A mask of the columns that `categorical_features` gives as names, positions or a mask."""
    wanted = np.asarray([] if chosen is None else chosen)
    if wanted.dtype.kind == "b" and wanted.shape == (len(names),):
        return wanted
    places: dict[object, int] = {key: place for place, name in enumerate(names) for key in (name, place)}
    if wanted.dtype.kind == "b" or any(key not in places for key in wanted.tolist()):
        raise StockadeError(
            f"categorical_features is {quote_some(wanted)}; give names, positions or a mask of the columns."
        )
    return np.isin(np.arange(len(names)), [places[key] for key in wanted.tolist()])


def frame_levels(frame: Any, marked: Array) -> Levels:
    """A column has categories if it is `marked`, if its type says so, or if most of its cells are not numbers."""
    levels = []
    for name, dtype, is_marked in zip(frame.columns, frame.dtypes, marked, strict=True):
        cells = np.asarray(frame[name])
        declared = getattr(dtype, "categories", None)
        if declared is not None and hasattr(declared, "dtype"):
            own = [word_for(cell) for cell in declared]  # in pandas' order, which LightGBM and XGBoost go by
        elif is_marked or cells.dtype.kind not in "biuf":
            words = [word for word in map(word_for, cells.tolist()) if word not in _BLANKS]
            numeric = not is_marked and 2 * np.isnan(_numbers(words)).sum() <= len(words)
            own = [] if numeric else sorted(set(words))
        else:
            own = []
        levels.append(tuple(own))
    return tuple(levels)


def code_levels(X: Matrix, marked: Array) -> Levels:
    """The categories of a matrix whose marked columns hold codes already."""
    levels: list[tuple[object, ...]] = [()] * X.shape[1]
    for position in np.flatnonzero(marked):
        codes = np.nan_to_num(dense(X[:, [position]]))
        if not ((codes >= 0) & (codes < MAX_CODE) & (codes == codes.round())).all():
            raise StockadeError(
                f"Column {position} is categorical, so it must hold whole numbers from 0 to {MAX_CODE - 1:,}; "
                "encode it, or pass a dataframe."
            )
        levels[position] = tuple(map(str, range(int(codes.max()) + 1)))
    return tuple(levels)


def encode_frame(frame: Any, levels: Levels) -> Array:
    """An unknown category, or a word where a number belongs, counts as a blank."""
    if 0 < len(frame) <= FEW_ROWS and (X := _encode_by_row(frame, levels)) is not None:
        return X
    if not any(levels) and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        return np.asarray(frame, np.float64)
    X = np.empty(frame.shape, order="F")
    for position, (name, own) in enumerate(zip(frame.columns, levels, strict=True)):
        column = frame[name]
        if own:
            X[:, position] = _column_codes(column, own)
        else:
            cells = np.asarray(column)
            X[:, position] = cells if cells.dtype.kind in "biuf" else _numbers(cells.tolist())
    return X


def _encode_by_row(frame: Any, levels: Levels) -> Array | None:
    """Taking one column from a frame costs more than scoring a row, so all go at once. None if any cell is odd."""
    if hasattr(frame, "iloc"):
        cells = frame.to_numpy(object, copy=True)
    elif hasattr(frame, "rows"):  # Polars
        cells = np.array(frame.rows(), object)
    else:
        return None
    if cells.shape[1:] != (len(levels),) or not _PLAIN_CELLS.issuperset(map(type, cells.flat)):
        return None
    for position in compress(range(len(levels)), levels):
        cells[:, position] = _codes(cells[:, position], levels[position])
    try:
        return cells.astype(np.float64)
    except ValueError:
        return None


def _column_codes(column: Any, own: Sequence[object]) -> Array:
    """Each distinct cell is looked up once, unless cells of any type may be there, of which True equals 1."""
    if not hasattr(column, "factorize") or column.dtype == object:
        return _codes(np.asarray(column), own)
    places, distinct = column.factorize(use_na_sentinel=False)
    return _codes(np.asarray(distinct), own)[places]


def _codes(cells: Array, own: Sequence[object]) -> Array:
    codes = dict(zip(own, range(len(own)), strict=True))
    return np.array([codes.get(word_for(cell), np.nan) for cell in cells.tolist()], np.float64)


@dataclass(frozen=True, eq=False)
class FrameDecoder:
    """The way back from `encode_frame`, for a classifier that was fitted on the frame itself."""

    frame_type: type
    cells: dict[Any, Array | None]  # per column: each category's cell as the user had it, then a blank
    declared: dict[Any, Any]  # the types of pandas' categorical columns

    @classmethod
    def of(cls, frame: Any, encoded: Array, levels: Levels) -> "FrameDecoder":
        cells: dict[Any, Array | None] = dict.fromkeys(frame.columns)
        for name, codes, own in zip(frame.columns, encoded.T, levels, strict=True):
            if own:
                known = ~np.isnan(codes)
                originals = np.array([*own, None], object)
                originals[codes[known].astype(int)] = np.asarray(frame[name])[known]
                cells[name] = originals
        typed = zip(frame.columns, frame.dtypes, strict=True)
        return cls(type(frame), cells, {name: dtype for name, dtype in typed if str(dtype) == "category"})

    @property
    def levels(self) -> dict[int, list[Any]]:
        """The categories as the user had them, by their column's position."""
        return {place: cells[:-1].tolist() for place, cells in enumerate(self.cells.values()) if cells is not None}

    def decode(self, X: Array) -> Any:
        columns = {
            name: values if cells is None else cells[np.nan_to_num(values, nan=-1).astype(int)].tolist()
            for (name, cells), values in zip(self.cells.items(), X.T, strict=True)
        }
        frame = self.frame_type(columns)
        return frame.astype(self.declared) if self.declared else frame


def _numbers(cells: Sequence[Any]) -> Array:
    def number(cell: Any) -> float:
        try:
            return float(cell)
        except (TypeError, ValueError):
            return np.nan

    return np.fromiter(map(number, cells), np.float64, len(cells))
