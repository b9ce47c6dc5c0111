"""CatBoost's models."""

import json
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import NotUnderstood, StockadeError
from stockade.foreign.base import Booster, ColumnFacts, Levels, ProbabilityLink, Table, not_binary
from stockade.foreign.boosters.catboost_trees import read_catboost
from stockade.models.scorer import Scorer


class CatBoost(Booster):
    """It keeps only hashes of its categories, so their names are taken from the rows."""

    link = ProbabilityLink(1.0)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if not model.is_fitted():
            raise StockadeError("This CatBoost model is not fitted; call fit before auditing it.")
        objective = str(model.get_all_params().get("loss_function"))
        if objective.partition(":")[0] not in ("Logloss", "CrossEntropy", "Focal"):
            raise not_binary("CatBoost", objective)
        self.default_cut = self.link.raw(float(model.get_metadata().get("binclass_probability_threshold", 0.5)))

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
        return super().codes({position: own for position, own in levels.items() if position not in categorical})

    def table(self, codes: Matrix, levels: Levels) -> Table:
        if not self.model.get_cat_feature_indices():
            return codes
        table = codes.astype(object)
        for position in self.model.get_cat_feature_indices():
            if np.isnan(codes[:, position]).any():
                raise StockadeError("CatBoost takes no blank in a categorical column; fill it as in training.")
            table[:, position] = np.array(_texts(levels[position]), object)[codes[:, position].astype(np.int64)]
        return table

    def raw(self, X: Table) -> Array:
        return self.model.predict(X, prediction_type="RawFormulaVal")

    def outputs(self, X: Table) -> Array:
        return self.model.predict(X, prediction_type="Probability")[:, 1]

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        import catboost

        categorical = self.model.get_cat_feature_indices()
        if not self._plain_export:
            raise NotUnderstood("it has text or embedding columns")
        if not set(categorical) <= set(levels):
            raise NotUnderstood("its categories come from an earlier step")
        stated = self._plain_export
        if categorical:  # the export gives the hash of each category in a pool
            codes = np.zeros((max(len(levels[position]) for position in categorical), self.width))
            for position in categorical:
                codes[:, position] = np.arange(len(codes)) % len(levels[position])
            stated = self._export(catboost.Pool(self.table(codes, levels), cat_features=categorical))
        known = {entry["value"]: entry["hash"] for entry in stated["features_info"].get("cat_features_hash", ())}
        hashes = {
            position: np.array([known[text] for text in _texts(levels[position])], np.uint32).view(np.int32)
            for position in categorical
        }
        return read_catboost(stated, hashes, self.width)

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


def _texts(levels: Sequence[Any]) -> list[str]:
    """CatBoost hashes a category's text, and a whole number has no decimal point in it."""
    return [str(int(level)) if isinstance(level, float) else str(level) for level in levels]
