"""`stockade.compare`, which the command of that name calls too."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from stockade.api.arguments import splits_by_date, threat_model
from stockade.api.measuring import QUICK, at_false_positive_rate, audit_detector, preparing_audit
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, require_choice
from stockade.core.files import PathLike, check_output
from stockade.core.notes import Audience, audience, speaking_to
from stockade.core.options import record_from
from stockade.core.parallel.processes import cluster, map_batches
from stockade.core.progress import announcements_only, report_progress
from stockade.core.threats.model import ThreatModel
from stockade.detector.examples import Examples
from stockade.detector.registry import read_training
from stockade.detector.sources import Sources, paths_among
from stockade.detector.trainers import fit_detector, trainer_for
from stockade.detector.training import Training
from stockade.models.registry import model_names
from stockade.report.comparison import ComparisonResult, SplitTrial

DEFAULT_SPLITS = 5
HELD_OUT_SHARE = 0.3


def compare(
    *tables: object,
    label: str | int | None = None,
    positive: object = None,
    negative: object = None,
    ignore: str | int | Sequence[str | int] = (),
    header: bool | None = None,
    text: str | int | Sequence[str | int] = (),
    date: str | int | None = None,
    group: str | int | None = None,
    weight: str | int | None = None,
    malicious: object = (),
    benign: object = (),
    recipe: str | None = None,
    models: str | Sequence[str] | None = None,
    threat: ThreatModel | PathLike | None = None,
    n_splits: int | None = None,
    split: str = "random",
    fpr: float = 0.01,
    plot: PathLike | None = None,
    random_state: int | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
) -> ComparisonResult:
    """Train and audit several models on the same splits. Each keyword is an option of `stockade compare`.

    The result prints as a table, and has `to_dict()` and `plot()`.

    Parameters
    ----------
    models : their names; by default all that suit the data.
    n_splits, split : how many "random" splits, 5 by default; or the one by "date".
    fpr : the false-positive rate to which every threshold is moved.
    plot : draw accuracy against hardness in this .png, .svg or .pdf file.

    The other parameters are those of `train`.
    """
    options = dict(locals())
    sources = Sources.of(options)
    training = record_from(Training, options | {"threat": threat_model(threat)})
    by_date = splits_by_date(split)
    if n_splits is None:
        n_splits = 1 if by_date else DEFAULT_SPLITS
    if by_date and n_splits != 1:
        raise StockadeError("There is only one split by date; leave out --splits.")
    if plot is not None:
        require_choice("The plot's file ending", Path(plot).suffix.lower(), (".png", ".svg", ".pdf"))
        check_output(plot, [*sources.paths, *paths_among([threat])])
    with cluster(scheduler):
        examples = read_training(sources)
        audience().status(examples.describe())
        names = [models] if isinstance(models, str) else models
        result = run_trials(examples, training, names, n_splits, fpr, by_date)
    audience().notes(examples.notes)
    if plot is not None:
        result.write_plot(plot)
    return result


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


def run_trials(
    examples: Examples, training: Training, models: Sequence[str] | None, n_splits: int, rate: float, by_date: bool
) -> ComparisonResult:
    """Train and audit each model on each split.

    Every model's threshold is moved to `rate` on the held-out part, as when reading a ROC curve.
    """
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
    return ComparisonResult(rate, runs)


def _trial(experiment: _Experiment, training: Training) -> SplitTrial:
    """Train one model on the split that its seed gives, and audit it on the held-out part."""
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
