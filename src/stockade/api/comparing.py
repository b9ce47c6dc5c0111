"""Several models on the same splits, at the same false-positive rate."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from stockade.api.measuring import QUICK, at_false_positive_rate, audit_detector, preparing_audit
from stockade.auditing.comparison import Comparison, SplitTrial
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.notes import Audience, speaking_to
from stockade.core.parallel.processes import map_batches
from stockade.core.progress import announcements_only, report_progress
from stockade.detector.examples import Examples
from stockade.detector.trainers import fit_detector, trainer_for
from stockade.detector.training import Training
from stockade.models.registry import model_names

HELD_OUT_SHARE = 0.3


class _Experiment(NamedTuple):
    """What every trial shares."""

    examples: Examples
    fingerprints: Array
    rate: float
    by_date: bool


class _Notes(Audience):
    """Keeps a fit's notes for the end. Its status lines are about a threshold that is then moved."""

    def __init__(self, kept: list[str]) -> None:
        self._kept = kept

    def notes(self, texts: Iterable[str]) -> None:
        self._kept.extend(texts)


def compare(
    examples: Examples, training: Training, models: Sequence[str] | None, n_splits: int, rate: float, by_date: bool
) -> Comparison:
    """Every model's threshold is moved to `rate` on the held-out part, as when reading a ROC curve."""
    if not (0 < rate < 1 and n_splits >= 1):
        raise StockadeError("Give a false-positive rate between 0 and 1, and at least one split.")
    examples.require(8, "five folds and a held-out part")
    runs: dict[str, list[SplitTrial]] = {model: [] for model in models or model_names(examples.kind.name)}
    jobs = [
        replace(training, model=model, random_state=training.seed + split)
        for split in range(n_splits)
        for model in runs
    ]
    for job in jobs[: len(runs)]:
        trainer_for(examples.kind, job)
    experiment = _Experiment(examples, examples.fingerprints(), rate, by_date)
    report_progress("Comparing", 0, len(jobs))
    trials = map_batches(_trial, experiment, jobs, n_jobs=1)  # each already uses every core
    for done, (job, trial) in enumerate(zip(jobs, trials, strict=True), 1):
        runs[str(job.model)].append(trial)
        report_progress("Comparing", done, len(jobs))
    return Comparison(rate, runs)


def _trial(experiment: _Experiment, training: Training) -> SplitTrial:
    examples = experiment.examples
    train, test = examples.split(HELD_OUT_SHARE, training.seed, experiment.fingerprints, experiment.by_date)
    trainer_for(examples.kind, training)  # so that a worker's imports stay out of the timing
    with announcements_only(), speaking_to(_Notes(examples.notes)):
        with preparing_audit(training):
            start = perf_counter()
            detector = fit_detector(train, training)
            seconds = perf_counter() - start
        test = replace(test, notes=[])  # an audit's remarks on one model have no place in a comparison
        detector = at_false_positive_rate(detector, test, experiment.rate)
        return SplitTrial(audit_detector(detector, test, replace(QUICK, n_jobs=training.n_jobs)), seconds)
