"""The result of comparing models, as plain data."""

from dataclasses import dataclass

import numpy as np

from stockade.auditing.record import Audit
from stockade.core.arrays import Array

FIGURES = ("accuracy", "false_positive_rate", "detection_rate", "median_hardness", "mean_over_detected", "proven_mean")


@dataclass(frozen=True)
class SplitTrial:
    """One model on one split."""

    audit: Audit
    seconds: float  # of training


@dataclass(frozen=True, repr=False)
class Comparison:
    """The trials of each model, in the order of the splits."""

    false_positive_rate: float
    runs: dict[str, list[SplitTrial]]

    def figure(self, model: str, name: str) -> Array:
        """One of `FIGURES`, or "seconds", on each split."""
        return np.array([run.seconds if name == "seconds" else getattr(run.audit, name) for run in self.runs[model]])

    def exact_share(self, model: str) -> float:
        return float(np.mean([run.audit.exact.mean() for run in self.runs[model]]))
