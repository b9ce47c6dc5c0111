"""CatBoost's trees, from its model in JSON.

A symmetric tree asks one question at each level. A question about categories compares a *counter* with a border: a
statistic that training stored for each combination of a few columns. Here each question becomes a table of answers
over those columns, and then as many plain splits as it takes to look the answer up.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import NotUnderstood
from stockade.foreign.base import margin_of
from stockade.models.trees.building import Tree, join_trees, single_precision_cut
from stockade.models.trees.scorer import Forest

MAX_COMBINATIONS = 1_000_000  # in one question's table
MAX_NODES = 2_000_000
MULTIPLIER = np.uint64(0x4906BA494954CB65)  # of the hash that combines columns
EMPTY_KEY = 2**64 - 1


class Axis(NamedTuple):
    """A categorical column, whose cells are its codes; or a number, as cell 0 up to `cut` and cell 1 above it."""

    column: int
    cut: float | None = None
    missing_right: bool = False


class Question(NamedTuple):
    axes: tuple[Axis, ...]
    answers: Array  # with one dimension for each axis


@dataclass(frozen=True, eq=False, kw_only=True)
class PartlyNamedForest(Forest):
    """Trees that know more categories than have names. Their codes follow those of the named ones."""

    n_unnamed: tuple[int, ...]  # per column


def read_catboost(stated: dict[str, Any], named: Mapping[int, Array], width: int) -> Forest:
    """`named` has CatBoost's hash of each category that is known by name; a cell is a position among them."""
    if "oblivious_trees" not in stated and "trees" not in stated:
        raise NotUnderstood("it has no trees")
    unnamed = {column: _unnamed_hashes(stated, column, known) for column, known in named.items()}
    hashes = {column: np.append(known, unnamed[column]) for column, known in named.items()}
    builder = _Builder(list(_Questions(stated, hashes).in_order()), hashes)
    trees = [builder.tree(tree) for tree in stated.get("oblivious_trees") or stated["trees"]]
    scale, bias = stated["scale_and_bias"]
    forest = join_trees(trees, 0.0, width).scaled(scale).with_threshold(-_margins(bias, 1)[0])
    n_unnamed = tuple(len(unnamed.get(column, ())) for column in range(width))
    if not any(n_unnamed):
        return forest
    return PartlyNamedForest(
        nodes=forest.nodes, bias=forest.bias, width=width, rounding=forest.rounding, n_unnamed=n_unnamed
    )


def stated_hashes(stated: dict[str, Any], column: int) -> tuple[Array, float]:
    """The hashes of a column's categories that the model gives away, and the most categories that it can have had.

    A counter of the column alone lists them all. Otherwise there are only those that some question names.
    """
    features = stated["features_info"]
    feature = _categorical_feature(stated, column)
    alone = [{"cat_feature_index": feature["feature_index"], "combination_element": "cat_feature_value"}]
    undo = np.uint64(pow(int(MULTIPLIER), -2, 2**64))
    for counter in features.get("ctrs", ()):
        if counter["elements"] == alone:
            hashes = (_entries(stated["ctr_data"][counter["identifier"]])[:, 0] * undo).astype(np.int32)
            return hashes, len(hashes)
    asked = np.array(feature.get("values", ()), np.int32)
    return asked, _most_one_hot(stated) if len(asked) else np.inf


def _categorical_feature(stated: dict[str, Any], column: int) -> dict[str, Any]:
    features = stated["features_info"]["categorical_features"]
    return next(feature for feature in features if feature["flat_feature_index"] == column)


def _most_one_hot(stated: dict[str, Any]) -> float:
    return stated["model_info"].get("params", {}).get("cat_feature_params", {}).get("one_hot_max_size", np.inf)


def _unnamed_hashes(stated: dict[str, Any], column: int, named: Array) -> Array:
    """The hashes of a column's other categories of training, as far as the model gives them away."""
    asked = np.array(_categorical_feature(stated, column).get("values", ()), np.int32)
    known = [asked, stated_hashes(stated, column)[0]]
    # The categories that no question names all behave alike, so any other hash stands for them.
    if np.isin(named, asked).all() and len(asked) < _most_one_hot(stated):
        known.append(np.setdiff1d(np.arange(len(asked) + 1, dtype=np.int32), asked)[:1])
    return np.setdiff1d(np.concatenate(known), named)


def _entries(table: dict[str, Any]) -> Array:
    """A counter's keys in order, each followed by its counts."""
    entries = np.array([int(item) for item in table["hash_map"]], np.uint64).reshape(-1, table["hash_stride"])
    entries = entries[entries[:, 0] != EMPTY_KEY]
    return entries[np.argsort(entries[:, 0])]


class _Questions:
    """Every question of a model, in the order of its `split_index`."""

    def __init__(self, stated: dict[str, Any], hashes: Mapping[int, Array]) -> None:
        self.features = stated["features_info"]
        self.counters = stated.get("ctr_data", {})
        self.hashes = hashes
        self.numbers = {feature["feature_index"]: feature for feature in self.features.get("float_features", ())}
        self.categorical = {
            feature["feature_index"]: feature for feature in self.features.get("categorical_features", ())
        }

    def in_order(self) -> Iterator[Question]:
        for index, feature in self.numbers.items():
            for border in feature["borders"] or ():
                yield Question((self._number(index, border),), np.array([False, True]))
        for feature in self.categorical.values():
            column = feature["flat_feature_index"]
            for value in feature.get("values", ()):
                yield Question((Axis(column),), self.hashes[column] == value)
        for counter in self.features.get("ctrs", ()):
            axes, values = self._counter(counter)
            for border in counter["borders"]:
                yield Question(axes, values > np.float32(border))

    def _number(self, index: int, border: float) -> Axis:
        feature = self.numbers[index]
        cut = float(single_precision_cut(float(np.float32(border))))
        return Axis(feature["flat_feature_index"], cut, feature["nan_value_treatment"] == "AsTrue")

    def _counter(self, counter: dict[str, Any]) -> tuple[tuple[Axis, ...], Array]:
        """A counter's value for every combination of its columns, in CatBoost's own arithmetic."""
        axes, keys = self._keys(counter["elements"])
        table = self.counters[counter["identifier"]]
        entries = _entries(table)
        if not np.isin(entries[:, 0], keys).all():
            raise NotUnderstood(
                "it knows categories that X does not list; give X's columns categorical types with all of training's"
            )
        place = np.minimum(np.searchsorted(entries[:, 0], keys), len(entries) - 1)
        seen = entries[place, 0] == keys
        counts = (entries[place, 1:] * seen[..., None]).astype(np.float32)
        if counter["ctr_type"] == "Borders" and counts.shape[-1] == 2:
            part = counts[..., 1]
            whole = counts.sum(axis=-1)
        elif counter["ctr_type"] in ("Counter", "FeatureFreq"):
            part = counts[..., 0]
            whole = np.float32(table["counter_denominator"]) * seen
        else:
            raise NotUnderstood(f"it has counters of type {counter['ctr_type']}")
        share = (part + np.float32(counter["prior_numerator"])) / (whole + np.float32(counter["prior_denomerator"]))
        return axes, (share + np.float32(counter["shift"])) * np.float32(counter["scale"])

    def _keys(self, elements: list[dict[str, Any]]) -> tuple[tuple[Axis, ...], Array]:
        """The key under which a counter stores each combination."""
        terms = [self._term(element) for element in elements]
        axes = tuple(dict.fromkeys(axis for axis, _ in terms))
        if np.prod([float(len(dict(terms)[axis])) for axis in axes]) > MAX_COMBINATIONS:
            raise NotUnderstood("its categories have too many combinations")
        keys = np.zeros((1,) * len(axes), np.uint64)
        for axis, values in terms:
            spread = values.astype(np.uint64).reshape([-1 if other == axis else 1 for other in axes])
            keys = MULTIPLIER * (keys + MULTIPLIER * spread)
        return axes, keys

    def _term(self, element: dict[str, Any]) -> tuple[Axis, Array]:
        if element["combination_element"] == "float_feature":
            return self._number(element["float_feature_index"], element["border"]), np.arange(2)
        column = self.categorical[element["cat_feature_index"]]["flat_feature_index"]
        hashes = self.hashes[column]
        return Axis(column), hashes == element["value"] if "value" in element else hashes


Cells = tuple[int, ...]


class _Builder:
    """Turns trees of questions into trees of plain splits."""

    def __init__(self, questions: list[Question], hashes: Mapping[int, Array]) -> None:
        self.questions = questions
        self.everything = {Axis(column): tuple(range(len(listed))) for column, listed in hashes.items()}
        self.n_nodes = 0
        self.ask = cache(self._ask)

    def tree(self, stated: dict[str, Any]) -> Tree:
        """Nodes are made breadth first. Each has its part of the stated tree, and the cells that can reach it."""
        pending: list[tuple[Any, dict[Axis, Cells]]] = [(_nested(stated), {})]
        rows = []
        cuts = {}
        for node, (part, box) in enumerate(pending):
            while isinstance(part, tuple):
                axes = self.questions[part[0]].axes
                cells = tuple(box.get(axis) or self.everything.get(axis, (0, 1)) for axis in axes)
                answer = self.ask(part[0], cells)
                if isinstance(answer, tuple):
                    break
                part = part[1 + answer]
            else:
                rows.append((-1, 0.0, -1, -1, False, part))
                continue
            axis, left, right, node_cuts = answer
            rows.append((axis.column, axis.cut or 0.0, len(pending), len(pending) + 1, axis.missing_right, 0.0))
            if axis.cut is None:
                cuts[node] = node_cuts
            pending += [(part, box | {axis: left}), (part, box | {axis: right})]
            if self.n_nodes + len(pending) > MAX_NODES:
                raise NotUnderstood("its categories have too many combinations")
        self.n_nodes += len(rows)
        table = np.array(rows, np.float64)
        whole = table[:, [0, 2, 3]].astype(np.int64)
        return Tree(whole[:, 0], table[:, 1], whole[:, 1:], table[:, 4] > 0, table[:, 5], cuts)

    def _ask(self, index: int, cells: tuple[Cells, ...]) -> int | tuple[Axis, Cells, Cells, Array]:
        """The answer, if all these cells agree. Otherwise a split of the axis that has the fewest distinct parts."""
        question = self.questions[index]
        answers = question.answers[np.ix_(*cells)]
        if answers.all() or not answers.any():
            return int(answers.flat[0])
        groups = [_alike(answers, dimension) for dimension in range(answers.ndim)]
        dimension = min((group.max(), dimension) for dimension, group in enumerate(groups) if group.any())[1]
        codes = np.array(cells[dimension])
        goes_right = groups[dimension] > groups[dimension].max() // 2
        cuts = codes[:-1][goes_right[:-1] != goes_right[1:]] + 0.5
        return question.axes[dimension], tuple(codes[~goes_right].tolist()), tuple(codes[goes_right].tolist()), cuts


def _alike(answers: Array, dimension: int) -> Array:
    """A number for each cell of one axis, counted from 0, and shared by cells that have the same answers."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(part.tobytes(), len(numbers)) for part in np.moveaxis(answers, dimension, 0)])


def _margins(values: list[float] | float, count: int) -> list[float]:
    """The scores of `count` leaves. Where each has one for both classes, their difference decides."""
    by_class = np.reshape(values, (count, -1))
    return (by_class[:, 0] if by_class.shape[1] == 1 else margin_of(by_class)).tolist()


def _nested(stated: dict[str, Any]) -> Any:
    """A tree as (question, left, right), with numbers for leaves."""
    if "leaf_values" in stated:  # a symmetric tree: its first question is the lowest bit of a leaf's number
        splits = stated["splits"] or ()
        level: list[Any] = _margins(stated["leaf_values"], 2 ** len(splits))
        for split in reversed(splits):
            half = len(level) // 2
            level = [(split["split_index"], *pair) for pair in zip(level[:half], level[half:], strict=True)]
        return level[0]
    if "split" not in stated:
        return _margins(stated["value"], 1)[0]
    return stated["split"]["split_index"], _nested(stated["left"]), _nested(stated["right"])
