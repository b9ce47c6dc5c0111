"""Making a `TextTarget` of a user's text pipeline, on a list of texts or on a table with text columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import FeatureUnion, Pipeline

from stockade.auditing.words.edits import EditableTexts
from stockade.auditing.words.outcomes import NO_COLUMNS
from stockade.auditing.words.target import MixedRows, TextTarget
from stockade.core.errors import StockadeError, quote_some
from stockade.core.threats.model import ThreatModel
from stockade.foreign.base import ColumnFacts, Rows
from stockade.foreign.inputs import Inputs, ModelColumns
from stockade.foreign.unwrapped import UnwrappedModel
from stockade.foreign.verdict_rule import VerdictRule
from stockade.formats.table.forms import ColumnForm, Form, coded, python_cells
from stockade.formats.table.table import Table

SAMPLE_ROWS = 256
MAX_CATEGORIES = 200  # a column of words with more is an identifier, and is left as it is
_WRAPPED = ("best_estimator_", "estimator_", "estimator")


def _parts(model: object) -> Iterator[object]:
    """The model and everything nested in it, in the order in which rows reach them."""
    yield model
    inner: list[object] = []
    if isinstance(model, Pipeline):
        inner = [step for _, step in model.steps]
    elif isinstance(model, FeatureUnion):
        inner = [step for _, step in model.transformer_list]
    elif isinstance(model, ColumnTransformer):
        inner = [step for _, step, _ in getattr(model, "transformers_", ())]
    else:
        inner = [getattr(model, name) for name in _WRAPPED if name in getattr(model, "__dict__", ())][:1]
    for step in inner:
        yield from _parts(step)


def reads_text(model: object) -> bool:
    return any(isinstance(part, CountVectorizer | HashingVectorizer) for part in _parts(model))


def vectorised_columns(model: object) -> list[str | int]:
    """The columns that a ColumnTransformer hands to a vectorizer, by name or by position."""
    split = next((part for part in _parts(model) if isinstance(part, ColumnTransformer)), None)
    chosen = [columns for _, step, columns in getattr(split, "transformers_", ()) if reads_text(step)]
    return list(dict.fromkeys(column for columns in chosen for column in np.ravel(columns).tolist()))


def _vocabulary(model: object) -> list[str]:
    """The single words that the model's vectorizers know."""
    counters = [part for part in _parts(model) if isinstance(part, CountVectorizer) and part.analyzer == "word"]
    return [word for counter in counters for word in getattr(counter, "vocabulary_", ()) if " " not in word]


def is_texts(X: Any) -> bool:
    """Whether X is one text for each row: a list, an array or a series of strings."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return is_flat and len(X) > 0 and isinstance(next(iter(X)), str)


def text_target(
    model: UnwrappedModel,
    X: Any,
    y: object,
    threat: ThreatModel | None,
    pos_label: object,
    threshold: float | None,
    text: Sequence[str | int],
) -> TextTarget:
    """`text` names the text columns of a table. It is empty where X is the texts themselves."""
    rows = _TableOfTexts(X, text) if text else _Texts(X)
    n_rows = len(next(iter(rows.texts.values())))
    if y is None or np.size(np.asarray(y)) != n_rows:
        raise StockadeError(f"X has {n_rows:,} rows; give y with one label for each, or name the label column.")
    vocabulary = _vocabulary(model.model)
    texts = [EditableTexts(name, own, vocabulary) for name, own in rows.texts.items()]
    sample = np.arange(0, n_rows, max(1, n_rows // SAMPLE_ROWS))
    unedited = MixedRows(
        sample, rows.cells[sample], [[column.texts[row] for row in sample.tolist()] for column in texts]
    )
    rule = VerdictRule(model, y, pos_label, threshold, rows.feed(unedited))

    def asking(question: Callable[[Rows], Any]) -> Callable[[MixedRows], Any]:
        return lambda mixed: question(rows.feed(mixed))

    return TextTarget(
        name=rule.name,
        texts=texts,
        malicious=rule.malicious,
        threat=threat or ThreatModel(),
        flags=asking(rule.flags),
        margins=asking(rule.margins) if rule.has_margins else None,
        outputs=asking(rule.outputs) if rule.has_outputs else None,
        restore=rows.restore,
        cells=rows.cells,
        columns=rows.columns,
        ranges_from_rows=True,
        threshold=rule.threshold,
        caveats=tuple(rule.caveats),
    )


def _checked_texts(cells: Any, name: str) -> list[str]:
    texts = list(cells)
    odd = next((position for position, text in enumerate(texts) if not isinstance(text, str)), None)
    if odd is not None:
        raise StockadeError(f"{name} holds {texts[odd]!r} at position {odd}, where a text belongs; fill it with ''.")
    return list(map(str, texts))


class _Texts:
    """X is one text for each row."""

    columns = NO_COLUMNS

    def __init__(self, X: Any) -> None:
        self._X = X
        self.texts = {"text": _checked_texts(X, "X")}
        self.cells = np.empty((len(X), 0))

    def restore(self, rows: MixedRows) -> Any:
        X = self._X
        if isinstance(X, list | tuple):
            return rows.texts[0]
        if isinstance(X, np.ndarray):
            return np.array(rows.texts[0], object)
        return type(X)(rows.texts[0]).rename(X.name)  # a series of pandas or Polars

    feed = restore


class _TableOfTexts:
    """X has text columns, and perhaps others that an attacker can edit too."""

    def __init__(self, X: Any, text: Sequence[str | int]) -> None:
        table = Table.from_python(X)
        if table.given is not None and table.given.library == "numpy":
            raise StockadeError("A text column needs a table with named columns; give a dataframe, or a list of texts.")
        self._text_places = [_place(table, column) for column in text]
        self.texts = {table.names[place]: column_texts(table, place) for place in self._text_places}
        self._values, self._form = coded(table, dict.fromkeys(self._text_places, ()))
        self._other_places = [
            place
            for place, column in enumerate(self._form.columns)
            if place not in self._text_places and len(column.levels) <= MAX_CATEGORIES
        ]
        self.cells = self._values[:, self._other_places]
        self.columns = NO_COLUMNS
        if self._other_places:
            others = ModelColumns.of(table.select(self._other_places), None, None)
            self.columns = Inputs.of(others, ColumnFacts(), {}).columns

    def restore(self, rows: MixedRows) -> Rows:
        return self._built(rows, self._form)

    def feed(self, rows: MixedRows) -> Rows:
        return self._built(rows, self._form.for_estimators({}, keeps_precision=False))

    def _built(self, rows: MixedRows, form: Form) -> Rows:
        """Each edited text is a category of its own."""
        values = self._values[rows.numbers]
        values[:, self._other_places] = rows.cells
        values[:, self._text_places] = np.arange(len(values))[:, None]
        columns = list(form.columns)
        for place, texts in zip(self._text_places, rows.texts, strict=True):
            columns[place] = ColumnForm(columns[place].key, np.dtype(object), levels=tuple(texts))
        return replace(form, columns=tuple(columns)).rows(values)


def column_texts(table: Table, position: int) -> list[str]:
    """In a file an empty cell is an empty text. In a dataframe it is an error, as it would be for the model."""
    if table.given is None:
        return table.texts(position)
    return _checked_texts(python_cells(table, position), f"Column {table.names[position]!r}")


def _place(table: Table, column: str | int) -> int:
    names = table.names
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, int) and -len(names) <= column < len(names):
        return column % len(names)
    raise StockadeError(f"X has no text column {column!r}; its columns are {quote_some(names, 8)}.")
