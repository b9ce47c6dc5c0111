"""`stockade.audit`, which the command of that name calls too."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stockade.api.arguments import threat_model
from stockade.api.audited import AuditedDetector, AuditedModel, against_baseline, is_own_model
from stockade.auditing.attacks import TRIES, Attacker
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, check_output
from stockade.core.notes import audience
from stockade.core.parallel.processes import cluster
from stockade.core.threats.model import ThreatModel
from stockade.detector.sources import as_tables, paths_among
from stockade.formats.documents.finding import as_list
from stockade.report.gate import Gate
from stockade.report.progress import showing_progress
from stockade.report.result import AuditResult


def audit(
    model: object,
    X: object = None,
    y: object = None,
    threat: ThreatModel | PathLike | None = None,
    *,
    label: str | int | None = None,
    positive: object = None,
    negative: object = None,
    ignore: str | int | Sequence[str | int] | None = None,
    header: bool | None = None,
    malicious: object = None,
    benign: object = None,
    pos_label: object = None,
    text: str | int | Sequence[str | int] | None = None,
    threshold: float | None = None,
    valid: Callable[[Any], Any] | None = None,
    attack: str = "best",
    gradient: str = "averaged",
    surrogate: object = None,
    tries: Sequence[int] = TRIES,
    max_edits: int = 200,
    query_budget: int = 2000,
    time_limit: float = 20.0,
    min_hardness: float | None = None,
    min_detection: float | None = None,
    max_fpr: float | None = None,
    baseline: object = None,
    report: PathLike | None = None,
    evasions: PathLike | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    scheduler: object = None,
    progress: bool = True,
) -> AuditResult:
    """Find how many edits get each malicious row of X past a fitted binary classifier.

    Every option of `stockade audit` is a keyword here.

    Parameters
    ----------
    model : a `Detector`, a scikit-learn classifier or Pipeline, a booster, any object with `predict`, a function from
        rows to scores, or the path of a model file of Stockade, LightGBM, XGBoost, CatBoost or ONNX.
    X, y : rows that the model was not trained on, and their labels. Edits are counted on X's own columns.
        X may be a path, or a list of texts, where an edit adds or removes one word.
    label, positive, negative, ignore, header : as in `train`, for tables that hold their own labels, in place of y.
    malicious, benign : for a detector of mail or PDFs, paths or documents of each class, in place of X and y.
    threat : a `ThreatModel` or a threat file. By default every feature moves both ways; our models bring their own.
    pos_label : the malicious class. By default it is plain from labels such as "attack", or else it is `classes_[1]`.
    text : the columns of X that the model reads as text, where no vectorizer in it says so.
    threshold : where to cut the model's output, in its own units, in place of its own threshold.
    valid : a function from edited rows, shaped like X, to True for each that could really exist.
    attack : "best" (default) runs all that suit the model and keeps the best for each row. The others run alone:
        "gradient" (the AREC paper's Algorithm 3), "greedy", or "query" (verdicts only).
    gradient : "averaged", "minimal" or "maximal": which gradient of a bank Algorithm 3 follows.
    surrogate : a fitted model whose gradient Algorithm 3 follows in place of the target's.
    tries : for a random vote, the numbers of tries to report.
    max_edits : where the searches give up. The exact attacks have no such limit.
    query_budget : trials for each row in the query-only search, and for each text or message.
    time_limit : the work allowed for proofs and for cheaper edits to words, in seconds of a typical machine. No clock
        is read.
    random_state : seeds the searches.
    min_hardness, min_detection, max_fpr : a gate. The bars that the model misses are in `gate_failures`.
    baseline : an older model, in any form that `model` takes. A real regression from it fails the gate.
    report, evasions : write the offline HTML report, and the result's `evaded_rows()`, to these files. PDFs go
        into a new folder.
    n_jobs, scheduler : the cores to use; or a Dask cluster's address or `Client`.
    progress : whether to show progress on standard error once an audit has run for a second.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> result = audit(RidgeClassifier().fit(X[::2], y[::2]), X[1::2], y[1::2], pos_label=0)
    >>> result.median_hardness, bool(result.exact.all())
    (1.0, True)
    """
    options = dict(locals())
    for side in ("malicious", "benign"):
        if options[side] is not None:
            options[side] = as_list(options[side])
    _check_outputs(options)
    if gradient != "averaged" and attack != "gradient" and surrogate is None:
        raise StockadeError("--gradient says which gradient --attack gradient follows; give that too.")
    attacker = Attacker(attack, gradient, None, max_edits, query_budget, time_limit, random_state, valid, tries, n_jobs)
    gate = Gate(min_hardness, min_detection, max_fpr)
    with cluster(scheduler), showing_progress(progress):
        audited = _audited_model(model, options, threat_model(threat), threshold)
        audience().status(audited.describe())
        if label is None and isinstance(audited, AuditedDetector):  # the other models may not know the labels
            options |= audited.examples.label_options()
        old = None if baseline is None else _audited_model(baseline, options, audited.threat)
        if surrogate is not None:
            audited.target()  # refuses a model that has no gradient attack
            attacker = replace(attacker, surrogate=_audited_model(surrogate, options, audited.threat).target())
        if old and not audited.has_benign:
            raise StockadeError("A baseline is compared at the same false-positive rate; add benign examples.")
        found = audited.audit(attacker)
        compared = against_baseline(audited, old, found.false_positive_rate, attacker) if old else None
    audience().notes(audited.notes)
    result = AuditResult.of(found, gate.shortfalls(found, compared), compared)
    if report is not None:
        result.write_report(report)
    if evasions is not None:
        result.write_evasions(evasions)
    return result


def _check_outputs(options: dict[str, Any]) -> None:
    """Refuse, before the long work, outputs that cannot be written or would overwrite an input."""
    if options["evasions"] is not None and Path(options["evasions"]).is_dir():
        raise StockadeError(f"{options['evasions']} is a folder already; name a file, or for PDFs a new folder.")
    written: list[PathLike] = []
    for path in (options["report"], options["evasions"]):
        if path is not None:
            models = [options[name] for name in ("model", "baseline", "surrogate", "threat")]
            samples = [*as_tables(options["X"]), *(options["malicious"] or ()), *(options["benign"] or ())]
            # A list of texts looks like a list of paths.
            check_output(path, [*filter(os.path.exists, paths_among([*models, *samples])), *written])
            written.append(path)


def _audited_model(
    model: object, options: Mapping[str, Any], threat: ThreatModel | None, threshold: float | None = None
) -> AuditedModel:
    """Open a model and read its samples. `options` are the keywords of `stockade.audit`.

    Without `threat`, a model of Stockade's brings its own.
    """
    if options["pos_label"] is not None:
        if options["positive"] is not None:
            raise StockadeError("pos_label and positive mean the same; give one of them.")
        options = {**options, "positive": options["pos_label"]}
    if is_own_model(model):
        return AuditedDetector.of(model, options, threat, threshold)
    from stockade.api.audited_foreign import AuditedForeignModel  # it loads scikit-learn

    return AuditedForeignModel.of(model, options, threat, threshold)
