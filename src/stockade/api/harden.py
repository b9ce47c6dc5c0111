"""`stockade.harden`, which the command of that name calls too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from stockade.api.arguments import require_one_measure, threat_model
from stockade.api.audited import is_own_model
from stockade.api.foreign_rows import read_foreign_rows
from stockade.api.measuring import audit_detector, preparing_audit
from stockade.auditing.attacks import Attacker
from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.core.files import PathLike, check_output
from stockade.core.notes import audience
from stockade.core.parallel.processes import cluster
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.examples import Examples
from stockade.detector.file.store import save
from stockade.detector.given_labels import find_label
from stockade.detector.sources import Sources, as_tables, paths_among
from stockade.detector.training import Training
from stockade.foreign.reading import ModelReading, PlainModel
from stockade.foreign.text_models import reads_text
from stockade.foreign.unwrapped import UnwrappedModel
from stockade.formats.table.frames import is_dask_frame
from stockade.formats.table.labels import Labels, fold_label
from stockade.formats.table.partitions import reads_on_cluster
from stockade.formats.table.table import Table
from stockade.kinds.table import hardening
from stockade.kinds.table.distributed import covering_partitions, sample_on_cluster
from stockade.report.result import AuditResult, HardeningResult

MOST_ATTACKED = 1000  # malicious rows, for the figures before and after
_LABEL = "(label)"  # the column that a Dask series of labels becomes
_TAKEN = "harden takes LightGBM and XGBoost models, and any other that is plain trees or linear"


def harden(
    model: object,
    X: object,
    y: object = None,
    threshold: float | None = None,
    extra_fpr: float = 0.001,
    threat: ThreatModel | PathLike | None = None,
    *,
    label: str | int | None = None,
    positive: object = None,
    negative: object = None,
    ignore: str | int | Sequence[str | int] | None = None,
    header: bool | None = None,
    test: object = (),
    holdout: float = 0,
    output: PathLike | None = None,
    random_state: int | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
) -> Detector:
    """Put a hard tier beside a fitted model. The model is not refitted, and whatever it flags stays flagged.

    Parameters
    ----------
    model : a LightGBM or XGBoost model or its file, or any other fitted classifier that is plain trees or linear.
    X, y : labelled rows for the hard tier to learn from: a table, array or path. The model's own rows will do.
    threshold : the one that the model ships with, as in `audit`. By default it is the model's usual one.
    extra_fpr : the share of benign rows that the hard tier may flag, beyond those that the model flags.
    threat : a `ThreatModel`, or the path of a threat file.
    label, positive, negative, ignore, header : for a table that holds its own labels, as in `train`.
    test, holdout : tables to measure on, or the share of the rows to keep back for that. The result is the detector's
        `held_out`, which prints as before and after.
    output : save the detector here.
    random_state, n_jobs, scheduler : as in `train`.
    """
    options = dict(locals())
    if not 0 < extra_fpr < 1:
        raise StockadeError("--extra-fpr must be above 0 and below 1.")
    test_tables = as_tables(test)
    require_one_measure(test_tables, holdout)
    if output is not None:
        check_output(output, paths_among([model, threat, *as_tables(X), *test_tables]))
    training = Training(
        "tiered", threat_model(threat), {"max_fpr": extra_fpr}, random_state=random_state, n_jobs=n_jobs
    )
    if is_dask_frame(X) and y is not None:
        options |= {"X": cast(Any, X).assign(**{_LABEL: y}), "y": None, "label": _LABEL}
    with cluster(scheduler):
        partitions = None
        if reads_on_cluster(as_tables(options["X"])):
            options["X"], partitions = sample_on_cluster(Sources.of(options | {"tables": as_tables(options["X"])}))
        plain, recipe, examples = _read(model, options, threshold)
        audience().status(examples.describe())
        if partitions is not None:
            recipe = replace(recipe, columns=covering_partitions(recipe, partitions))
        learned, held_out = examples.hold_out(holdout, training.seed)
        with preparing_audit(training, wanted=bool(test_tables) or held_out is not None):
            detector = hardening.with_hard_tier(plain, recipe, learned, training)
        if test_tables:
            held_out = detector.kind.read_examples(
                Sources(test_tables, label=options["label"], header=header), detector
            )
        if held_out is not None:
            detector = replace(detector, held_out=_before_and_after(detector, held_out, n_jobs))
    audience().notes(examples.notes)
    if output is not None:
        save(detector, output)
    return detector


def _read(model: object, options: dict[str, Any], threshold: float | None) -> tuple[PlainModel, Any, Any]:
    """The model as plain arrays, the recipe that feeds it, and the labelled rows."""
    if is_own_model(model):
        raise StockadeError(f"That is no model of another library; {_TAKEN}. For one of Stockade's own, use train.")
    unwrapped = UnwrappedModel.of(model)
    rows = read_foreign_rows(unwrapped, options)
    table = rows.table or Table.from_python(rows.X)
    if len(rows.y) != len(table):
        raise StockadeError(f"X has {len(table):,} rows and y has {len(rows.y):,}; give one label for each row.")
    # A large table's sample is enough to read the model against. Its tier then scores every row as it is.
    sample = table.sample_rows(rows.y == rows.y[0])
    X = Table.from_python(rows.X).take(sample) if table.is_large else rows.X
    try:
        if reads_text(unwrapped.model):
            raise NotUnderstood("it reads text")
        reading = ModelReading.of(unwrapped, X, rows.y[sample], rows.pos_label, threshold)
        plain = reading.plain()
    except NotUnderstood as error:
        raise StockadeError(f"{unwrapped.final.name} cannot be hardened, because {error}; {_TAKEN}.") from None

    if reading.has_reversed_scores:
        raise StockadeError(
            f"{plain.name} flags more benign rows than malicious ones, so its scores seem to stand for the other "
            "class; give the labels that it was fitted on, and name the malicious one with --positive."
        )
    malicious = np.isin(rows.y, rows.y[sample][reading.rule.malicious])
    label = find_label(table, options["label"]) if options["y"] is None else None
    column = "-1" if label is None else table.names[label]
    labels = Labels(column, _distinct(rows.labels[malicious]), _distinct(rows.labels[~malicious]))
    positions = list(rows.used or range(len(plain.names)))
    if table.has_header:
        positions = [table.find(name, "the model") for name in plain.names]
    examples = hardening.labelled_rows(table, positions, label, labels, malicious)
    sampled = examples.take(sample) if table.is_large else examples
    recipe = hardening.recipe_of(plain, reading.inputs.columns, sampled, positions)
    hardening.require_same_flags(plain, recipe, sampled, reading.flagged)
    return plain, recipe, examples


def _distinct(labels: Array) -> tuple[str, ...]:
    return tuple(sorted(set(map(fold_label, set(labels.tolist())))))


def _before_and_after(detector: Detector, examples: Examples, n_jobs: int) -> HardeningResult:
    """Audit the model without its hard tier, and with it.

    Both get the slow proofs too, since a weak bound on the model alone would flatter the gain.
    """
    malicious = np.flatnonzero(examples.malicious)
    if len(malicious) > MOST_ATTACKED:
        attacked = np.random.default_rng(0).choice(malicious, MOST_ATTACKED, replace=False)
        examples = examples.take(np.union1d(attacked, np.flatnonzero(~examples.malicious)))
    attacker = Attacker(tries=(1,), n_jobs=n_jobs)
    before = audit_detector(hardening.without_hard_tier(detector), examples, attacker)
    after = audit_detector(detector, examples, attacker)
    return HardeningResult(**vars(AuditResult.of(after)), before=AuditResult.of(before))
