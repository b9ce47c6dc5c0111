"""Stockade's scikit-learn estimators in an archive: their parameters and fitted attributes."""

import os
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.errors import StockadeError
from stockade.core.registry import Registry
from stockade.core.threats.columns import Columns
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.registry import PLAIN_DETECTOR
from stockade.models.drift import TrainingSummary
from stockade.models.registry import ESTIMATORS
from stockade.models.scorer_registry import restore_scorer, store_scorer

if TYPE_CHECKING:
    from stockade.models.base import Learner

# Saved like the classifiers, but without a scorer.
TRANSFORMERS = Registry["type[Learner]"]({"selector": "stockade.papers.arec.selector:AdversarialFeatureSelector"})


def store_estimator(model: "Learner", archive: Archive) -> None:
    """Write a fitted estimator's scorer, parameters and fitted attributes."""
    title = type(model).__name__
    name = ESTIMATORS.name_of(type(model)) or TRANSFORMERS.name_of(type(model))
    if name is None:
        raise StockadeError(f"A {title} cannot be saved without a pickle; save takes Stockade's own models.")
    fitted = {key: value for key, value in vars(model).items() if _is_fitted_attribute(key)}
    fitted = {key: value for key, value in fitted.items() if key not in model.unsaved}
    parameters = {key: value for key, value in model.get_params(deep=False).items() if key not in model.unsaved}
    if "columns_" not in fitted:
        raise StockadeError(f"This {title} is not fitted; call fit before saving it.")
    if "scorer_" in fitted:
        store_scorer(fitted.pop("scorer_"), archive.section("scorer"))
    section = archive.section("estimator")
    fitted.pop("columns_").store(section)
    if summary := fitted.pop("summary_", None):
        summary.store(archive.section("summary"))
    classes = fitted.pop("classes_")
    named = fitted.pop("feature_names_in_", None) is not None
    arrays = {key: value for key, value in fitted.items() if isinstance(value, np.ndarray)}
    section.put(**arrays)
    section.metadata.update(
        name=name,
        parameters={key: _plain(value) for key, value in parameters.items()},
        classes=list(map(_plain, classes)),
        malicious=_plain(model.malicious_class_),
        classes_type=classes.dtype.str,
        named=named,
        fitted={key: _plain(value) for key, value in fitted.items() if key not in arrays},
    )


def restore_estimator(archive: Archive) -> "Learner":
    """Read what `store_estimator` wrote, as the estimator itself."""
    section = archive.section("estimator")
    metadata = section.metadata
    name = metadata["name"]
    estimator = ESTIMATORS[name] if name in ESTIMATORS else TRANSFORMERS[name]
    model = estimator(**{key: _restored(value) for key, value in metadata["parameters"].items()})
    for key, value in (metadata["fitted"] | section.own_arrays()).items():
        if _is_fitted_attribute(key):
            setattr(model, key, value)
    model.columns_ = Columns.restore(section)
    require(len(metadata["classes"]) == 2 and np.dtype(metadata["classes_type"]).itemsize < 1 << 20, "list of classes")
    model.classes_ = np.array(metadata["classes"], metadata["classes_type"])
    if model.malicious_class_ != _benign_and_malicious(metadata)[1]:  # it was saved when labels' words did not count
        model.pos_label = _benign_and_malicious(metadata)[1]
    if metadata["named"]:
        model.feature_names_in_ = np.array(model.columns_.names, object)
    if summary := TrainingSummary.restore(archive.section("summary"), len(model.columns_.names)):
        model.summary_ = summary
    if name in ESTIMATORS:
        model.scorer_ = restore_scorer(archive.section("scorer"), len(model.columns_.names))
    return model


def restore_as_detector(archive: Archive) -> Detector:
    """A saved estimator as a detector of table rows, without importing scikit-learn."""
    section = archive.section("estimator")
    metadata = section.metadata
    if metadata["name"] in TRANSFORMERS:
        raise StockadeError("it holds a feature selector, which gives no verdicts; save a classifier instead.")
    require(metadata["name"] in ESTIMATORS, "model")
    benign, malicious = _benign_and_malicious(metadata)
    columns = Columns.restore(section)
    return resolve_name(PLAIN_DETECTOR)(
        metadata["name"],
        restore_scorer(archive.section("scorer"), len(columns.names)),
        columns,
        _restored(metadata["parameters"].get("threat")) or ThreatModel(),
        malicious=malicious,
        benign=benign,
        training_fingerprints=section.array("training_fingerprints_", "u", None),
        average=section.array("average_", "f", len(columns.names), finite=False) if "average_" in section else None,
        fpr=metadata["fitted"].get("fpr_"),
        summary=TrainingSummary.restore(archive.section("summary"), len(columns.names)),
    )


def _benign_and_malicious(metadata: dict[str, Any]) -> tuple[object, object]:
    first, second = metadata["classes"]
    is_reversed = metadata.get("malicious", metadata["parameters"]["pos_label"]) == first
    return (second, first) if is_reversed else (first, second)


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _plain(value: object) -> object:
    """A value as JSON. A random generator has none, and has done its work by now."""
    match value:
        case ThreatModel():
            return {"toml": value.to_toml()}
        case os.PathLike():
            return os.fspath(value)
        case dict():
            return {"items": [[_plain(key), _plain(item)] for key, item in value.items()]}
        case np.random.RandomState():
            return None
        case np.generic() | np.ndarray():
            return value.tolist()
    return value


def _restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return ThreatModel.from_toml(value["toml"]) if "toml" in value else dict(value["items"])
