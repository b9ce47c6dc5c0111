"""LightGBM's estimators and boosters."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.foreign.base import (
    Booster,
    ColumnFacts,
    Levels,
    NotUnderstood,
    ProbabilityLink,
    Rows,
    margin_of,
    not_binary,
    second_class,
)
from stockade.models.scorer import Scorer
from stockade.models.trees.lightgbm_trees import NAN_IS_MISSING, fields, read_lightgbm

# Of a model with two classes, by objective.
TREES_PER_ROUND = {"binary": (1,), "cross_entropy": (1,), "multiclass": (2,), "custom": (1, 2)}


class LightGBM(Booster):
    """Everything is read from the text of its model file, which stops at the best iteration as `predict` does."""

    takes_infinity = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._booster = getattr(model, "booster_", model)
        self._text = self._booster.model_to_string()
        self._header = fields(self._text.partition("\nTree=")[0])
        self._lists: list[list[Any]] = self._booster.pandas_categorical or []
        objective, *settings = self._header.get("objective", "custom").split()
        trees_per_round = int(self._header["num_tree_per_iteration"])
        if trees_per_round not in TREES_PER_ROUND.get(objective, ()):
            raise not_binary("LightGBM", "multiclass" if objective == "custom" else objective)
        if objective == "custom":
            self.gives_labels = False  # even the classifier's `predict` gives raw scores
        else:
            slope = float(dict(setting.split(":") for setting in settings).get("sigmoid", 1))
            if "\naverage_output\n" in self._text:
                slope /= self._text.count("\nTree=") / trees_per_round
            self.link = ProbabilityLink(slope)

    @property
    def names(self) -> Sequence[str] | None:
        names = self._header["feature_names"].split(" ")
        return None if names == [f"Column_{position}" for position in range(len(names))] else names

    @property
    def width(self) -> int:
        return int(self._header["max_feature_idx"]) + 1

    def stated(self, marked: Sequence[int]) -> ColumnFacts:
        stated = ColumnFacts(blanks=self._columns_with_blanks())
        for position, summary in enumerate(self._header["feature_infos"].split(" ")):
            if summary.startswith("["):
                low, high = map(float, summary.strip("[]").split(":"))
                stated.ranges[position] = (low, high)
            elif summary != "none":
                codes = {int(code) for code in summary.split(":")} - {-1}
                # The rarest categories are left out of this list, and they all behave alike.
                rare = next(code for code in count() if code not in codes)
                stated.categories[position] = sorted(codes | {min(rare, max(codes, default=0))})
        if self._lists:
            self.listed = dict(zip(self._dataframe_columns(marked), self._lists, strict=True))
            stated.categories |= self.listed
        return stated

    def _dataframe_columns(self, marked: Sequence[int]) -> Sequence[int]:
        """The file lists each pandas column's categories, in order, but does not say which columns those were."""
        setting = re.search(r"^\[categorical_feature: ([\d,]+)\]$", self._text, re.MULTILINE)
        trained = sorted(map(int, setting[1].split(","))) if setting else []
        for candidate in (trained, marked, sorted({*trained, *marked})):
            if len(candidate) == len(self._lists):
                return candidate
        raise StockadeError(
            f"The model was fitted on {len(self._lists)} columns of pandas categories, and it is unclear which those "
            "are; pass a dataframe in which just those have the category type."
        )

    def _columns_with_blanks(self) -> set[int]:
        columns = " ".join(re.findall(r"^split_feature=(.*)$", self._text, re.MULTILINE)).split()
        decisions = " ".join(re.findall(r"^decision_type=(.*)$", self._text, re.MULTILINE)).split()
        # An odd decision is a categorical one, which is marked like this for rare categories too.
        return {
            int(column)
            for column, decision in zip(columns, decisions, strict=True)
            if int(decision) & (NAN_IS_MISSING | 1) == NAN_IS_MISSING
        }

    def raw(self, X: Rows) -> Array:
        return margin_of(self._booster.predict(X, raw_score=True))

    def outputs(self, X: Rows) -> Array:
        return second_class(self._booster.predict(X)) if self.link else self.raw(X)

    def scorer(self, levels: Levels, sparse: bool) -> Scorer:
        if self._lists and not self.listed:
            raise NotUnderstood("it reads pandas categories")
        if self.model is not self._booster and any("pred" in name for name in self.model.get_params()):
            raise NotUnderstood("its settings change how it predicts")
        return read_lightgbm(self._text)
