"""`stockade.train`, which the command of that name calls too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stockade.api.arguments import require_one_measure, splits_by_date, threat_model
from stockade.api.measuring import QUICK, audit_detector, preparing_audit
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, check_output, replace_atomically
from stockade.core.notes import audience
from stockade.core.options import record_from
from stockade.core.parallel.processes import cluster
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.file.store import save
from stockade.detector.registry import kind_of_sources, read_training
from stockade.detector.sources import Sources, as_tables, paths_among
from stockade.detector.trainers import fit_detector, require_some_caught, trainer_for
from stockade.detector.training import Training
from stockade.formats.documents.finding import require_paths
from stockade.report.result import AuditResult
from stockade.report.starter import starter_threat


def train(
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
    model: str | None = None,
    threat: ThreatModel | PathLike | None = None,
    select: str | None = None,
    keep: int | float | None = None,
    tune: bool = False,
    words: int | None = None,
    trusted_relays: str | Sequence[str] | None = None,
    test: object = (),
    holdout: float = 0,
    split: str = "random",
    output: PathLike | None = None,
    write_threat: PathLike | None = None,
    random_state: int | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
    **settings: Any,
) -> Detector:
    """Train a `Detector`. Each keyword is an option of `stockade train`, but nothing is held out unless you ask.

    Parameters
    ----------
    tables : paths; pandas, Polars or Arrow tables; or dicts of columns.
    label : the name or position of the column that says which rows are malicious.
    positive, negative : the malicious or the benign labels, where that is not obvious.
    ignore : columns not to learn from.
    header : whether table files start with names; judged by the rows by default.
    text : columns to learn as text or URLs, where they are not recognised as such.
    date : the column that a split by date goes by, unless it is the only one with dates.
    group : a column, such as a campaign, whose rows no split or fold may part.
    weight : a column that says how many rows each counts as, in training and in the held-out figures.
    malicious, benign : in place of tables: paths, bytes or `email` messages, one or many.
    recipe : the kind of input: "table", "mail", "pdf" or "phishing". By default it is told from the data.
    model : which model to train, by its name on the command line.
    threat : a `ThreatModel`, or the path of a threat file.
    select, keep : train on the rows that this selection method keeps; how many, or what share.
    tune : choose C and gamma by grid search.
    words : for mail, the most tokens to learn from.
    trusted_relays : for mail, the addresses or networks of your own relays. By default they are learned.
    test : tables to measure on. The result is the detector's `held_out`.
    holdout, split : or the share of the data to measure on, chosen at "random" or by "date".
    output : save the detector here.
    write_threat : write a commented threat file for its features here.
    random_state : seeds the splits, and a vote's otherwise secret key.
    n_jobs, scheduler : the cores to use; or a Dask cluster's address or `Client`.
    settings : the model's own parameters, such as `max_fpr` or `kernel`.
    """
    options = dict(locals())
    sources = Sources.of(options)
    training = record_from(Training, options | {"threat": threat_model(threat)})
    test_tables = as_tables(test)
    by_date = splits_by_date(split)
    _check_measuring(sources, test_tables, holdout, by_date)
    inputs = [*sources.paths, *paths_among([*test_tables, threat])]
    _check_outputs(inputs, output, settings.get("checkpoint"), write_threat)
    trainer_for(kind_of_sources(sources), training)  # bad settings should not wait for the data
    with cluster(scheduler):
        examples = read_training(sources)
        audience().status(examples.describe())
        notes = examples.notes
        examples, held_out = examples.hold_out(holdout, training.seed, by_date)
        with preparing_audit(training, wanted=bool(test_tables) or held_out is not None):
            detector = fit_detector(examples, training)
        if test_tables:
            test_sources = Sources(test_tables, label=sources.label, header=header)
            held_out = detector.kind.read_examples(test_sources, detector)
        if held_out is not None:
            audit = audit_detector(detector, held_out, replace(QUICK, n_jobs=n_jobs))
            if not test_tables:
                require_some_caught(audit.detection_rate, held_out)
            detector = replace(detector, held_out=AuditResult.of(audit))
            notes = [*notes, *held_out.notes]
    audience().notes(notes)
    if output is not None:
        save(detector, output)
    if write_threat is not None:
        with replace_atomically(write_threat) as file:
            file.write(starter_threat(detector).encode())
    return detector


def _check_measuring(sources: Sources, test_tables: list[object], holdout: float, by_date: bool) -> None:
    """Refuse ways of measuring the model that contradict each other or the data."""
    if test_tables and not len(sources.tables):
        raise StockadeError("--test takes a table; measure a mail or PDF model on other data with stockade audit.")
    require_one_measure(test_tables, holdout)
    if by_date and not holdout:
        raise StockadeError("--split says how to choose the held-out part, and there is none; give --holdout a share.")
    require_paths(test_tables)


def _check_outputs(
    inputs: list[PathLike], output: PathLike | None, checkpoint: PathLike | None, write_threat: PathLike | None
) -> None:
    if output is not None:
        check_output(output, inputs)
    if checkpoint is not None:
        check_output(checkpoint, [*inputs, output])
    if write_threat is not None:
        check_output(write_threat, [*inputs, output], may_replace=False)
