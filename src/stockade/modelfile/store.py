"""Saving and loading models."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

from stockade.core.archive import Archive
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.kinds.verdicts import ScansDocuments
from stockade.modelfile.estimators import get_estimator, put_estimator
from stockade.modelfile.parts import put_scorer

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
    if isinstance(model, ScansDocuments):
        _put_detector(archive, model)
    else:
        put_estimator(archive, model)
    archive.write(path)


def load(path: PathLike) -> Any:
    """Read a model file: the estimator that `save` was given, or the detector that `stockade train` wrote."""
    return _opened(
        path,
        lambda archive: get_estimator(archive) if "estimator" in archive.metadata else _detector(archive),
    )


def load_detector(path: PathLike) -> Any:
    """Any model file as a `Detector` or a `MailDetector`, without importing scikit-learn."""
    return _opened(path, _detector)


def _put_detector(archive: Archive, detector: Any) -> None:
    from stockade.modelfile.mail import put_mail
    from stockade.modelfile.tables import put_recipe

    put_scorer(archive, detector.scorer)
    archive.metadata |= {"kind": detector.kind, "recipe": detector.extractor, "threat": detector.threat.to_toml()}
    archive.arrays["training_fingerprints_"] = detector.training_fingerprints
    if detector.extractor == "mail":
        put_mail(archive, detector)
    else:
        put_recipe(archive, detector.recipe)
        archive.metadata["labels"] = vars(detector.labels)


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


def _detector(archive: Archive) -> Any:
    # Each kind's code loads only when it is needed: a mail filter starts once for every message.
    if archive.metadata.get("recipe") == "mail":
        from stockade.modelfile.mail import get_mail

        return get_mail(archive)
    from stockade.modelfile.tables import get_detector

    return get_detector(archive)
