"""Auditing a model that Stockade did not train, on labelled rows that are read by the same rules as for its own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from stockade.api.audited import AuditedModel, identity_of
from stockade.auditing.attacks import Attacker
from stockade.auditing.edited_rows import edited_table
from stockade.auditing.record import Audit, Deferred
from stockade.auditing.run import run_audit, with_figures_of_all
from stockade.auditing.target import Target
from stockade.auditing.words.target import TextTarget, audit_texts
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.core.progress import report_progress
from stockade.core.threats.model import ThreatModel
from stockade.detector.sources import TABLE_OPTIONS, Sources, as_tables, as_texts
from stockade.foreign.column_types import takes_categories
from stockade.foreign.reading import ModelReading
from stockade.foreign.target import estimator_target
from stockade.foreign.text_models import column_texts, is_texts, reads_text, text_target, vectorised_columns
from stockade.foreign.unwrapped import UnwrappedModel
from stockade.foreign.verdict_rule import classes_of_scores
from stockade.formats.table.cells import BLANK, Words
from stockade.formats.table.forms import shaped_like
from stockade.formats.table.frames import is_dataframe, library_of
from stockade.formats.table.labels import MALICIOUS_WORDS, Labels, fold_label, malicious_position
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table
from stockade.models.tiers.thresholds import cut_for_rate


@dataclass(frozen=True, eq=False)
class ForeignRows:
    """X as the model takes it, and y in the model's own classes."""

    X: Any
    y: Array
    pos_label: object  # None leaves it to the model
    labels: Array  # each row's label as the user wrote it
    table: Table | None = None  # the whole table, where the rows came from files or hold their own labels
    used: Sequence[int] = ()  # the positions there of the columns of X

    def sample_if_large(self) -> Array | None:
        """The positions of a sample with both classes. None if X is small enough to be read whole."""
        is_dense = isinstance(self.X, np.ndarray) and self.X.ndim == 2
        if not (is_dense or is_dataframe(self.X) or isinstance(self.X, Table)):
            return None
        table = Table.from_python(self.X)
        return table.sample_rows(self.y == self.y[0]) if table.is_large and len(table) == len(self.y) else None

    def take(self, rows: Array) -> "ForeignRows":
        X = self.X[rows] if isinstance(self.X, np.ndarray) else Table.from_python(self.X).take(rows)
        table = self.table.take(rows) if self.table else None
        return replace(self, X=X, y=self.y[rows], labels=self.labels[rows], table=table)


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditedForeignModel(AuditedModel):
    """An estimator, a booster, a model file of another library, a text pipeline or a function."""

    model: UnwrappedModel
    rows: ForeignRows
    threshold: float | None
    text: Sequence[str | int]  # the text columns that the user named
    from_file: bool

    @classmethod
    def of(cls, model: object, options: Mapping[str, Any], threat: ThreatModel | None, threshold: float | None) -> Self:
        """X goes to the model as it is, unless it is in files or holds its own labels."""
        unwrapped = UnwrappedModel.of(model)
        X = options["X"]
        text = [] if options["text"] is None else np.ravel(np.array(options["text"], object)).tolist()
        reading = ("label", "ignore", "header", "malicious", "benign")
        if _names_files(X, options["y"]) or any(options[name] is not None for name in reading):
            sources = Sources.of({**options, "tables": as_tables(X), "text": None})
            rows = rows_of_tables(unwrapped, sources, has_text=bool(text) or reads_text(unwrapped.model))
        else:
            positive, negative = (as_texts(options[side]) for side in ("positive", "negative"))
            rows = rows_as_given(unwrapped, X, options["y"], positive, negative)
        return cls(
            identity=identity_of(model),
            given=X,
            threat=threat,
            model=unwrapped,
            rows=_facing_the_model(unwrapped, rows),
            threshold=threshold,
            text=text,
            from_file=isinstance(model, str | os.PathLike),
        )

    @cached_property
    def _sample(self) -> Array | None:
        """The rows that stand for a table which is too large to hold as one matrix."""
        rows = self.rows
        has_text = self.text or reads_text(self.model.model)
        return None if has_text else rows.sample_if_large()

    @cached_property
    def _attacked(self) -> ForeignRows:
        return self.rows if self._sample is None else self.rows.take(self._sample)

    def _judged_in_blocks(self) -> tuple[Array, Array | None]:
        """The library's verdicts on all rows of a large table, and its outputs if it has any."""
        flagged = []
        outputs = []
        for span, _ in Table.from_python(self.rows.X).blocks():
            block = self.rows.take(np.arange(span.start, span.stop))
            reading = ModelReading.of(self.model, block.X, block.y, block.pos_label, self.threshold)
            flagged.append(reading.flagged)
            if reading.rule.has_outputs:
                outputs.append(reading.outputs(reading.inputs.values))
            report_progress("Scoring the rows", span.stop, len(self.rows.y))
        return np.concatenate(flagged), np.concatenate(outputs) if outputs else None

    @property
    def _sign(self) -> int:
        """Outputs times this favour the malicious class. A bare model's speak for 1, even where 0 is malicious."""
        return -1 if self.model.knows_no_labels and self.rows.pos_label != 1 else 1

    @cached_property
    def _target(self) -> Target | TextTarget:
        rows = self._attacked
        X = rows.X
        vectorised = vectorised_columns(self.model.model)
        text = self.text or vectorised
        if reads_text(self.model.model) and not vectorised and (is_dataframe(X) or isinstance(X, Table | Mapping)):
            X = _only_text(Table.from_python(X), text)
            text = ()
        if text or is_texts(X):
            return text_target(self.model, X, rows.y, self.threat, rows.pos_label, self.threshold, text)
        return estimator_target(self.model, X, rows.y, self.threat, rows.pos_label, self.threshold)

    @property
    def malicious(self) -> Array:
        return np.isin(self.rows.y, np.unique(self._attacked.y[self._target.malicious]))

    @property
    def notes(self) -> list[str]:
        return list(self.rows.table.notes) if self.rows.table else []

    def target(self) -> Target:
        if isinstance(self._target, TextTarget):
            raise StockadeError("Text has no gradient to follow; leave out the surrogate.")
        return self._target

    def audit(self, attacker: Attacker) -> Audit:
        target = self._target
        origin: Literal["estimator", "file", "function", "text"]
        if isinstance(target, TextTarget):
            audit = audit_texts(target, attacker)
            origin = "text"
        else:
            audit = run_audit(target, attacker)
            origin = "file" if self.from_file else "function" if self.model.bare else "estimator"
        table = self._attacked.table
        described = replace(
            audit.with_families(self._attacked.labels[audit.rows]),
            identity=self.identity,
            origin=origin,
            sources=tuple(map(table.place, audit.rows)) if table else (),
            rebuild=Deferred(lambda: self._evaded_rows(audit)),
        )
        if self._sample is None:
            return described
        flagged, outputs = self._judged_in_blocks()
        ranking = flagged * 1.0 if outputs is None else self._sign * outputs
        return with_figures_of_all(described, self._sample, ranking, flagged, self.malicious)

    def _evaded_rows(self, audit: Audit) -> Any:
        table = self._attacked.table
        target = self._target
        if table and isinstance(target, Target):
            # A file without a header has its features named by their place among the features.
            positions = (
                [table.find(name, "the model") for name in audit.columns.names] if table.has_header else self.rows.used
            )
            return shaped_like(self.given, edited_table(audit, table, np.array(positions), target.values))
        edited = audit.evaded_rows()
        given: Any = self.given
        if library_of(edited) == library_of(given) == "pandas":
            evaded = audit.rows[audit.evaded]
            if table or self._sample is not None:
                evaded = self._attacked.X.row[evaded] - 1
            edited = edited.set_axis(given.index[evaded])
        return edited

    def at_false_positive_rate(self, rate: float) -> Self:
        target: Any = self._target  # each of the two takes its own form of rows
        if target.outputs is None:
            raise StockadeError(f"{target.name} gives only labels, so its false-positive rate cannot be matched.")
        outputs: Any = target.over_rows(target.outputs) if self._sample is None else self._judged_in_blocks()[1]
        threshold = self._sign * cut_for_rate(self._sign * outputs[~self.malicious], rate)
        if outputs.min() >= 0 and outputs.max() <= 1:
            threshold = float(np.clip(threshold, 1e-300, 1 - 1e-15))
        return replace(self, threshold=threshold)


def _names_files(X: object, y: Any) -> bool:
    """A list of strings is texts, unless it starts with the name of a file and y has no label for each string."""
    if not isinstance(X, list | tuple) or not X:
        return isinstance(X, str | os.PathLike)
    has_label_for_each = y is not None and np.size(np.asarray(y)) == len(X)
    return isinstance(X[0], str | os.PathLike) and os.path.isfile(X[0]) and not has_label_for_each  # noqa: PTH113


def _only_text(table: Table, text: Sequence[str | int]) -> list[str]:
    """The one column of a table that a pipeline of plain texts is to read."""
    wanted = [position for position, name in enumerate(table.names) if not text or name in map(str, text)]
    if len(wanted) != 1:
        names = quote_some(table.names)
        raise StockadeError(f"This model reads one text for each row; say which of {names} holds it, with text=.")
    return column_texts(table, wanted[0])


def rows_as_given(
    model: UnwrappedModel, X: object, y: object, positive: Sequence[str], negative: Sequence[str]
) -> ForeignRows:
    """X and y from Python. Where the labels do not say which is malicious, it is the model's second class."""
    if X is None or y is None:
        raise StockadeError("Give rows as X with their labels as y, or a table with label=.")
    labels = np.ravel(np.asarray(y))
    words = Table.from_python({"y": labels}).words(0)
    try:
        classes = _in_model_classes(model, "y", words, positive, negative)
    except StockadeError:
        if positive or negative or model.knows_no_labels:
            raise
        return ForeignRows(X, labels, None, labels)
    if not classes.labelled.all():
        raise StockadeError(f"y has no usable label at position {classes.labelled.argmin()}; give one for each row.")
    if model.classes is None and not model.bare:  # it predicts labels like those of y, and lists none
        malicious = labels[classes.y == classes.malicious]
        return ForeignRows(X, labels, malicious[0] if len(malicious) else None, labels)
    return ForeignRows(X, classes.y, classes.malicious, labels)


def rows_of_tables(model: UnwrappedModel, sources: Sources, has_text: bool = False) -> ForeignRows:
    """Files, or a table that holds its own labels. For a model of categories or text, cells stay as written."""
    sources.honour_only(*TABLE_OPTIONS, "y", reading="another library's model")
    if sources.y is not None and sources.label is not None:
        raise StockadeError("Give the labels as y or name their column with label, not both.")
    names = model.names or ()
    verbatim = (lambda outline: range(len(outline.names))) if has_text or takes_categories(model) else None
    table = read_tables(sources.tables, sources.header, [sources.label or "", *names], verbatim).covering(names)
    unused = [table.find(column, "--ignore") for column in sources.ignore]
    used = [position for position in range(len(table.names)) if position not in unused]
    if sources.y is not None:
        rows = rows_as_given(model, table.select(used), sources.y, sources.positive, sources.negative)
        return replace(rows, table=table, used=used)

    label = "label" if table.omits_zeros else sources.label
    if label is None:
        raise StockadeError("Name the label column with --label, by name or by position (-1 is the last).")
    position = table.find(label, "the label")
    words = table.words(position)
    classes = _in_model_classes(model, table.names[position], words, sources.positive, sources.negative)
    kept = np.flatnonzero(classes.labelled)
    if len(kept) < len(table):
        first = table.place(int(classes.labelled.argmin()))
        audience().notes([f"Rows without a label are left out: {len(table) - len(kept):,}, the first at {first}"])
        table = table.take(kept)
    used = [other for other in used if other != position]
    labels = words.mapped(words.texts)[kept]
    return ForeignRows(table.select(used), classes.y[kept], classes.malicious, labels, table, used)


def _facing_the_model(model: UnwrappedModel, rows: ForeignRows) -> ForeignRows:
    """A booster forgets its labels. One fitted on words scores the later of them, which may well be "normal".

    If the words are in that order and the benign rows score higher, its low scores are taken for malicious.
    """
    if not (model.is_booster and model.knows_no_labels):
        return rows
    malicious = set(map(str, rows.labels[rows.y == rows.pos_label]))
    benign = set(map(str, rows.labels[rows.y != rows.pos_label]))
    if len(malicious) != 1 or len(benign) != 1 or min(malicious) > min(benign):
        return rows
    sample = rows.sample_if_large()
    tried = rows if sample is None else rows.take(sample)
    if not ModelReading.of(model, tried.X, tried.y, tried.pos_label).has_reversed_scores:
        return rows
    audience().notes([f"The model's scores rise for {min(benign)!r}, so low ones count as malicious."])
    return replace(rows, y=(rows.y != rows.pos_label).astype(int), pos_label=0)


class _ModelClasses(NamedTuple):
    """The rows' labels, as the model would say them."""

    y: Array  # where `labelled`
    labelled: Array
    malicious: object


def _in_model_classes(
    model: UnwrappedModel, column: str, words: Words, positive: Sequence[str], negative: Sequence[str]
) -> _ModelClasses:
    """Labels that are the model's own classes stay so. Others, such as the names of attacks, are sorted into two."""
    present = {fold_label(text) for text in words.texts} - BLANK - {"nan"}
    classes = model.classes
    if classes is None:
        classes = classes_of_scores("-1" in present and present <= {"-1", "1"})
    if len(classes) != 2:
        raise StockadeError(f"The audit needs two classes, but there are {quote_some(classes)}; use a binary model.")
    names = list(map(fold_label, classes.tolist()))
    trained_against = getattr(model.final.model, "malicious_class_", None)
    if present <= set(names):
        if not (positive or negative) and trained_against is not None:
            positive = [str(trained_against)]
        labels = Labels.choose(column, Words(names, np.arange(2)), positive, negative)
        malicious = names.index(labels.malicious[0])
    else:
        if not (positive or negative) and present <= MALICIOUS_WORDS:
            positive = sorted(present)
        labels = Labels.choose(column, words, positive, negative, both=False)
        malicious = malicious_position(classes, trained_against)
    sides = labels.classes(words)
    y = classes[np.where(sides > 0, malicious, 1 - malicious)]
    return _ModelClasses(y, sides >= 0, classes.tolist()[malicious])
