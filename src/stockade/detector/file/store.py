"""Saving and loading models."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any, TypeVar

from stockade.core.archive import Archive
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.detector.detector import Detector
from stockade.detector.file import format1
from stockade.detector.registry import KINDS

if TYPE_CHECKING:
    from stockade.models.base import Learner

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


def save(model: "Detector | Learner", path: PathLike) -> None:
    """Write a fitted Stockade model. The file holds no pickle, is replaced atomically, and is private to its owner."""
    _archive_of(model).write(path)


def load(path: PathLike) -> Any:
    """Read a model file: the estimator that `save` was given, or the `Detector` that `stockade train` wrote."""
    return _opened(path, _as_saved)


def load_detector(path: PathLike) -> Detector:
    """Any model file as a `Detector`, without importing scikit-learn."""
    return _opened(path, _as_detector)


def as_saved_detector(model: "Detector | Learner") -> Detector:
    """The detector that the model's file would give."""
    if isinstance(model, Detector):
        return model
    archive = _archive_of(model)
    return _as_detector(Archive(json.loads(json.dumps(archive.metadata)), archive.arrays))


def _archive_of(model: "Detector | Learner") -> Archive:
    archive = Archive()
    if isinstance(model, Detector):
        model.store(archive)
    else:
        from stockade.detector.file.estimators import store_estimator

        store_estimator(model, archive)
    return archive


def _restore_detector(archive: Archive) -> Detector:
    kind = KINDS[archive.metadata["kind"]]
    return kind.detector_type.restore(kind, archive)


def _as_saved(archive: Archive) -> "Detector | Learner":
    if "estimator" not in archive.metadata:
        return _restore_detector(archive)
    from stockade.detector.file.estimators import restore_estimator

    return restore_estimator(archive)


def _as_detector(archive: Archive) -> Detector:
    if "estimator" not in archive.metadata:
        return _restore_detector(archive)
    from stockade.detector.file.estimators import restore_as_detector

    return restore_as_detector(archive)


def _opened(path: PathLike, build: Callable[[Archive], Model]) -> Model:
    """Read a file of any format into what `build` makes, or say in plain words why that cannot be done."""
    with Path(path).open("rb") as file:
        try:
            archive = Archive.read(file)
            return build(format1.migrated(archive) if archive.version == 1 else archive)
        except StockadeError as error:
            raise StockadeError(f"Cannot use {path}: {error}") from None
        except _DAMAGE as error:
            from stockade.foreign.files import file_format

            if file_format(path) not in (None, "pickle", "dump"):
                raise StockadeError(
                    f"{path} is another library's model, or an ONNX file; stockade audit takes it as it is, "
                    "and stockade harden makes a Stockade model of it."
                ) from None
            raise StockadeError(
                f"{path} is damaged, cut short or not a Stockade model ({str(error)[:80]}); copy or train it again."
            ) from None
