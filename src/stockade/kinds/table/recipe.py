"""From a user's table to the numbers that a model sees, with everything learned on training rows.

There are two steps. `values` reads the cells in the user's own units, a category as its position in a list.
`encode` maps those into [0, 1]: a number to its rank among the training values, a category to one-hot columns.
Ranks stop at the ends of the training range, so no single edit, however large, outweighs its feature.
A text column is read as the numbers that its `TextModel` gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import tomli_w

from stockade.core.archive import Archive, require, texts
from stockade.core.arrays import Array, Matrix, row_blocks
from stockade.core.errors import StockadeError, quote_some
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.detector.kind import Recipe
from stockade.formats.table.coding import Categories, Coding
from stockade.formats.table.labels import Labels
from stockade.formats.table.table import Table
from stockade.models.banks.scorer import LinearScorer
from stockade.models.drift import TrainingSummary
from stockade.models.scorer import Scorer
from stockade.models.text.model import TextFeature, TextModel

UNLABELLED = Labels("-1", (), ())


@dataclass(frozen=True, eq=False)
class TableRecipe(Recipe[Table]):
    """A missing cell, an unreadable one or an unseen category takes the feature's `fill`, unless `raw` is set."""

    columns: Columns
    fill: Array
    knots: tuple[Array, ...]  # per feature: values, and the ranks that they map to; empty to leave it as it is
    average: Array  # the mean encoded training row, which explanations compare with
    positions: Array  # where the columns that are read stood in the training table, for files without a header
    unused: tuple[int, ...]  # the positions of that table's label, then of its ignored columns
    labels: Labels = UNLABELLED  # what that table's label column held
    raw: bool = False  # whether the model takes the values as they are, with blanks and categories as such
    marks: tuple[tuple[str, str], ...] = ()  # per feature, if known: the decimal and grouping marks seen in training
    blank_shares: Array = field(default_factory=lambda: np.zeros(0))  # per feature, if known
    texts: tuple[TextFeature, ...] = ()
    typical: Array | None = None  # the usual fills, where `fill` has some columns' worst values in their place
    weight_column: str | None = None  # the training table's, by which `adapt` reads that table again
    group_column: str | None = None
    fpr: float | None = None  # the false-positive rate that the model's threshold was set for, if any
    summary: TrainingSummary | None = None  # of the encoded training rows and their scores
    _located: dict[tuple[bool, tuple[str, ...]], Array] = field(default_factory=dict, init=False, repr=False)

    keeps_cells: ClassVar[bool] = False  # whether its model gets infinities, and categories only as it spells them

    @property
    def names(self) -> tuple[str, ...]:
        """Of the columns that are read. They are the first features; any others are the phrasings of texts."""
        return self.columns.names[: len(self.positions)]

    @cached_property
    def _often_blank(self) -> list[str]:
        return [name for name, blank in zip(self.names, self.columns.blank, strict=False) if blank]

    @property
    def n_columns(self) -> int:
        return int(self.first[-1])

    @cached_property
    def first(self) -> Array:
        """Feature f becomes the model's columns `first[f]` up to `first[f + 1]`."""
        if self.raw:
            return np.arange(len(self.fill) + 1)
        return np.cumsum([0, *(len(levels) or 1 for levels in self.columns.levels)])

    @property
    def owner(self) -> Array:
        return np.repeat(np.arange(len(self.fill)), np.diff(self.first))

    @property
    def encoded_names(self) -> list[str]:
        if self.raw:
            return list(self.columns.names)
        named = zip(self.columns.names, self.columns.levels, strict=True)
        return [encoded for name, levels in named for encoded in [f"{name}={level}" for level in levels] or [name]]

    @property
    def bears_blanks(self) -> bool:
        """Whether its model judges a row by what is left of it. Older ones, which have no summary, do not."""
        return self.raw and self.summary is not None

    def completed(self, table: Table) -> Table:
        """With the columns that its format may leave out."""
        return table.covering(self.names, self._often_blank)

    def locate(self, table: Table) -> Array:
        """Where each column is in this table. The answer is kept, for a caller who scores one row at a time."""
        key = (table.has_header, table.names)
        positions = self._located.get(key)
        if positions is None:
            positions = np.array(self._found_in(table))
            self._located.clear()
            self._located[key] = positions
        return positions

    def _found_in(self, table: Table) -> Sequence[int]:
        """By name, or by position if there are no names to go by."""
        names = self.names
        width = len(table.names)
        found = [table.position(name) for name in names]
        if table.has_header and None not in found:
            return [position for position in found if position is not None]
        unnamed = all(name == f"x{position}" for name, position in zip(names, self.positions, strict=True))
        if table.has_header and (not unnamed or any(position is not None for position in found)):
            missing = [name for name, position in zip(names, found, strict=True) if position is None]
            raise StockadeError(
                f"{table.sources[0]} lacks the column {quote_some(missing)}, which the model needs; add it."
            )
        # The whole training table, that table without its label, or the features alone.
        for dropped in ((), self.unused[:1], self.unused):
            if width == len(names) + len(self.unused) - len(dropped):
                return (self.positions - np.searchsorted(sorted(dropped), self.positions)).tolist()
        raise StockadeError(
            f"{table.sources[0]} has {width} columns and no names to match them by, but the model was trained on "
            f"{len(names) + len(self.unused)} ({len(names)} features); give the same columns in the same order."
        )

    @cached_property
    def coding(self) -> Coding:
        return Coding(self.columns, self.marks, [feature for text in self.texts for feature in text.features])

    def verbatim(self, table: Table) -> Array:
        """The positions of the columns whose cells this recipe may not read as plain numbers."""
        spellings = self.coding.spellings
        plain = [f for f in self.coding.numeric.tolist() if "." not in spellings[f].thousands(table.separator)]
        return np.delete(self.locate(table), plain)

    def values(self, table: Table, notes: list[str] | None = None) -> Array:
        """The features in the user's units, shape (rows, features), with NaN where there is no usable value."""
        table = self.completed(table)
        positions = self.locate(table)
        values = self.coding.values(table, positions, notes)
        for text in self.texts:
            values[:, text.features] = self.text_values(text, table.texts(positions[text.evidence]))
        return self.columns.without_infinities(values)

    def category_codes(self, feature: int, cells: Sequence[str]) -> Array:
        """What `values` makes of these cells in one column of categories."""
        return Categories(self.columns.levels[feature]).read(Table.from_python({"": cells}), 0)

    def text_values(self, text: TextFeature, cells: Sequence[str]) -> Array:
        """They stay in the features' ranges, on which proofs rest."""
        return text.values(cells).clip(self.columns.lower[text.features], self.columns.upper[text.features])

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """Where each feature is cut off."""
        ranked = np.array([knots.size > 0 for knots in self.knots])
        return np.where(ranked, 0, -np.inf), np.where(ranked, 1, np.inf)

    @cached_property
    def _curved(self) -> list[int]:
        """Features whose ranks are not simply their values cut off at 0 and 1."""
        return [
            feature for feature, knots in enumerate(self.knots) if knots.size and knots.tolist() != [[0, 1], [0, 1]]
        ]

    def encode(self, values: Array) -> Array:
        if self.raw:
            return values
        missing = np.isnan(values)
        values = np.where(missing, self.fill, values) if missing.any() else values
        encoded = values.clip(*self._ends)
        for feature in self._curved:
            encoded[:, feature] = np.interp(values[:, feature], *self.knots[feature])
        if self.first[-1] == len(self.fill):
            return encoded
        categorical = self.columns.categorical
        expanded = np.zeros((len(values), self.first[-1]))
        expanded[:, self.first[:-1][~categorical]] = encoded[:, ~categorical]
        hot = self.first[:-1][categorical] + values[:, categorical].astype(np.int64)
        np.put_along_axis(expanded, hot, 1.0, axis=1)
        return expanded

    def encode_samples(self, samples: Table, notes: list[str] | None = None) -> Array:
        if notes is not None:
            notes += samples.notes
        return self.encode(self.values(samples, notes))

    def encode_compactly(self, values: Array) -> Matrix:
        """As `encode`, but sparse if the table is wide and mostly zero."""
        if self.first[-1] < 500 or np.count_nonzero(values) > 0.1 * len(values) * self.first[-1]:
            return self.encode(values)
        from scipy import sparse

        return sparse.vstack(
            [sparse.csr_array(self.encode(values[block])) for block in row_blocks(len(values), self.first[-1])]
        )

    def without_disguises(self, scorer: Scorer, limits: Limits) -> Self:
        """A typical fill would let a blank undo a one-way rule or `max_change`, so the most malicious one is used.

        That is for a linear model, in columns that had no blanks in training and whose edits are so restricted.
        A row that only this flags is unreadable.
        """
        if self.raw or not isinstance(scorer, LinearScorer):
            return self
        fill = np.where(limits.restricted & ~limits.blank, self._most_malicious(scorer), self.fill)
        return self if (fill == self.fill).all() else replace(self, fill=fill, typical=self.fill)

    def _most_malicious(self, scorer: LinearScorer) -> Array:
        slopes = scorer.weights.mean(axis=0)[self.first[:-1]]
        return np.where(slopes > 0, self.columns.upper, self.columns.lower)

    def limits(self, threat: ThreatModel) -> Limits:
        """In the user's units. Edits to a text can move its numbers anywhere, for no less than the cost of one word."""
        limits = threat.resolve(self.columns)
        if not self.texts:
            return limits
        threat.require_plain_prices("a model that reads text")
        limits = Limits(*(array.copy() for array in limits))
        for text in self.texts:
            features = text.features
            limits.lower[features] = self.columns.lower[features]
            limits.upper[features] = self.columns.upper[features]
            limits.integer[features] = limits.blank[features] = False
            limits.max_change[features] = limits.max_ratio[features] = np.inf
            limits.cost[features] = limits.cost[text.evidence]
            limits.group[features] = limits.group[text.evidence]
            if text.phrasing is not None:
                limits.rises[text.phrasing] = limits.falls[text.phrasing] = limits.movable[text.evidence]
        return limits._replace(group=np.unique(limits.group, return_inverse=True)[1])

    def encode_limits(self, limits: Limits) -> Limits:
        """Limits in the user's units, restated for the model's columns."""
        if self.raw:
            return limits
        lower, upper = self.encode(np.stack([limits.lower, limits.upper]))
        one_hot = self.columns.categorical[self.owner]
        max_change = limits.max_change.copy()
        max_ratio = limits.max_ratio.copy()
        for feature in np.flatnonzero(limits.stepped).tolist():
            if self.knots[feature].size:
                max_change[feature] = _largest_rank_step(self.knots[feature], limits, feature)
                max_ratio[feature] = np.inf
        return limits._replace(
            first=self.first,
            lower=np.where(one_hot, 0.0, lower),
            upper=np.where(one_hot, 1.0, upper),
            integer=one_hot,
            max_change=max_change,
            max_ratio=max_ratio,
        )

    def threat_hints(self, threat: ThreatModel) -> str:
        columns = self.columns
        entries = []
        for feature, name in enumerate(self.names):
            if name in threat.features:
                continue
            if any(text.evidence == feature for text in self.texts):
                hints = '# Text, edited by the word; takes only cost, fixed and direction.\n# direction = "both"\n'
            elif levels := columns.levels[feature]:
                hints = f"# One of {len(levels)} categories; takes cost, fixed, blank and group.\n# fixed = false\n"
            else:
                low = columns.value(feature, columns.lower[feature])
                high = columns.value(feature, columns.upper[feature])
                hints = f"# range = [{low}, {high}]\n# integer = {str(columns.integer[feature]).lower()}\n"
            entries.append(tomli_w.dumps({"features": {name: {}}}) + hints)
        return "\n".join(entries)

    def store(self, archive: Archive) -> None:
        self.columns.store(archive)
        archive.metadata.update(unused=self.unused, labels=vars(self.labels), raw=self.raw, marks=self.marks)
        archive.metadata["texts"] = [[text.evidence, text.phrasing] for text in self.texts]
        for number, text in enumerate(self.texts):
            text.model.store(archive.section(f"text{number}"))
        archive.metadata.update(fpr=self.fpr, weight_column=self.weight_column, group_column=self.group_column)
        if self.typical is not None:
            archive.put(typical=self.typical)
        if self.summary is not None:
            self.summary.store(archive.section("summary"))
        archive.put(
            fill=self.fill,
            blank_shares=self.blank_shares,
            average=self.average,
            positions=self.positions,
            knots=np.concatenate(self.knots, axis=1),
            knot_counts=np.array([knots.shape[1] for knots in self.knots]),
        )

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        columns = Columns.restore(archive)
        count = len(columns.names)
        fill = archive.array("fill", "f", count)
        knot_counts = archive.array("knot_counts", "i", count)
        require((knot_counts >= 0).all() and ((columns.lower <= fill) & (fill <= columns.upper)).all(), "encoding")
        knots = np.split(archive.array("knots", "f", 2, knot_counts.sum()), np.cumsum(knot_counts)[:-1], axis=1)
        raw = bool(archive.metadata.get("raw"))
        average = archive.array("average", "f", count if raw else sum(len(levels) or 1 for levels in columns.levels))
        positions = archive.array("positions", "i", None)
        unused = tuple(map(int, archive.metadata["unused"]))
        require(sorted([*positions.tolist(), *unused]) == list(range(len(positions) + len(unused))), "column order")
        stored = archive.metadata["labels"]
        [column] = texts([stored["column"]])
        labels = Labels(column, texts(stored["malicious"]), texts(stored["benign"]), bool(stored.get("closed")))
        require(labels.malicious and labels.benign, "list of labels")
        marks = tuple((decimal, grouping) for decimal, grouping in map(texts, archive.metadata.get("marks", ())))
        blank_shares = archive.array("blank_shares", "f", None) if "blank_shares" in archive else np.zeros(0)
        require({len(marks), len(blank_shares)} <= {0, count}, "list of columns")
        text_features = _restored_texts(archive, len(positions), count)
        fpr = archive.metadata.get("fpr")
        require(fpr is None or 0 < fpr < 1, "false-positive rate")
        named_columns = {role: archive.metadata.get(role) for role in ("weight_column", "group_column")}
        require(all(isinstance(name, str | None) for name in named_columns.values()), "list of columns")
        return cls(
            columns,
            fill,
            tuple(knots),
            average,
            positions,
            unused,
            labels,
            raw,
            marks,
            blank_shares,
            text_features,
            typical=archive.array("typical", "f", count) if "typical" in archive else None,
            fpr=fpr,
            summary=TrainingSummary.restore(archive.section("summary"), len(average)),
            **named_columns,
        )


def _restored_texts(archive: Archive, n_read: int, n_features: int) -> tuple[TextFeature, ...]:
    places = archive.metadata.get("texts", ())
    require(all(evidence in range(n_read) for evidence, _ in places), "list of texts")
    phrasings = [phrasing for _, phrasing in places if phrasing is not None]
    require(n_read <= n_features and phrasings == list(range(n_read, n_features)), "list of texts")
    models = [TextModel.restore(archive.section(f"text{number}")) for number in range(len(places))]
    return tuple(TextFeature(model, *place) for model, place in zip(models, places, strict=True))


def _largest_rank_step(knots: Array, limits: Limits, feature: int) -> float:
    """The most that one allowed step from a knot, or to it, changes a feature's rank."""
    values, ranks = knots
    steps = limits.longest_step(values, np.full(len(values), feature))
    return float(np.abs(np.interp([values - steps, values + steps], values, ranks) - ranks).max())
