"""Stockade's scikit-learn estimators in an archive: their parameters and fitted attributes."""

import os
from importlib import import_module
from typing import Any

import numpy as np

from stockade.core.archive import Archive
from stockade.core.errors import StockadeError
from stockade.core.threat import ThreatModel
from stockade.modelfile.parts import get_columns, get_scorer, put_columns, put_scorer, require, texts

# The only classes that a file can name: their module, and their name on the command line.
ESTIMATORS = {
    "HardenedSVC": ("hardened", "hardened"),
    "ARECClassifier": ("arec", "arec"),
    "RandomSubspaceSVC": ("subspace", "rse"),
    "SelectedFeaturesSVC": ("selector", "afs"),
    "AdversarialFeatureSelector": ("selector", ""),
    "FastSVC": ("fast_svc", "svm"),
}


def estimator_class(name: str) -> Any:
    return getattr(import_module(f"stockade.models.{ESTIMATORS[name][0]}"), name)


def put_estimator(archive: Archive, model: Any) -> None:
    name = type(model).__name__
    if name not in ESTIMATORS or type(model) is not estimator_class(name):
        raise StockadeError(f"A {name} cannot be saved without a pickle; save takes Stockade's own models.")
    if not hasattr(model, "columns_"):
        raise StockadeError(f"This {name} is not fitted; call fit before saving it.")
    fitted = {key: value for key, value in vars(model).items() if key.endswith("_") and not key.startswith("_")}
    put_columns(archive, fitted.pop("columns_"))
    if "scorer_" in fitted:
        put_scorer(archive, fitted.pop("scorer_"))
    archive.metadata |= {
        "estimator": name,
        "parameters": {key: _plain(value) for key, value in model.get_params().items()},
    }
    classes = fitted.pop("classes_")
    archive.metadata |= {"classes": list(map(_plain, classes)), "classes_type": classes.dtype.str}
    archive.metadata["named"] = fitted.pop("feature_names_in_", None) is not None
    archive.arrays |= {key: value for key, value in fitted.items() if isinstance(value, np.ndarray)}
    archive.metadata["fitted"] = {key: _plain(value) for key, value in fitted.items() if key not in archive.arrays}


def get_estimator(archive: Archive) -> Any:
    metadata = archive.metadata
    model = estimator_class(metadata["estimator"])(
        **{key: _restored(value) for key, value in metadata["parameters"].items()}
    )
    for key, value in (metadata["fitted"] | archive.arrays).items():
        if key.endswith("_") and not key.startswith("_"):
            setattr(model, key, value)
    model.columns_ = get_columns(archive)
    require(
        len(metadata["classes"]) == 2 and np.dtype(metadata["classes_type"]).itemsize < 1 << 20,
        "list of classes",
    )
    model.classes_ = np.array(metadata["classes"], metadata["classes_type"])
    if metadata["named"]:
        model.feature_names_in_ = np.array(texts(metadata["names"]), object)
    if ESTIMATORS[metadata["estimator"]][1]:
        model.scorer_ = get_scorer(archive, len(model.columns_.names))
    return model


def stored_threat(archive: Archive) -> ThreatModel:
    return _restored(archive.metadata["parameters"].get("threat")) or ThreatModel()


def _plain(value: Any) -> Any:
    """A value as JSON. A random generator has none, and has done its work by now."""
    if isinstance(value, ThreatModel):
        return {"toml": value.to_toml()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict):
        return {"items": [[_plain(key), _plain(item)] for key, item in value.items()]}
    return (
        None if isinstance(value, np.random.RandomState) else value.item() if isinstance(value, np.generic) else value
    )


def _restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return ThreatModel.from_toml(value["toml"]) if "toml" in value else dict(value["items"])
