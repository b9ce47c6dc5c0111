"""Several models on the same splits, at the same false-positive rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.progress import listening, report_progress
from stockade.evaluation.record import Audit
from stockade.models.detector import Detector
from stockade.workflows.dataset import Dataset
from stockade.workflows.train import Plan, audit_detector, fit_detector

ALL_KINDS = ("svm", "afs", "rse", "arec", "hardened")
HELD_OUT_SHARE = 0.3
FIGURES = ("accuracy", "false_positive_rate", "detection_rate", "median_hardness", "mean_over_detected")


@dataclass(frozen=True)
class Run:
    audit: Audit
    seconds: float


@dataclass(frozen=True)
class Comparison:
    false_positive_rate: float
    runs: dict[str, list[Run]]

    def figure(self, kind: str, name: str) -> Array:
        """One of `FIGURES`, or "seconds", on each split."""
        return np.array([run.seconds if name == "seconds" else getattr(run.audit, name) for run in self.runs[kind]])

    def exact_share(self, kind: str) -> float:
        return float(np.mean([run.audit.exact.mean() for run in self.runs[kind]]))


def threshold_for(benign_scores: Array, rate: float) -> float:
    """The lowest cut that flags at most this share of these rows."""
    return float(np.sort(benign_scores)[::-1][int(rate * len(benign_scores))]) + 1e-9


def at_false_positive_rate(detector: Detector, data: Dataset, rate: float) -> Detector:
    benign = data.take(np.flatnonzero(~data.malicious))
    return replace(
        detector,
        scorer=detector.scorer.with_threshold(threshold_for(detector.decision_function(benign.table), rate)),
    )


def compare(
    data: Dataset, plan: Plan, kinds: Sequence[str] = ALL_KINDS, n_splits: int = 5, rate: float = 0.01
) -> Comparison:
    """Every model's threshold is moved to `rate` on the held-out rows, as when reading a ROC curve."""
    if not (0 < rate < 1 and n_splits >= 1):
        raise StockadeError("Give a false-positive rate between 0 and 1, and at least one split.")
    data.require_rows(8, "held-out rows and five folds")
    plans, fingerprints = [replace(plan, kind=kind) for kind in dict.fromkeys(kinds)], data.fingerprints()
    for each in plans:
        each.estimator()  # bad settings fail now, and imports stay out of the timings
    runs: dict[str, list[Run]] = {each.kind: [] for each in plans}
    for split in range(n_splits):
        train, test = data.split(HELD_OUT_SHARE, (plan.seed or 0) + split, fingerprints)
        for position, each in enumerate(plans):
            report_progress("Comparing", split * len(plans) + position, n_splits * len(plans))
            with listening(None):
                start = perf_counter()
                detector = fit_detector(train, replace(each, seed=(plan.seed or 0) + split))
                seconds = perf_counter() - start
                runs[each.kind].append(Run(audit_detector(at_false_positive_rate(detector, test, rate), test), seconds))
    report_progress("Comparing", 1, 1)
    return Comparison(rate, runs)
