"""From the arguments of `stockade.audit` to a model with its labelled samples."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from stockade.api.arguments import as_detector
from stockade.api.audited import AuditedDetector, AuditedModel
from stockade.core.errors import StockadeError
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.sources import Sources, as_tables, as_texts
from stockade.foreign.boosters.files import is_foreign_file
from stockade.formats.documents.finding import is_documents, read_documents
from stockade.formats.table.labels import Labels
from stockade.kinds.table.examples import given_classes

_USUAL_LABELS = Labels("y", ("1", "malicious", "spam", "true"), ("0", "benign", "ham", "false"))
IDENTITY_CHARACTERS = 190


def subject_of(
    model: object, options: Mapping[str, Any], threat: ThreatModel | None, threshold: float | None = None
) -> AuditedModel:
    """`options` are the keywords of `stockade.audit`. Without `threat`, a model of Stockade's brings its own."""
    if options["pos_label"] is not None:
        if options["positive"] is not None:
            raise StockadeError("pos_label and positive mean the same; give one of them.")
        options = {**options, "positive": options["pos_label"]}
    if isinstance(model, Detector) or (isinstance(model, str | os.PathLike) and not is_foreign_file(model)):
        return _detector_subject(model, options, threat, threshold)
    return _foreign_subject(model, options, threat, threshold)


def _identity(model: object) -> str:
    """A file's name and checksum, or else what the model says of itself."""
    if isinstance(model, str | os.PathLike):
        with Path(model).open("rb") as file:
            return f"{Path(model).name}, SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
    if isinstance(model, Detector):
        return f"Stockade's {model.model} model for {model.kind.unit}s"
    if not hasattr(model, "get_params"):  # any other text of its own may hold an address, or secrets
        return str(getattr(model, "__qualname__", type(model).__qualname__))
    text = " ".join(repr(model).split())
    return text if len(text) <= IDENTITY_CHARACTERS else text[:IDENTITY_CHARACTERS] + "..."


def _detector_subject(
    model: "Detector | str | os.PathLike[str]",
    options: Mapping[str, Any],
    threat: ThreatModel | None,
    threshold: float | None,
) -> AuditedModel:
    if options["text"] is not None:
        raise StockadeError("A Stockade model knows its own text columns; leave out text.")
    detector = as_detector(model)
    detector = replace(detector, threat=threat or detector.threat)
    if threshold is not None:
        if not isinstance(threshold, Real) or not math.isfinite(threshold):
            raise StockadeError(f"The threshold is {threshold!r}; give a finite number.")
        detector = detector.with_threshold(float(threshold))
    sources = _detector_sources(detector, options)
    return AuditedDetector(
        identity=_identity(model),
        given=options["X"],
        threat=detector.threat,
        detector=detector,
        examples=detector.kind.read_examples(sources, detector),
        labels=None if sources.y is None else np.ravel(np.asarray(sources.y)),
        threshold=float(threshold or 0),
    )


def _detector_sources(detector: Detector, options: Mapping[str, Any]) -> Sources:
    """X is tables, unless it is documents whose classes are in y."""
    X = options["X"]
    sources = Sources.of({**options, "tables": as_tables(X)})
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


def _names_files(X: object, y: Any) -> bool:
    """A list of strings is texts, unless it starts with the name of a file and y has no label for each string."""
    if not isinstance(X, list | tuple) or not X:
        return isinstance(X, str | os.PathLike)
    has_label_for_each = y is not None and np.size(np.asarray(y)) == len(X)
    return isinstance(X[0], str | os.PathLike) and os.path.isfile(X[0]) and not has_label_for_each  # noqa: PTH113


def _foreign_subject(
    model: object, options: Mapping[str, Any], threat: ThreatModel | None, threshold: float | None
) -> AuditedModel:
    """X goes to the model as it is, unless it is in files or holds its own labels."""
    from stockade.api.audited_foreign import AuditedForeignModel
    from stockade.api.foreign_rows import facing_the_model, rows_as_given, rows_of_tables
    from stockade.foreign.text_models import vectorised_columns
    from stockade.foreign.verdict_rule import UnwrappedModel

    opened = UnwrappedModel.of(model)
    X = options["X"]
    text = [] if options["text"] is None else np.ravel(np.array(options["text"], object)).tolist()
    reading = ("label", "ignore", "header", "malicious", "benign")
    if _names_files(X, options["y"]) or any(options[name] is not None for name in reading):
        sources = Sources.of({**options, "tables": as_tables(X), "text": None})
        rows = rows_of_tables(opened, sources, text or vectorised_columns(opened.model))
    else:
        positive, negative = (as_texts(options[side]) for side in ("positive", "negative"))
        rows = rows_as_given(opened, X, options["y"], positive, negative)
    return AuditedForeignModel(
        identity=_identity(model),
        given=X,
        threat=threat,
        opened=opened,
        rows=facing_the_model(opened, rows),
        threshold=threshold,
        text=text,
        from_file=isinstance(model, str | os.PathLike),
    )
