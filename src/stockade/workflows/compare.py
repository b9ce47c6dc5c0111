"""Several models on the same splits, at the same false-positive rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from stockade.auditing.record import Audit
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.processes import map_batches
from stockade.core.progress import listening, report_progress
from stockade.workflows.documents import MailSet
from stockade.workflows.examples import Examples
from stockade.workflows.mail import mail_scores
from stockade.workflows.plan import Plan
from stockade.workflows.train import audit_detector, fit_detector

ALL_KINDS = ("svm", "afs", "rse", "arec", "hardened")
HELD_OUT_SHARE = 0.3
FIGURES = ("accuracy", "false_positive_rate", "detection_rate", "median_hardness", "mean_over_detected")


@dataclass(frozen=True)
class Run:
    audit: Audit
    seconds: float


@dataclass(frozen=True, repr=False)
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


def at_false_positive_rate(detector: Any, data: Examples, rate: float) -> Any:
    benign: Any = data.take(np.flatnonzero(~data.malicious))
    scores = (
        mail_scores(detector, benign.matrix)[0]
        if isinstance(data, MailSet)
        else detector.decision_function(benign.table)
    )
    return replace(detector, scorer=detector.scorer.with_threshold(threshold_for(scores, rate)))


def compare(
    data: Examples,
    plan: Plan,
    kinds: Sequence[str] | None = None,
    n_splits: int = 5,
    rate: float = 0.01,
    by_date: bool = False,
) -> Comparison:
    """Every model's threshold is moved to `rate` on the held-out part, as when reading a ROC curve."""
    if not (0 < rate < 1 and n_splits >= 1):
        raise StockadeError("Give a false-positive rate between 0 and 1, and at least one split.")
    data.require(8, "five folds and a held-out part")
    kinds = list(dict.fromkeys(kinds or [*ALL_KINDS, *["capped"] * isinstance(data, MailSet)]))
    plans = [
        replace(plan, kind=kind, seed=(plan.seed or 0) + split)
        for split in range(1 if by_date else n_splits)
        for kind in kinds
    ]
    runs: dict[str, list[Run]] = {kind: [] for kind in kinds}
    # Each run already uses every core.
    for done, run in enumerate(map_batches(_run, (data, data.fingerprints(), rate, by_date), plans, n_jobs=1)):
        runs[kinds[done % len(kinds)]].append(run)
        report_progress("Comparing", done + 1, len(plans))
    return Comparison(rate, runs)


def _run(shared: tuple[Examples, Array, float, bool], plan: Plan) -> Run:
    data, fingerprints, rate, by_date = shared
    train, test = data.split(HELD_OUT_SHARE, plan.seed or 0, fingerprints, by_date)
    plan.estimator()  # so that imports stay out of the timing
    with listening(None):
        start = perf_counter()
        detector = fit_detector(train, plan)
        seconds = perf_counter() - start
        return Run(audit_detector(at_false_positive_rate(detector, test, rate), test), seconds)
