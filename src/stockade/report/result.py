"""`audit`, and the result that it hands to Python users."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stockade.auditing.campaign import Attacker
from stockade.auditing.record import Audit
from stockade.auditing.run import TRIES, run_audit
from stockade.auditing.target import Target, detector_target
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, replace_atomically
from stockade.core.threat import ThreatModel
from stockade.kinds.detector import Detector
from stockade.kinds.table.reading.labels import Labels
from stockade.kinds.table.reading.table import Table
from stockade.kinds.verdicts import ScansDocuments
from stockade.readers.documents import as_list, is_documents, read_documents
from stockade.report.progress import showing_progress
from stockade.report.terminal import audit_record, audit_text


class AuditResult(Audit):
    """An audit that can show itself.

    Attributes
    ----------
    hardness : edits for each malicious row, in row order. 0: missed already; inf: no evasion found.
    exact : for each row, True if the hardness is proven, False if it is the best attack found.
    lower_bound : for each row, the edits proven necessary.
    accuracy, detection_rate, false_positive_rate : without an attack.
    median_hardness, proven_median, mean_over_detected : summaries; see also `detection_after(edits)`.
    tries : for a random vote, the same figures by number of tries.
    """

    def __repr__(self) -> str:
        return audit_text(self)

    def _repr_html_(self) -> str:
        from stockade.report.html import audit_html

        return audit_html(self, "notebook.html")

    def to_dict(self) -> dict[str, Any]:
        """The record that `stockade audit --json` prints."""
        return audit_record(self)

    def write_report(self, path: PathLike) -> None:
        """Write the offline HTML report."""
        from stockade.report.html import audit_html

        with replace_atomically(path) as file:
            file.write(audit_html(self).encode(errors="backslashreplace"))

    def plot_detection(self, ax: Any = None) -> Any:
        """Draw detection against edit budget on Matplotlib axes, new ones by default, and return them."""
        from stockade.report.plots import plot_detection, pyplot_axes

        return plot_detection(self, ax or pyplot_axes())

    def plot_roc(self, ax: Any = None) -> Any:
        """Draw the ROC curve, likewise."""
        from stockade.report.plots import plot_roc, pyplot_axes

        return plot_roc(self, ax or pyplot_axes())


def audit(
    model: Any,
    X: Any = None,
    y: Any = None,
    threat: ThreatModel | None = None,
    *,
    malicious: Any = (),
    benign: Any = (),
    pos_label: Any = None,
    attack: str = "best",
    gradient: str = "averaged",
    surrogate: Any = None,
    tries: Sequence[int] = TRIES,
    max_edits: int = 200,
    query_budget: int = 2000,
    time_limit: float = 20.0,
    random_state: int = 0,
    progress: bool = True,
) -> AuditResult:
    """Find how many edits get each malicious row of X past a fitted binary classifier.

    Parameters
    ----------
    model : a scikit-learn classifier or Pipeline, a `Detector`, or any object with `predict`.
    X, y : rows that the model was not trained on, and their labels. Edits are counted on X's own columns.
    malicious, benign : for a detector of mail or PDFs, paths or documents of each class, in place of X and y.
    threat : a `ThreatModel`. By default every feature moves both ways; a `Detector` brings its own.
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
    if isinstance(model, ScansDocuments) and (X is None or is_documents(X)):
        data = _documents(model, X, y, pos_label, malicious, benign)
        attacker = Attacker(attack, gradient, None, max_edits, query_budget, time_limit, random_state)
        from stockade.workflows.train import audit_detector

        with showing_progress(progress):
            return AuditResult(**vars(audit_detector(model, data, threat, attacker, tuple(tries))))
    target = _target(model, X, y, threat, pos_label)
    guide = None if surrogate is None else _target(surrogate, X, y, threat, pos_label)
    attacker = Attacker(attack, gradient, guide, max_edits, query_budget, time_limit, random_state)
    with showing_progress(progress):
        return AuditResult(**vars(run_audit(target, attacker, tries)))


def _documents(detector: Any, X: Any, y: Any, pos_label: Any, malicious: Any, benign: Any) -> Any:
    from stockade.workflows.sources import Sources

    if X is not None:
        documents = list(read_documents(X))
        classes = _classes(
            Labels("y", ("1", "malicious", "spam", "true"), ("0", "benign", "ham", "false")),
            y,
            pos_label,
            len(documents),
        )
        malicious, benign = (
            [document for document, own in zip(documents, classes, strict=True) if own == side]
            for side in (True, False)
        )
    return Sources(malicious=as_list(malicious), benign=as_list(benign)).for_testing(detector)


def _classes(known: Labels, y: Any, pos_label: Any, count: int) -> Any:
    words = Table.from_python({"y": np.ravel(y)}).words(0)
    labels = known.extended(words) if pos_label is None else Labels.choose("y", words, [pos_label], both=False)
    classes = labels.classes(words)
    if len(classes) != count or (classes < 0).any():
        raise StockadeError(f"y must hold a label for each of the {count:,} rows or documents of X.")
    return classes > 0


def _target(model: Any, X: Any, y: Any, threat: ThreatModel | None, pos_label: Any) -> Target:
    if not isinstance(threat, ThreatModel | None):
        raise StockadeError(f"threat is {threat!r}; pass a ThreatModel, such as ThreatModel.read(path).")
    if not isinstance(model, Detector):
        from stockade.auditing.estimator_target import estimator_target

        return estimator_target(model, X, y, threat, pos_label)
    table = Table.from_python(X)
    return detector_target(model, model.recipe.values(table), _classes(model.labels, y, pos_label, len(table)), threat)
