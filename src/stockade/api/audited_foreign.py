"""Auditing a model that Stockade did not train."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from stockade.api.audited import AuditedModel
from stockade.api.foreign_rows import ForeignRows
from stockade.auditing.attacks import Attacker
from stockade.auditing.baseline import threshold_for
from stockade.auditing.record import Audit, Deferred
from stockade.auditing.run import run_audit
from stockade.auditing.target import Target
from stockade.auditing.words.target import TextTarget, audit_texts
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.foreign.frames import split_frame
from stockade.foreign.target import estimator_target
from stockade.foreign.text_models import is_texts, reads_text, text_target, vectorised_columns
from stockade.foreign.verdict_rule import UnwrappedModel
from stockade.kinds.table.evasions import edited_table, shaped_like


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditedForeignModel(AuditedModel):
    """An estimator, a booster, a model file of another library, a text pipeline or a function."""

    opened: UnwrappedModel
    rows: ForeignRows
    threshold: float | None
    text: Sequence[str | int]  # the text columns that the user named
    from_file: bool

    @cached_property
    def _target(self) -> Target | TextTarget:
        rows = self.rows
        X = rows.X
        text = self.text or vectorised_columns(self.opened.model)
        if reads_text(self.opened.model) and not vectorised_columns(self.opened.model) and split_frame(X):
            X = _only_text(X, text)
            text = ()
        if text or is_texts(X):
            return text_target(self.opened, X, rows.y, self.threat, rows.pos_label, self.threshold, text)
        return estimator_target(self.opened, X, rows.y, self.threat, rows.pos_label, self.threshold)

    @property
    def malicious(self) -> Array:
        return self._target.malicious

    def target(self) -> Target:
        if isinstance(self._target, TextTarget):
            raise StockadeError("Text has no gradient to follow; leave out the surrogate.")
        return self._target

    def audit(self, attacker: Attacker, tries: Sequence[int], n_jobs: int) -> Audit:
        target = self._target
        origin: Literal["estimator", "file", "function", "text"]
        if isinstance(target, TextTarget):
            audit = audit_texts(target, attacker)
            origin = "text"
        else:
            audit = run_audit(target, attacker, tries)
            origin = "file" if self.from_file else "function" if self.opened.bare else "estimator"
        table = self.rows.table
        return replace(
            audit.with_families(self.rows.labels[audit.rows]),
            identity=self.identity,
            origin=origin,
            sources=tuple(map(table.place, audit.rows)) if table else (),
            rebuild=Deferred(lambda: self._evaded_rows(audit)),
        )

    def _evaded_rows(self, audit: Audit) -> Any:
        table = self.rows.table
        target = self._target
        if table and isinstance(target, Target):
            # A file without a header has its features named by their place among the features.
            positions = (
                [table.find(name, "the model") for name in audit.columns.names] if table.has_header else self.rows.used
            )
            return shaped_like(self.given, edited_table(audit, table, np.array(positions), target.values))
        edited = audit.evaded_rows()
        if type(edited).__module__.startswith("pandas") and type(self.rows.X) is type(edited):
            edited = edited.set_axis(self.rows.X.index[audit.rows[audit.evaded]])
        return edited

    def at_false_positive_rate(self, rate: float) -> Self:
        target: Any = self._target  # each of the two takes its own form of rows
        if target.outputs is None:
            raise StockadeError(f"{target.name} gives only labels, so its false-positive rate cannot be matched.")
        outputs = target.over_rows(target.outputs)
        # A bare model's output speaks for the label 1, even where 0 is the malicious one.
        sign = -1 if self.opened.bare and self.opened.classes is None and self.rows.pos_label != 1 else 1
        threshold = sign * threshold_for(sign * outputs[~target.malicious], rate)
        if outputs.min() >= 0 and outputs.max() <= 1:
            threshold = float(np.clip(threshold, 1e-300, 1 - 1e-15))
        return replace(self, threshold=threshold)


def _only_text(X: object, text: Sequence[str | int]) -> list[str]:
    """The one column of a table that a pipeline of plain texts is to read."""
    frame = split_frame(X)
    assert frame
    wanted = [column for column in frame[0] if not text or str(column.name) in map(str, text)]
    if len(wanted) != 1:
        names = quote_some(column.name for column in frame[0])
        raise StockadeError(f"This model reads one text for each row; say which of {names} holds it, with text=.")
    return wanted[0].cells.tolist()
