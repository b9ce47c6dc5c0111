"""The result that `audit` hands to Python users."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from stockade.auditing.baseline import Baseline
from stockade.auditing.record import Audit
from stockade.core.files import PathLike, replace_atomically
from stockade.report.json_records import audit_record, baseline_record
from stockade.report.terminal import audit_text, hardening_text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AuditResult(Audit):
    """An audit that can show itself.

    Attributes
    ----------
    hardness : edits for each malicious row, in row order. 0: missed already; inf: no evasion found.
    exact : for each row, True if the hardness is proven, False if it is the best attack found.
    lower_bound : for each row, the edits proven necessary.
    accuracy, detection_rate, false_positive_rate : without an attack.
    median_hardness, proven_median, mean_over_detected : summaries; see also `detection_after(edits)`.
    tries : for a random vote, the same figures by number of tries.
    strongest : the same figures under the strongest attack tried, variants and retries included.
    baseline : with `baseline=`, the audits `old` and `new` at the same false-positive rate, and their `difference`.
    gate_failures : one sentence for each bar of the gate that the model missed.
    """

    gate_failures: list[str]
    baseline: Baseline | None
    date: datetime

    @classmethod
    def of(cls, audit: Audit, gate_failures: Sequence[str] = (), baseline: Baseline | None = None) -> Self:
        return cls(**vars(audit), gate_failures=list(gate_failures), baseline=baseline, date=datetime.now(UTC))

    def __repr__(self) -> str:
        return audit_text(self, self.baseline)

    def _repr_html_(self) -> str:
        return self._html("notebook.html")

    def _html(self, template: str) -> str:
        from stockade.report.html import audit_html

        return audit_html(self, self.gate_failures, self.baseline, self.date, template)

    def to_dict(self) -> dict[str, Any]:
        """The record that `stockade audit --json` prints."""
        baseline = baseline_record(self.baseline) if self.baseline else None
        return audit_record(self) | {"baseline": baseline, "gate_failures": self.gate_failures}

    def write_report(self, path: PathLike) -> None:
        """Write the offline HTML report."""
        with replace_atomically(path) as file:
            file.write(self._html("page.html").encode(errors="backslashreplace"))

    def write_evasions(self, path: PathLike) -> None:
        """Write `evaded_rows()`: mail as an mbox, PDFs in a new folder, and rows as CSV, TSV or Parquet by the name."""
        from stockade.report.evasions import write_evasions

        write_evasions(path, self.evaded_rows(), self.unit)

    def plot_detection(self, ax: Any = None) -> Any:
        """Draw detection against edit budget on Matplotlib axes, new ones by default, and return them."""
        from stockade.report.plots import plot_detection, pyplot_axes

        return plot_detection(self, ax or pyplot_axes())

    def plot_roc(self, ax: Any = None) -> Any:
        """Draw the ROC curve, likewise."""
        from stockade.report.plots import plot_roc, pyplot_axes

        return plot_roc(self, ax or pyplot_axes())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HardeningResult(AuditResult):
    """The audit of a hardened model, with that of the model alone on the same rows as `before`."""

    before: AuditResult

    def __repr__(self) -> str:
        return hardening_text(self.before, self)
