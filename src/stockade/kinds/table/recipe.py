"""From a user's table to the numbers that a model sees, with everything learned on training rows.

There are two steps. `values` reads the cells in the user's own units, a category as its position in a list.
`encode` maps those into [0, 1]: a number to its rank among the training values, a category to one-hot columns.
Ranks stop at the ends of the training range, so no single edit, however large, outweighs its feature.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import tomli_w

from stockade.core.archive import Archive, require, texts
from stockade.core.arrays import Array, Matrix, row_blocks
from stockade.core.columns import Columns
from stockade.core.errors import StockadeError, quote_some
from stockade.core.limits import Limits
from stockade.core.threat import ThreatModel
from stockade.kinds.base import Recipe
from stockade.kinds.table.reading.cells import BLANK
from stockade.kinds.table.reading.labels import Labels
from stockade.kinds.table.reading.table import Table

OTHER = "(other)"  # stands for the rarer categories of a column that has too many
UNLABELLED = Labels("-1", (), ())


@dataclass(frozen=True, eq=False)
class TableRecipe(Recipe[Table]):
    """A missing cell, an unreadable one or an unseen category takes the feature's `fill`."""

    columns: Columns
    fill: Array
    knots: tuple[Array, ...]  # per feature: values, and the ranks that they map to; empty to leave it as it is
    average: Array  # the mean encoded training row, which explanations compare with
    positions: Array  # where the features stood in the training table, for files without a header
    unused: tuple[int, ...]  # the positions of that table's label, then of its ignored columns
    labels: Labels = UNLABELLED  # what that table's label column held

    @property
    def n_columns(self) -> int:
        return int(self.first[-1])

    @cached_property
    def first(self) -> Array:
        """Feature f becomes the model's columns `first[f]` up to `first[f + 1]`."""
        return np.cumsum([0, *(len(levels) or 1 for levels in self.columns.levels)])

    @property
    def owner(self) -> Array:
        return np.repeat(np.arange(len(self.fill)), np.diff(self.first))

    @property
    def encoded_names(self) -> list[str]:
        named = zip(self.columns.names, self.columns.levels, strict=True)
        return [encoded for name, levels in named for encoded in [f"{name}={level}" for level in levels] or [name]]

    def locate(self, table: Table) -> Sequence[int]:
        """Where each feature is in this table: by name, or by position if there are no names to go by."""
        names, width = self.columns.names, len(table.names)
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

    def values(self, table: Table, notes: list[str] | None = None) -> Array:
        """The features in the user's units, shape (rows, features), with NaN where there is no usable value."""
        table, values = table.covering(self.columns.names), np.empty((len(self.fill), len(table)))
        for feature, position in enumerate(self.locate(table)):
            if levels := self.columns.levels[feature]:
                words, code = table.words(position), {level: index for index, level in enumerate(levels)}
                unseen = code.get(OTHER, np.nan)
                values[feature] = words.mapped(
                    [np.nan if text in BLANK else code.get(text, unseen) for text in words.texts]
                )
            else:
                values[feature] = checked_numbers(table, position, notes)
        return values.T

    @cached_property
    def _curved(self) -> list[int]:
        """Features whose ranks are not simply their values cut off at 0 and 1."""
        return [
            feature for feature, knots in enumerate(self.knots) if knots.size and knots.tolist() != [[0, 1], [0, 1]]
        ]

    def encode(self, values: Array) -> Array:
        missing = np.isnan(values)
        values = np.where(missing, self.fill, values) if missing.any() else values
        ranked = np.array([knots.size > 0 for knots in self.knots])
        encoded = np.clip(values, np.where(ranked, 0, -np.inf), np.where(ranked, 1, np.inf))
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
        return self.encode(self.values(samples, notes))

    def encode_compactly(self, values: Array) -> Matrix:
        """As `encode`, but sparse if the table is wide and mostly zero."""
        if self.first[-1] < 500 or np.count_nonzero(values) > 0.1 * len(values) * self.first[-1]:
            return self.encode(values)
        from scipy import sparse

        return sparse.vstack(
            [sparse.csr_array(self.encode(values[block])) for block in row_blocks(len(values), self.first[-1])]
        )

    def encode_limits(self, limits: Limits) -> Limits:
        """Limits in the user's units, restated for the model's columns."""
        lower, upper = self.encode(np.stack([limits.lower, limits.upper]))
        one_hot = self.columns.categorical[self.owner]
        lower, upper = np.where(one_hot, 0.0, lower), np.where(one_hot, 1.0, upper)
        return limits._replace(first=self.first, lower=lower, upper=upper, integer=one_hot)

    def threat_hints(self, threat: ThreatModel) -> str:
        columns = self.columns
        entries = []
        for feature, name in enumerate(columns.names):
            if name in threat.features:
                continue
            if levels := columns.levels[feature]:
                hints = f"# One of {len(levels)} categories; takes only cost and fixed.\n# fixed = false\n"
            else:
                low = columns.value(feature, columns.lower[feature])
                high = columns.value(feature, columns.upper[feature])
                hints = f"# range = [{low}, {high}]\n# integer = {str(columns.integer[feature]).lower()}\n"
            entries.append(tomli_w.dumps({"features": {name: {}}}) + hints)
        return "\n".join(entries)

    def store(self, archive: Archive) -> None:
        self.columns.store(archive)
        archive.metadata.update(unused=self.unused, labels=vars(self.labels))
        archive.put(
            fill=self.fill,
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
        average = archive.array("average", "f", sum(len(levels) or 1 for levels in columns.levels))
        positions = archive.array("positions", "i", count)
        unused = tuple(map(int, archive.metadata["unused"]))
        require(sorted([*positions.tolist(), *unused]) == list(range(count + len(unused))), "column order")
        stored = archive.metadata["labels"]
        labels = Labels(texts([stored["column"]])[0], texts(stored["malicious"]), texts(stored["benign"]))
        require(labels.malicious and labels.benign, "list of labels")
        return cls(columns, fill, tuple(knots), average, positions, unused, labels)


def checked_numbers(table: Table, position: int, notes: list[str] | None) -> Array:
    """A numeric column. Infinity is refused, and cells that are not numbers are named in `notes`."""
    values, unreadable = table.numbers(position)
    name = table.names[position]
    if np.isinf(values).any():
        place = table.place(int(np.isinf(values).argmax()))
        raise StockadeError(
            f"{place} has an infinite value in column {name!r}; give a finite number or leave it empty."
        )
    if unreadable is not None and notes is not None:
        rows = np.flatnonzero(unreadable)
        if not table.has_header and len(rows) > 0.9 * len(table) > 2:
            raise StockadeError(
                f"{table.sources[0]} has text in column {position}, where numbers belong; check the columns' order."
            )
        examples = ", ".join(f"{str(table.cells[position][row])[:30]!r} at {table.place(row)}" for row in rows[:2])
        count = (
            f"{len(rows):,} cells are not numbers and count" if len(rows) > 1 else "1 cell is not a number and counts"
        )
        notes.append(f"Column {name!r}: {count} as missing: {examples}{', ...' * (len(rows) > 2)}")
    return values
