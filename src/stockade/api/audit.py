"""`stockade.audit`, which the command of that name calls too."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stockade.api.arguments import as_detector, threat_model
from stockade.auditing.campaign import Attacker
from stockade.auditing.record import Audit
from stockade.auditing.run import TRIES, run_audit
from stockade.auditing.target import Target
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, check_output
from stockade.core.notes import audience
from stockade.core.options import flag
from stockade.core.processes import cluster
from stockade.core.threat import ThreatModel
from stockade.kinds.detector import Detector
from stockade.kinds.sources import Sources, as_tables, paths_among
from stockade.kinds.table.examples import given_classes
from stockade.kinds.table.reading.labels import Labels
from stockade.readers.documents import as_list, is_documents, read_documents
from stockade.report.gate import Gate
from stockade.report.progress import showing_progress
from stockade.report.result import AuditResult
from stockade.workflows.audit import audit_detector

_USUAL_LABELS = Labels("y", ("1", "malicious", "spam", "true"), ("0", "benign", "ham", "false"))
_FOR_DETECTORS = ("label", "positive", "negative", "ignore", "header", "malicious", "benign")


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
    report: PathLike | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    scheduler: object = None,
    progress: bool = True,
) -> AuditResult:
    """Find how many edits get each malicious row of X past a fitted binary classifier.

    Every option of `stockade audit` is a keyword here.

    Parameters
    ----------
    model : a scikit-learn classifier or Pipeline, any object with `predict`, a `Detector`, or a model file's path.
    X, y : rows that the model was not trained on, and their labels. Edits are counted on X's own columns.
    label, positive, negative, ignore, header : as in `train`, for tables that hold their own labels, in place of y.
    malicious, benign : for a detector of mail or PDFs, paths or documents of each class, in place of X and y.
    threat : a `ThreatModel` or a threat file. By default every feature moves both ways; a `Detector` brings its own.
    pos_label : the malicious class, `classes_[1]` by default.
    attack : "best" (default) runs all that suit the model and keeps the best for each row. The others run alone:
        "gradient" (the AREC paper's Algorithm 3), "greedy", or "query" (verdicts only).
    gradient : "averaged", "minimal" or "maximal": which gradient of a bank Algorithm 3 follows.
    surrogate : a fitted model whose gradient Algorithm 3 follows in place of the target's.
    tries : for a random vote, the numbers of tries to report.
    max_edits : where the searches give up. The exact attacks have no such limit.
    query_budget : verdicts for each row in the query-only search.
    time_limit : seconds in all for the proofs on linear banks and tree ensembles.
    random_state : seeds the searches.
    min_hardness, min_detection, max_fpr : a gate. The bars that the model misses are in `gate_failures`.
    report : write the offline HTML report here.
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
    inputs = [model, threat, *as_tables(X)]
    for side in ("malicious", "benign"):
        if options[side] is not None:
            options[side] = as_list(options[side])
            inputs += options[side]
    if report is not None:
        check_output(report, paths_among(inputs))
    if gradient != "averaged" and attack != "gradient" and surrogate is None:
        raise StockadeError("--gradient says which gradient --attack gradient follows; give that too.")
    attacker = Attacker(attack, gradient, None, max_edits, query_budget, time_limit, random_state)
    rules = threat_model(threat)
    with cluster(scheduler), showing_progress(progress):
        if isinstance(model, Detector | str | os.PathLike):
            detector = as_detector(model)
            found = _audit_detector(replace(detector, threat=rules or detector.threat), attacker, options)
        else:
            found = _audit_estimator(model, rules, attacker, options)
    result = AuditResult.of(found, Gate(min_hardness, min_detection, max_fpr).shortfalls(found, None))
    if report is not None:
        result.write_report(report)
    return result


def _audit_detector(detector: Detector, attacker: Attacker, options: Mapping[str, Any]) -> Audit:
    examples = detector.kind.read_test(_sources(detector, options), detector)
    audience().status(examples.describe())
    surrogate = options["surrogate"]
    if surrogate is not None:
        detector.kind.target(detector, examples)  # refuses a kind that has no gradient attack
        if isinstance(surrogate, Detector):
            guide = surrogate.kind.target(replace(surrogate, threat=detector.threat), examples)
        else:
            guide = _estimator_target(surrogate, detector.threat, options)
        attacker = replace(attacker, surrogate=guide)
    found = audit_detector(detector, examples, attacker, options["tries"], options["n_jobs"])
    audience().notes(examples.notes)
    return found


def _sources(detector: Detector, options: Mapping[str, Any]) -> Sources:
    """X is tables, unless it is documents whose classes are in y."""
    X = options["X"]
    given = dict(options, tables=as_tables(X))
    if options["pos_label"] is not None:
        given["positive"] = options["pos_label"]
    sources = Sources.of(given)
    if sources.y is None or not (detector.kind.reads_documents and is_documents(X)):
        return sources
    sources.honour_only("tables", "y", "positive", "negative", reading="documents with labels in y")
    documents = list(read_documents(X))
    labelled = list(zip(documents, given_classes(sources, _USUAL_LABELS, len(documents)), strict=True))
    return Sources(
        malicious=[document for document, malicious in labelled if malicious],
        benign=[document for document, malicious in labelled if not malicious],
        n_jobs=sources.n_jobs,
    )


def _audit_estimator(
    model: object, threat: ThreatModel | None, attacker: Attacker, options: Mapping[str, Any]
) -> Audit:
    for name in _FOR_DETECTORS:
        if options[name] is not None:
            raise StockadeError(f"{flag(name)} is for a Detector; give this model X and y.")
    target = _estimator_target(model, threat, options)
    if options["surrogate"] is not None:
        attacker = replace(attacker, surrogate=_estimator_target(options["surrogate"], threat, options))
    return run_audit(target, attacker, options["tries"])


def _estimator_target(model: object, threat: ThreatModel | None, options: Mapping[str, Any]) -> Target:
    from stockade.auditing.estimator_target import estimator_target

    return estimator_target(model, options["X"], options["y"], threat, options["pos_label"])
