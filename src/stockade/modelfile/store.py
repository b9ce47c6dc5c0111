"""Saving and loading models."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

import numpy as np

from stockade.core.columns import Columns
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.core.threat import ThreatModel
from stockade.features.table_fitting import plain_recipe
from stockade.modelfile.archive import Archive
from stockade.modelfile.estimators import ESTIMATORS, get_estimator, put_estimator, stored_threat
from stockade.modelfile.parts import (
    get_columns,
    get_recipe,
    get_scorer,
    put_recipe,
    put_scorer,
    require,
    texts,
)
from stockade.models.detector import Detector
from stockade.readers.labels import Labels, fold_label

Model = TypeVar("Model")

# What the zip, array and JSON readers raise on bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


def save(model: Any, path: PathLike) -> None:
    """Write a fitted Stockade model. The file holds no pickle, is replaced atomically, and is private to its owner."""
    archive = Archive()
    if isinstance(model, Detector):
        put_scorer(archive, model.scorer)
        put_recipe(archive, model.recipe)
        archive.metadata |= {
            "kind": model.kind,
            "threat": model.threat.to_toml(),
            "labels": vars(model.labels),
        }
        archive.arrays["training_fingerprints_"] = model.training_fingerprints
    else:
        put_estimator(archive, model)
    archive.write(path)


def load(path: PathLike) -> Any:
    """Read a model file: the estimator that `save` was given, or the `Detector` that `stockade train` wrote."""
    return _opened(
        path,
        lambda archive: get_estimator(archive) if "estimator" in archive.metadata else _detector(archive),
    )


def load_detector(path: PathLike) -> Detector:
    """Any model file as a `Detector`, without importing scikit-learn."""
    return _opened(path, _detector)


def _opened(path: PathLike, build: Callable[[Archive], Model]) -> Model:
    with Path(path).open("rb") as file:
        try:
            return build(Archive.read(file))
        except StockadeError as error:
            raise StockadeError(f"Cannot use {path}: {error}") from None
        except _DAMAGE as error:
            raise StockadeError(
                f"{path} is damaged, cut short or not a Stockade model ({str(error)[:80]}); copy or train it again."
            ) from None


def _detector(archive: Archive) -> Detector:
    metadata = archive.metadata
    if "estimator" in metadata:
        kind = ESTIMATORS[metadata["estimator"]][1]
        if not kind:
            raise StockadeError("it holds a feature selector, which gives no verdicts; save a classifier instead.")
        benign, malicious = metadata["classes"]
        if metadata["parameters"]["pos_label"] == benign:
            benign, malicious = malicious, benign
        columns = get_columns(archive)
        recipe, threat = plain_recipe(columns, _worst_values(archive, columns)), stored_threat(archive)
        labels = Labels("-1", (fold_label(malicious),), (fold_label(benign),))
    else:
        recipe, threat, stored = (
            get_recipe(archive),
            ThreatModel.from_toml(metadata["threat"]),
            metadata["labels"],
        )
        kind, column = texts([metadata["kind"], stored["column"]])
        labels = Labels(column, texts(stored["malicious"]), texts(stored["benign"]))
    require(labels.malicious and labels.benign, "list of labels")
    fingerprints = archive.array("training_fingerprints_", "u", None)
    return Detector(kind, get_scorer(archive, recipe.first[-1]), recipe, threat, labels, fingerprints)


def _worst_values(archive: Archive, columns: Columns) -> Any:
    """An estimator never saw a missing cell, so one takes the more suspicious end of its range."""
    scorer, middle = get_scorer(archive, len(columns.names)), (columns.lower + columns.upper)[None] / 2
    return np.where(scorer.gradients(middle, np.ones((1, scorer.n_members)))[0] > 0, columns.upper, columns.lower)
