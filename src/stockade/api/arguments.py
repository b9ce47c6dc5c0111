"""Arguments that several of the public functions take."""

import os
from collections.abc import Sequence

from stockade.core.errors import StockadeError, require_choice
from stockade.core.files import PathLike
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.file.store import as_saved_detector, load_detector


def threat_model(threat: ThreatModel | PathLike | None) -> ThreatModel | None:
    """The threat model itself, or the one in a file."""
    if isinstance(threat, str | os.PathLike):
        return ThreatModel.read(threat)
    if not isinstance(threat, ThreatModel | None):
        raise StockadeError(f"threat is {threat!r}; pass a ThreatModel, or the path of a threat file.")
    return threat


def as_detector(model: Detector | PathLike) -> Detector:
    """The detector itself, or that of a model file or of a fitted estimator."""
    if isinstance(model, str | os.PathLike):
        return load_detector(model)
    if hasattr(model, "scorer_"):  # one of our estimators, which scans as its saved file would
        return as_saved_detector(model)
    if not isinstance(model, Detector):
        raise StockadeError(f"A {type(model).__name__} cannot scan; pass a Detector, or the path of a model file.")
    return model


def splits_by_date(split: str) -> bool:
    require_choice("split", split, ("random", "date"))
    return split == "date"


def require_one_measure(test_tables: Sequence[object], holdout: float) -> None:
    if test_tables and holdout:
        raise StockadeError("--test takes the place of --holdout; give one or the other.")
