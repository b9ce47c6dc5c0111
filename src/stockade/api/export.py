"""`stockade.export`, which the command of that name calls too."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, check_output, replace_atomically
from stockade.detector.detector import Detector
from stockade.detector.file.store import as_saved_detector, load_detector

if TYPE_CHECKING:
    from stockade.models.base import Learner


def export(model: "Detector | Learner | PathLike", path: PathLike) -> None:
    """Write a model of table rows as one ONNX file, which runs without Stockade.

    The input `numbers` is float64, of shape (rows, numeric columns), with NaN for a blank. A model with categories
    also has the input `categories`, of strings. The metadata keys of the same names list the columns' names in JSON.
    The output `score` is the detector's `decision_function`: above zero is flagged, and infinity is unreadable.

    The file is first run in ONNX Runtime, on values at and beside every split, and is written only if it agrees.

    Parameters
    ----------
    model : a `Detector`, one of Stockade's fitted estimators, or the path of a model file. It must be tiered,
        hardened from your own model, or linear.
    path : the file to write.
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise StockadeError("Exporting needs onnx and onnxruntime; install them, or Stockade's extra `onnx`.")
    from stockade.kinds.table.export import exported

    if isinstance(model, str | os.PathLike):
        check_output(path, [model])
        detector = load_detector(model)
    else:
        check_output(path, [])
        detector = as_saved_detector(model)
    content = exported(detector)
    with replace_atomically(path, private=True) as file:
        file.write(content)
