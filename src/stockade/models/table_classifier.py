"""The input of estimators that take blanks and categories: dataframes, read as a saved model's file reads them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from stockade.core.arrays import Array, Matrix, dense, is_sparse
from stockade.core.byte_table import BLANK, ByteTable
from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.core.threats.columns import Columns, default_names
from stockade.formats.table.coding import Categories, Coding, blanks_note
from stockade.formats.table.columns import cell_text
from stockade.formats.table.forms import Form, category_codes, declared_categories, holds_categories
from stockade.formats.table.frames import FEW_ROWS, is_dataframe
from stockade.formats.table.table import IN_MEMORY, Table
from stockade.models.base import Classifier, canonical
from stockade.models.drift import TrainingSummary

MAX_CODE = 100_000

_MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}
_coding_of = lru_cache(maxsize=8)(Coding)  # making one takes longer than scoring a row


class TrainingTable(NamedTuple):
    """The arguments of `fit`, checked."""

    values: Matrix  # of shape (rows, features); a category is its position in `levels`, and a blank is NaN
    y: Array
    levels: tuple[tuple[object, ...], ...]  # for each column, as text; empty for one of numbers
    form: Form | None  # the way back from `values`, if X was a dataframe


class TableClassifier(Classifier):
    """A classifier whose X may have blanks, and may be a dataframe with columns of words."""

    categorical_features: Sequence[int | str] | Array | None = None
    summary_: TrainingSummary | None = None  # by which a scan with its saved file sees drift
    takes_raw_values: ClassVar[bool] = True

    def _training_table(self, X: Any, y: Any, *, types_decide: bool = False) -> TrainingTable:
        """Check X and y, note the columns' names, and find each column's categories.

        A column of text that is mostly numbers is read as numbers, unless `types_decide`, as it must where
        another library's classifier sees the same dataframe.
        """
        if isinstance(X, ByteTable):  # from our own reader, which has checked it
            marked = _marked_columns(self.categorical_features, default_names(X.shape[1]))
            self.n_features_in_ = X.shape[1]
            counts = [
                codes[codes != BLANK].max(initial=0) + 1 if is_marked else 0
                for codes, is_marked in zip(X.codes.T, marked, strict=True)
            ]
            levels = tuple(tuple(map(str, range(count))) for count in counts)
            return TrainingTable(X, y, levels, None)
        if not is_dataframe(X):
            values, y = validate_data(self, X, y, **_MATRIX | {"dtype": [np.float64, np.float32]})  # with no copy
            marked = _marked_columns(self.categorical_features, default_names(values.shape[1]))
            return TrainingTable(canonical(values), y, _code_levels(values, marked), None)
        table = _flat_table(X)
        marked = _marked_columns(self.categorical_features, table.names)
        values = np.empty(X.shape)
        cells_by_text: list[dict[str, Any]] = []
        for position in range(X.shape[1]):
            is_categorical = marked[position] or _holds_words(table, position, types_decide)
            cells = category_codes(table, position)[1] if is_categorical else ()
            cells_by_text.append({cell_text(cell): cell for cell in cells if cell != ""})
            if cells_by_text[position]:
                values[:, position] = Categories(list(cells_by_text[position])).read(table, position)
            else:
                values[:, position] = table.numbers(position, thousands=",").values
        values, y = validate_data(self, values, y, **_MATRIX)
        validate_data(self, X, skip_check_array=True)  # notes the columns' names
        form = Form.of(table, [list(cells.values()) for cells in cells_by_text])
        return TrainingTable(values, y, tuple(map(tuple, cells_by_text)), form)

    def checked(self, X: Any) -> Matrix:
        """X as the matrix that `scorer_` takes. An unknown category, or a word where a number belongs, is a blank."""
        if not hasattr(self, "scorer_"):
            check_is_fitted(self, "scorer_")
        notes: list[str] = []
        values = self._frame_values(X, notes) if is_dataframe(X) else self._matrix_values(X, notes)
        audience().notes(notes)
        return values

    def _matrix_values(self, X: Any, notes: list[str]) -> Matrix:
        values = canonical(validate_data(self, X, reset=False, **_MATRIX))
        notes += blanks_note(self.columns_, _unexpected_blanks(values, self.columns_), IN_MEMORY)
        return values

    def _frame_values(self, X: Any, notes: list[str]) -> Array:
        """scikit-learn's checks take far longer than scoring a row, so a frame gets them only if they may object."""
        table = _flat_table(X)
        if not hasattr(self, "feature_names_in_") or list(table.names) != self.feature_names_in_.tolist():
            validate_data(self, X, reset=False, skip_check_array=True)
        if table.grid is not None and table.grid.dtype.kind in "biuf" and not any(self.columns_.levels):
            values = np.asarray(table.grid, np.float64)
            notes += blanks_note(self.columns_, _unexpected_blanks(values, self.columns_), IN_MEMORY)
        else:
            values = _coding_of(self.columns_).values(table, np.arange(len(table.names)), notes)
        if 0 < len(values) <= FEW_ROWS and not np.isinf(values).any():
            return values
        return check_array(values, input_name="X", **_MATRIX)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _flat_table(X: Any) -> Table:
    table = Table.from_python(X)
    if len(table.names) != X.shape[1]:
        raise StockadeError("X has a column of lists or records; give each of their fields a column.")
    return table


def _unexpected_blanks(X: Matrix, columns: Columns) -> list[int]:
    if not np.isnan((X.data if is_sparse(X) else X).sum()):  # the quicker test
        return []
    return np.flatnonzero(columns.with_blanks_of(X).blank & ~columns.blank).tolist()


def _holds_words(table: Table, position: int, types_decide: bool) -> bool:
    if types_decide:
        return holds_categories(table, position)
    return declared_categories(table, position) is not None or not table.is_numeric(position)


def _marked_columns(chosen: Sequence[int | str] | Array | None, names: Sequence[str]) -> Array:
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


def _code_levels(X: Matrix, marked: Array) -> tuple[tuple[object, ...], ...]:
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
