"""The commands as Python functions, for tables, mail and PDFs alike."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from stockade.core.threat import ThreatModel
from stockade.kinds.verdicts import Verdict
from stockade.readers.documents import as_list
from stockade.report.comparison import ComparisonResult
from stockade.workflows import compare as comparing
from stockade.workflows import scan as scanning
from stockade.workflows.dataset import TableOptions
from stockade.workflows.examples import Examples
from stockade.workflows.plan import Plan
from stockade.workflows.sources import Sources
from stockade.workflows.train import fit_detector


def train(
    *tables: Any,
    label: str | int | None = None,
    positive: Any = None,
    ignore: Sequence[str | int] = (),
    malicious: Any = (),
    benign: Any = (),
    recipe: str | None = None,
    model: str | None = None,
    threat: ThreatModel | None = None,
    random_state: int | None = None,
    **settings: Any,
) -> Any:
    """Train a detector on all of the data, with the encoding that `stockade train` uses.

    Parameters
    ----------
    tables : dataframes or paths, with the `label` column's name or position. They may have categorical columns.
    positive : the malicious label, where that is not obvious.
    ignore : columns not to learn from.
    malicious, benign : in place of tables: paths, bytes or `email` messages, one or many.
    recipe : "mail", "phishing" or "pdf"; by default mail or pdf, as the files are.
    model : "hardened" (the default), "capped" (the default for mail), "arec", "afs", "rse" or "svm".
    settings : the model's own parameters, such as `max_fpr` or `kernel`.

    Returns a `Detector`, or for mail a `MailDetector`.
    """
    data = _data(tables, label, positive, ignore, malicious, benign, recipe)
    detector = fit_detector(data, Plan(model, threat, settings, random_state))
    _pass_on(data.notes)
    return detector


def scan(detector: Any, *inputs: Any, explain: bool = False, n_jobs: int = -1) -> Iterator[Verdict]:
    """Stream a `Verdict` for each row, message or PDF in these paths, dataframes or documents."""
    flat = [item for given in inputs for item in (given if isinstance(given, list) else [given])]
    for batch in scanning.scan(detector, flat, None, explain, n_jobs):
        _pass_on(getattr(batch, "notes", ()))
        yield from batch


def compare(
    *tables: Any,
    label: str | int | None = None,
    positive: Any = None,
    ignore: Sequence[str | int] = (),
    malicious: Any = (),
    benign: Any = (),
    recipe: str | None = None,
    models: Sequence[str] | None = None,
    threat: ThreatModel | None = None,
    n_splits: int = 5,
    fpr: float = 0.01,
    random_state: int | None = None,
) -> ComparisonResult:
    """Train and audit several models on the same splits, each at the false-positive rate `fpr`.

    The data is given as for `train`. The result prints as a table, and has `to_dict()` and `plot()`.
    """
    data = _data(tables, label, positive, ignore, malicious, benign, recipe)
    result = comparing.compare(data, Plan(threat=threat, seed=random_state), models, n_splits, fpr)
    _pass_on(data.notes)
    return ComparisonResult(**vars(result))


def _data(
    tables: Any, label: Any, positive: Any, ignore: Any, malicious: Any, benign: Any, recipe: str | None
) -> Examples:
    ignored = [ignore] if isinstance(ignore, str) else list(map(str, ignore))
    options = TableOptions(
        None if label is None else str(label), () if positive is None else [str(positive)], (), ignored
    )
    return Sources(tables, options, as_list(malicious), as_list(benign), recipe).for_training()


def _pass_on(notes: Sequence[str]) -> None:
    for text in dict.fromkeys(notes):
        warnings.warn(text, stacklevel=3)
