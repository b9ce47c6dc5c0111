"""Arguments that may be an object, or the path of the file that holds one."""

import json
import os
from typing import Any, cast

from stockade.core.archive import Archive
from stockade.core.errors import StockadeError, require_choice
from stockade.core.files import PathLike
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.file.store import load_detector


def threat_model(threat: ThreatModel | PathLike | None) -> ThreatModel | None:
    if isinstance(threat, str | os.PathLike):
        return ThreatModel.read(threat)
    if not isinstance(threat, ThreatModel | None):
        raise StockadeError(f"threat is {threat!r}; pass a ThreatModel, or the path of a threat file.")
    return threat


def as_detector(model: Detector | PathLike) -> Detector:
    if isinstance(model, str | os.PathLike):
        return load_detector(model)
    if hasattr(model, "scorer_"):  # one of our estimators, which scans as its saved file would
        from stockade.detector.file.estimators import restore_as_detector, store_estimator

        archive = Archive()
        store_estimator(cast(Any, model), archive)
        archive.metadata = json.loads(json.dumps(archive.metadata))
        return restore_as_detector(archive)
    if not isinstance(model, Detector):
        raise StockadeError(f"A {type(model).__name__} cannot scan; pass a Detector, or the path of a model file.")
    return model


def splits_by_date(split: str) -> bool:
    require_choice("split", split, ("random", "date"))
    return split == "date"
