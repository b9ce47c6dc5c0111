"""Whether an audited model is good enough to ship."""

from dataclasses import dataclass
from numbers import Real

from stockade.auditing.baseline import Baseline
from stockade.auditing.record import Audit
from stockade.core.errors import StockadeError
from stockade.report import wording


@dataclass(frozen=True)
class Gate:
    """The bars that a model must clear. What was not measured or not proven does not pass."""

    min_hardness: float | None = None
    min_detection: float | None = None
    max_fpr: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            highest = float("inf") if name == "min_hardness" else 1
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= highest):
                wanted = "a number of at least 0" if name == "min_hardness" else "a share from 0 to 1"
                raise StockadeError(f"{name} is {value!r}; use {wanted}.")

    def shortfalls(self, audit: Audit, baseline: Baseline | None) -> list[str]:
        """One sentence for each bar that is missed."""
        missed = []
        if self.min_hardness is not None and audit.strongest.proven_median < self.min_hardness:
            missed.append(_too_soft(audit, self.min_hardness))
        if self.min_detection is not None and audit.detection_rate < self.min_detection:
            missed.append(f"detection is {audit.detection_rate:.2%}, below {self.min_detection:.2%}.")
        if self.max_fpr is not None and not audit.n_benign:
            missed.append("there are no benign examples to measure false positives on.")
        elif self.max_fpr is not None and audit.false_positive_rate > self.max_fpr:
            missed.append(f"false positives are {audit.false_positive_rate:.2%}, above {self.max_fpr:.2%}.")
        if baseline and baseline.regression:
            missed.append(wording.regression(baseline))
        return missed


def _too_soft(audit: Audit, bar: float) -> str:
    strongest = audit.strongest
    text = f"the proven median hardness is {strongest.proven_median:g}"
    if audit.strongest_name:
        text += f" with {audit.strongest_name}"
    if strongest.median_hardness > strongest.proven_median:
        text += f" (the best attacks found took {strongest.median_hardness:g})"
    return f"{text}, below {bar:g}."
