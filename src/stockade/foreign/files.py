"""The model files of LightGBM, XGBoost, CatBoost and ONNX. Each is opened by its own library, and a pickle by none."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike

MAX_BYTES = 1 << 30
HEAD_BYTES = 256
# How each format starts. joblib's compressed pickles start as zlib or gzip does.
FORMATS = {
    "lightgbm": rb"(\xef\xbb\xbf)?tree\r?\n",
    "xgboost": rb'(\xef\xbb\xbf)?\s*\{\s*"learner"|\{.{1,10}learner',
    "catboost": rb"CBM1",
    "catboost json": rb'\s*\{\s*"(ctr_data|features_info)"',
    "onnx": rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]",  # its version, and then the next field
    "dump": rb'booster\[0\]:|\s*\[\s*\{\s*"nodeid"|\s*\{\s*"name":\s*"tree"',
    "pickle": rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|ccopy_reg\n",
}
PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib"}


def file_format(path: PathLike) -> str | None:
    with Path(path).open("rb") as file:
        head = file.read(HEAD_BYTES)
    found = next((name for name, start in FORMATS.items() if re.match(start, head, re.DOTALL)), None)
    if found is None and not head.startswith(b"PK") and PICKLE_SUFFIXES.intersection(Path(path).suffixes):
        return "pickle"
    return found


def is_foreign_file(path: PathLike) -> bool:
    """Whether `load_foreign` has something to say about this file: a model, or why it is refused."""
    return Path(path).is_file() and file_format(path) is not None


def load_foreign(path: PathLike) -> Any:
    """The library's own model object, or an `OnnxModel`."""
    path = Path(path)
    if not path.is_file():
        raise StockadeError(f"There is no model file at {path}; check the path.")
    found = file_format(path)
    if found == "pickle":
        raise StockadeError(
            f"{path} is a pickle, which can run any code when it is opened; save the model with its library's "
            "save_model, or load it yourself and pass it to stockade.audit."
        )
    if found == "dump":
        raise StockadeError(
            f"{path} was written by dump_model, which its library cannot read back; write the model with save_model."
        )
    if found is None:
        raise StockadeError(
            f"{path} is not a model file of LightGBM, XGBoost, CatBoost or ONNX; write one with save_model."
        )
    if path.stat().st_size > MAX_BYTES:
        raise StockadeError(f"{path} is over the limit of {MAX_BYTES >> 30} GB; audit a smaller model.")
    name = found.split()[0]
    try:
        library = importlib.import_module("stockade.foreign.onnx.model" if name == "onnx" else name)
    except ImportError:
        needed = "onnx onnxruntime" if name == "onnx" else name
        raise StockadeError(f"{path} needs its own library to confirm evasions; run: pip install {needed}") from None
    try:
        return _load(library, found, path)
    except StockadeError:
        raise
    except Exception as error:  # each library has its own type
        raise StockadeError(f"{path} is damaged, or from a newer release of {name}; save it again.") from error


def _load(library: ModuleType, found: str, path: Path) -> Any:
    if found == "onnx":
        return library.OnnxModel(path)
    if found == "lightgbm":
        return library.Booster(model_str=_lightgbm_text(path))
    if found == "xgboost":
        return _xgboost_model(library, bytearray(path.read_bytes().removeprefix(b"\xef\xbb\xbf")))
    return library.CatBoost().load_model(str(path), format="json" if found.endswith("json") else "cbm")


def _xgboost_model(xgboost: ModuleType, content: bytearray) -> Any:
    """A classifier's file keeps the trees that came after its best iteration, and only the classifier skips them."""
    booster = xgboost.Booster(model_file=content)
    if not booster.attr("best_iteration") or "classifier" not in (booster.attr("scikit_learn") or ""):
        return booster
    classifier = xgboost.XGBClassifier(enable_categorical=True)
    classifier.load_model(content)
    return classifier


def _lightgbm_text(path: Path) -> str:
    """LightGBM aborts the process on a file that is cut short, or whose line ends no longer fit its `tree_sizes`."""
    text = path.read_text("utf-8-sig")
    if "\nend of trees" not in text:
        raise ValueError("the file is cut short")
    return re.sub(r"^tree_sizes=.*\n", "", text, count=1, flags=re.MULTILINE)
