"""CatBoost's models."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.foreign.base import Booster, ColumnFacts, Levels, ProbabilityLink, Rows, margin_of, not_binary
from stockade.foreign.boosters.catboost_trees import read_catboost, stated_hashes
from stockade.formats.table.cells import parse_number
from stockade.models.scorer import Scorer

BINARY = ("Logloss", "CrossEntropy", "Focal")
BINARY_IF_TWO_CLASSES = ("MultiClass", "PythonUserDefinedPerObject", "unknown")


class CatBoost(Booster):
    """It keeps only hashes of its categories, so their names are taken from the rows."""

    link = ProbabilityLink(1.0)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if not model.is_fitted():
            raise StockadeError("This CatBoost model is not fitted; call fit before auditing it.")
        metadata = dict(model.get_metadata())
        objective = _objective(metadata)
        if objective not in BINARY and not (objective in BINARY_IF_TWO_CLASSES and self.classes is not None):
            raise not_binary("CatBoost", objective)
        self.default_cut = self.link.raw(float(metadata.get("binclass_probability_threshold", 0.5)))

    @property
    def classes(self) -> Array | None:
        classes = np.asarray(self.model.classes_)
        return classes if len(classes) == 2 else None

    @property
    def names(self) -> Sequence[str] | None:
        names = self.model.feature_names_
        return None if names == list(map(str, range(len(names)))) else names

    @property
    def width(self) -> int:
        return len(self.model.feature_names_)

    def stated(self, marked: Sequence[int]) -> ColumnFacts:
        numbers = self._plain_export.get("features_info", {}).get("float_features", ())
        blanks = {feature["flat_feature_index"] for feature in numbers if feature["has_nans"]}
        return ColumnFacts(
            categories={position: [] for position in self.model.get_cat_feature_indices()}, blanks=blanks
        )

    def codes(self, levels: Levels) -> dict[int, Array]:
        """In a categorical column, a category's position is its code already."""
        categorical = self.model.get_cat_feature_indices()
        return super().codes({position: listed for position, listed in levels.items() if position not in categorical})

    def table(self, codes: Matrix, levels: Levels) -> Rows:
        if not self.model.get_cat_feature_indices():
            return codes
        table = codes.astype(object)
        for position in self.model.get_cat_feature_indices():
            if np.isnan(codes[:, position]).any():
                raise StockadeError("CatBoost takes no blank in a categorical column; fill it as in training.")
            table[:, position] = np.array(_texts(levels[position]), object)[codes[:, position].astype(np.int64)]
        return table

    def raw(self, X: Rows) -> Array:
        return margin_of(self.model.predict(X, prediction_type="RawFormulaVal"))

    def outputs(self, X: Rows) -> Array:
        return self.model.predict(X, prediction_type="Probability")[:, 1]

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        categorical = self.model.get_cat_feature_indices()
        if not self._plain_export:
            raise NotUnderstood("it has text or embedding columns")
        if not set(categorical) <= set(levels):
            raise NotUnderstood("its categories come from an earlier step")
        hashes = self._hashes({position: levels[position] for position in categorical})
        return read_catboost(self._plain_export, hashes, self.width)

    def spelled(self, texts: Mapping[int, Sequence[str]]) -> Levels:
        """Cells stay text, unless the model knows more of them as flags or whole numbers: True is hashed as 1."""
        spellings = {}
        for position, cells in texts.items():
            written = [cell for cell in cells if cell or self._count_known(position, [cell])]
            as_values = list(map(_as_value, written))
            options = [written] if as_values == written else [written, as_values]
            spellings[position] = max(options, key=partial(self._count_known, position))
        return spellings

    def knows_none_of(self, position: int, levels: Sequence[Any], stated: Sequence[Any]) -> bool:
        if not self._plain_export:
            return False
        known, most = stated_hashes(self._plain_export, position)
        return len(known) + len(levels) > most and not self._count_known(position, levels)

    def _count_known(self, position: int, levels: Sequence[Any]) -> int:
        if not (self._plain_export and levels):
            return 0
        known, _ = stated_hashes(self._plain_export, position)
        return int(np.isin(self._hashes({position: levels})[position], known).sum())

    def _hashes(self, levels: Levels) -> dict[int, Array]:
        """CatBoost's hash of each category. Only an export tells, for the categories of a pool."""
        import catboost

        if not levels:
            return {}
        categorical = self.model.get_cat_feature_indices()
        texts = sorted({text for listed in levels.values() for text in _texts(listed)})
        cells = np.zeros((len(texts), self.width), object)
        cells[:, categorical] = np.array(texts, object)[:, None]
        stated = self._export(catboost.Pool(cells, cat_features=categorical))
        hash_of = {entry["value"]: entry["hash"] for entry in stated["features_info"]["cat_features_hash"]}
        return {
            position: np.array([hash_of[text] for text in _texts(listed)], np.uint32).view(np.int32)
            for position, listed in levels.items()
        }

    @cached_property
    def _plain_export(self) -> dict[str, Any]:
        """Empty for a model that CatBoost cannot export."""
        exportable = not (self.model.get_text_feature_indices() or self.model.get_embedding_feature_indices())
        return self._export(None) if exportable else {}

    def _export(self, pool: object) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            self.model.save_model(str(path), format="json", pool=pool)
            return json.loads(path.read_bytes())


def _objective(metadata: dict[str, str]) -> str:
    """The name of the loss. A model from `sum_models` has no parameters, and states it apart from them."""
    parameters = json.loads(metadata.get("params", "{}"))
    loss = parameters.get("loss_function") or json.loads(metadata.get("loss_function", "{}"))
    return loss.get("type", "unknown")


def _as_value(text: str) -> Any:
    """A file's cell as the flag or whole number that it spells, if any."""
    if text.casefold() in ("true", "false"):
        return text.casefold() == "true"
    number = parse_number(text, thousands="")
    return int(number) if number is not None and number.is_integer() else text


def _texts(levels: Sequence[Any]) -> list[str]:
    """CatBoost hashes a category's text. A whole number has no decimal point in it, and True is 1."""
    return [level if isinstance(level, str) else str(int(level)) for level in levels]
