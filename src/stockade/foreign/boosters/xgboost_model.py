"""XGBoost's estimators and boosters."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.foreign.base import (
    Booster,
    ColumnFacts,
    Levels,
    NotUnderstood,
    ProbabilityLink,
    Table,
    not_binary,
    places_in,
)
from stockade.foreign.boosters.xgboost_trees import LOGISTIC, read_xgboost
from stockade.models.scorer import Scorer


class XGBoost(Booster):
    """As in XGBoost itself, an estimator stops at its best iteration, and a bare booster uses every tree."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._is_estimator = hasattr(model, "get_booster")
        self._booster = model.get_booster() if self._is_estimator else model
        self._learner = json.loads(self._booster.save_raw("json"))["learner"]
        self._objective = self._learner["objective"]["name"]
        settings = self._learner["learner_model_param"]
        if int(settings["num_class"]) > 1 or int(settings.get("num_target", 1)) > 1:
            raise not_binary("XGBoost", self._objective if "multi" in self._objective else "multi-label")
        if self._objective in LOGISTIC:
            self.link = ProbabilityLink(1.0, float(np.finfo(np.float32).eps))
        elif not self._objective.startswith("binary:"):
            raise not_binary("XGBoost", self._objective)
        self._listed = self._stored_categories()

    def _stored_categories(self) -> dict[int, list[Any]]:
        """Releases from 3.1 on remember the categories of a dataframe."""
        if not self._trees_model.get("cats", {}).get("enc"):
            return {}
        stored = self._booster.get_categories(export_to_arrow=True).to_arrow()
        return {position: levels.to_pylist() for position, (_, levels) in enumerate(stored) if levels is not None}

    @property
    def _trees_model(self) -> dict[str, Any]:
        booster = self._learner["gradient_booster"]
        return booster.get("gbtree", booster)["model"]

    @property
    def names(self) -> Sequence[str] | None:
        return self._booster.feature_names

    @property
    def width(self) -> int:
        return self._booster.num_features()

    def stated(self, marked: Sequence[int]) -> ColumnFacts:
        """Without stored categories, XGBoost takes codes from 0 up, and its splits name the highest that matters."""
        categorical = [position for position, code in enumerate(self._booster.feature_types or ()) if code == "c"]
        coded = [position for position in categorical if position not in self._listed]
        if worded := [position for position in coded if position in marked]:
            raise StockadeError(
                f"This XGBoost model does not store the categories of column {quote_some(worded)}; replace them "
                "with their codes from training, or fit it with XGBoost 3.1 or later."
            )
        highest = dict.fromkeys(coded, 0)
        for tree in self._trees_model.get("trees", ()) if coded else ():
            ends = np.add(tree["categories_segments"], tree["categories_sizes"])
            for node, start, end in zip(tree["categories_nodes"], tree["categories_segments"], ends, strict=True):
                position = tree["split_indices"][node]
                highest[position] = max([highest.get(position, 0), *tree["categories"][start:end]])
        # One code more stands for those above, which all behave alike.
        return ColumnFacts(
            categories={position: list(range(highest[position] + 2)) for position in coded} | self._listed
        )

    def category_columns(self) -> Sequence[int]:
        return list(self._listed)

    def codes(self, levels: Levels) -> dict[int, Array]:
        numbers = super().codes({position: own for position, own in levels.items() if position not in self._listed})
        for position, known in self._listed.items():
            if strange := [level for level in levels[position] if level not in set(known)]:
                raise StockadeError(
                    f"XGBoost refuses the category {quote_some(strange)}, which training did not have; make it blank."
                )
            numbers[position] = places_in(known, levels[position])
        return numbers

    def raw(self, X: Table) -> Array:
        if self._is_estimator:
            return self.model.predict(X, output_margin=True).astype(np.float64)
        return self._predict(X, margin=True)

    def outputs(self, X: Table) -> Array:
        return self._predict(X, margin=self.link is None)

    def _predict(self, X: Table, margin: bool) -> Array:
        import xgboost

        matrix = xgboost.DMatrix(X, feature_types=self._booster.feature_types, enable_categorical=True)
        return self._booster.predict(matrix, output_margin=margin, validate_features=False).astype(np.float64)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        if self._listed and not levels:
            raise NotUnderstood("it reads a dataframe's categories")
        blanks = [0.0] if sparse else []
        if not self._is_estimator:
            return read_xgboost(self._learner, None, blanks)
        if self.link is None:
            raise NotUnderstood(f"its objective is {self._objective}")
        if not np.isnan(self.model.missing):
            blanks.append(self.model.missing)
        return read_xgboost(self._learner, getattr(self.model, "best_iteration", -1) + 1, blanks)
