"""The recipe of a hardened model, which gives the user's own model its cells as that model's library would."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array
from stockade.formats.table.forms import level_meanings
from stockade.formats.table.table import Table
from stockade.kinds.table.recipe import TableRecipe


@dataclass(frozen=True, eq=False)
class HardenedRecipe(TableRecipe):
    """Infinity stays infinite, and a category counts only as the model spells it. Any other is a blank."""

    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)  # by feature, in the model's own types

    keeps_cells: ClassVar[bool] = True

    def _found_in(self, table: Table) -> Sequence[int]:
        """The features alone and without names are in the model's order, whatever order the hardening table had."""
        if not table.has_header and len(table.names) == len(self.names):
            return range(len(self.names))
        return super()._found_in(table)

    def values(self, table: Table, notes: list[str] | None = None) -> Array:
        table = self.completed(table)
        positions = self.locate(table)
        values = self.coding.values(table, positions, notes)
        for feature in self.categories:
            words = table.written(positions[feature])
            values[:, feature] = words.mapped(self.category_codes(feature, words.texts).tolist())
        return values

    def category_codes(self, feature: int, cells: Sequence[str]) -> Array:
        known = self.categories[feature]
        code = {level: place for place, level in enumerate(known)}
        meaning = level_meanings(cells, known)
        return np.array([code.get(meaning[cell], np.nan) for cell in cells], np.float64)

    def store(self, archive: Archive) -> None:
        super().store(archive)
        archive.metadata["categories"] = [[feature, list(known)] for feature, known in self.categories.items()]

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        recipe = super().restore(archive)
        categories = dict(archive.metadata["categories"])
        counts = {feature: len(levels) for feature, levels in enumerate(recipe.columns.levels) if levels}
        require({feature: len(set(known)) for feature, known in categories.items()} == counts, "list of categories")
        return replace(recipe, categories=categories)
