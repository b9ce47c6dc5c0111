"""Auditing a model that Stockade did not train."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from stockade.api.audited import AuditedModel, identity_of
from stockade.api.foreign_rows import ForeignRows, read_foreign_rows
from stockade.auditing.attacks import Attacker
from stockade.auditing.edited_rows import edited_table
from stockade.auditing.record import Audit, Deferred
from stockade.auditing.run import run_audit, with_figures_of_all
from stockade.auditing.target import Target
from stockade.auditing.words.target import TextTarget, audit_texts
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.progress import report_progress
from stockade.core.threats.model import ThreatModel
from stockade.foreign.reading import ModelReading
from stockade.foreign.target import estimator_target
from stockade.foreign.text_models import column_texts, is_texts, reads_text, text_target, vectorised_columns
from stockade.foreign.unwrapped import UnwrappedModel
from stockade.formats.table.forms import shaped_like
from stockade.formats.table.frames import is_dataframe, library_of
from stockade.formats.table.table import Table
from stockade.models.tiers.thresholds import cut_for_rate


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
        """Open the model and read its rows. `options` are the keywords of `stockade.audit`."""
        unwrapped = UnwrappedModel.of(model)
        text = [] if options["text"] is None else np.ravel(np.array(options["text"], object)).tolist()
        return cls(
            identity=identity_of(model),
            given=options["X"],
            threat=threat,
            model=unwrapped,
            rows=read_foreign_rows(unwrapped, options, has_text=bool(text)),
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
        """The model and its rows in the form that the attack on rows, or that on words, takes."""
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
        """The edited rows in the form of X, with any columns that the model does not read."""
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


def _only_text(table: Table, text: Sequence[str | int]) -> list[str]:
    """The one column of a table that a pipeline of plain texts is to read."""
    wanted = [position for position, name in enumerate(table.names) if not text or name in map(str, text)]
    if len(wanted) != 1:
        names = quote_some(table.names)
        raise StockadeError(f"This model reads one text for each row; say which of {names} holds it, with text=.")
    return column_texts(table, wanted[0])
