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
    Rows,
    ZeroOrOne,
    margin_of,
    not_binary,
    second_class,
)
from stockade.foreign.boosters.xgboost_trees import LOGISTIC, fits_squared_error, read_xgboost
from stockade.models.scorer import Scorer

SOFTMAX = ("multi:softprob", "multi:softmax")
ONLY_LABELS = ("binary:hinge", "multi:softmax")  # a booster's `predict` gives 0 or 1
DEFAULT_OBJECTIVE = "reg:squarederror"  # what a model says of itself after `xgboost.train(obj=...)`


class XGBoost(Booster):
    """As in XGBoost itself, an estimator stops at its best iteration, and a bare booster uses every tree."""

    omitted_is_blank = True
    refuses_new_categories = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._is_estimator = hasattr(model, "get_booster")
        self._booster = model.get_booster() if self._is_estimator else model
        self._learner = json.loads(self._booster.save_raw("json"))["learner"]
        self._objective = self._learner["objective"]["name"]
        self._require_two_classes()
        if self._objective in ONLY_LABELS and not (self._is_estimator and self._objective in SOFTMAX):
            self.link = ZeroOrOne()
        elif self._objective in (*LOGISTIC, *SOFTMAX):
            self.link = ProbabilityLink(1.0, float(np.finfo(np.float32).eps))
        self.listed = self._stored_categories()

    def _require_two_classes(self) -> None:
        settings = self._learner["learner_model_param"]
        objective = self._objective
        if int(settings["num_class"]) > (2 if objective in SOFTMAX else 1) or int(settings.get("num_target", 1)) > 1:
            raise not_binary("XGBoost", objective if objective in SOFTMAX else "multi-label")
        is_custom = objective == DEFAULT_OBJECTIVE and not fits_squared_error(self._trees_model.get("trees", ()))
        if not (is_custom or objective.startswith("binary:") or objective in (*LOGISTIC, *SOFTMAX)):
            raise not_binary("XGBoost", objective)

    @property
    def follows_its_scores(self) -> bool:
        """The classifier takes the raw scores of `binary:logitraw` for probabilities."""
        return self.link is not None or not self._is_estimator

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
        coded = [position for position in categorical if position not in self.listed]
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
            categories={position: list(range(highest[position] + 2)) for position in coded} | self.listed
        )

    def codes(self, levels: Levels) -> dict[int, Array]:
        for position, known in self.listed.items():
            if strange := set(levels[position]) - set(known):
                named = quote_some(sorted(strange, key=str))
                raise StockadeError(f"XGBoost refuses the category {named}, which training lacked; make it blank.")
        return super().codes(levels)

    def raw(self, X: Rows) -> Array:
        if self._is_estimator:
            return margin_of(self.model.predict(X, output_margin=True))
        return margin_of(self._predict(X, margin=True))

    def outputs(self, X: Rows) -> Array:
        return second_class(self._predict(X, margin=False))

    def _predict(self, X: Rows, margin: bool) -> Array:
        import xgboost

        matrix = xgboost.DMatrix(X, feature_types=self._booster.feature_types, enable_categorical=True)
        return self._booster.predict(matrix, output_margin=margin, validate_features=False).astype(np.float64)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        if self.listed and not levels:
            raise NotUnderstood("it reads a dataframe's categories")
        blanks = [0.0] if sparse else []
        if not self._is_estimator:
            return read_xgboost(self._learner, None, blanks)
        if self.link is None:
            raise NotUnderstood(f"its objective is {self._objective}")
        if not np.isnan(self.model.missing):
            blanks.append(self.model.missing)
        return read_xgboost(self._learner, getattr(self.model, "best_iteration", -1) + 1, blanks)
