"""Rows on which to compare an exported model with its scorer: at and beside every split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from stockade.core.arrays import Array
from stockade.core.threats.columns import Columns
from stockade.models.experts.scorer import Experts
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Tiers
from stockade.models.trees.scorer import Forest, Nodes


@dataclass(frozen=True, eq=False)
class Probes:
    """Makes blocks of rows, in which a category is its code. `draw` gives that many fresh rows to start from."""

    columns: Columns
    draw: Callable[[int], Array]

    def at_splits(self, scorer: Scorer) -> Iterator[Array]:
        if isinstance(scorer, Tiers):
            for tier in scorer.tiers:
                yield from self.at_splits(tier.scorer)
        elif isinstance(scorer, Forest):
            for root in scorer.nodes.roots.tolist():
                yield from self._down_a_tree(scorer.nodes, root)
        elif isinstance(scorer, Experts):
            bins = scorer.bins
            for place, column in enumerate(bins.columns.tolist()):
                yield self.at_cuts(column, bins.cuts[bins.first_cut[place] : bins.first_cut[place + 1]])

    def at_cuts(self, column: int, cuts: Array) -> Array:
        cells = self._cells_around(column, cuts)
        rows = self.draw(len(cells))
        rows[:, column] = cells
        return rows

    def _cells_around(self, column: int, cuts: Array) -> Array:
        """Each cut and the numbers next to it, or else every category; and a blank."""
        if levels := self.columns.levels[column]:
            return np.r_[: len(levels), np.nan]
        finite = cuts[np.isfinite(cuts)]  # the number next to infinity overflows once it is weighted
        return np.r_[cuts, np.nextafter(finite, np.inf), np.nextafter(finite, -np.inf), np.nan]

    def _down_a_tree(self, nodes: Nodes, root: int) -> Iterator[Array]:
        """A row that takes a turn at one node goes on to try the node beneath it."""
        waiting: list[tuple[int, Array, dict[int, bool]]] = [(root, self.draw(1)[0], {})]
        while waiting:
            node, row, turns = waiting.pop()
            column = int(nodes.column[node])
            if column < 0:
                continue
            cells = np.append(self._cells_around(column, _cuts_of(nodes, node)), row[column])
            for earlier, went_right in turns.items():
                if nodes.column[earlier] == column:
                    cells = cells[_goes_right(nodes, earlier, cells) == went_right]
            rows = np.tile(row, (len(cells), 1))
            rows[:, column] = cells
            yield rows
            sides, first_rows = np.unique(_goes_right(nodes, node, cells), return_index=True)
            for right, first in zip(sides.tolist(), first_rows, strict=True):
                waiting.append((nodes.children[node, int(right)], rows[first], turns | {node: right}))


def _cuts_of(nodes: Nodes, node: int) -> Array:
    return nodes.cuts[nodes.first_cut[node] : nodes.first_cut[node + 1]]


def _goes_right(nodes: Nodes, node: int, cells: Array) -> Array:
    return np.where(np.isnan(cells), nodes.missing_right[node], np.searchsorted(_cuts_of(nodes, node), cells) % 2 == 1)
