"""Writing down what the attack on words found, in the form that an `Audit` holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stockade.auditing.record import Edit, EditWording
from stockade.core.threats.columns import Columns

NO_COLUMNS = Columns((), np.empty(0), np.empty(0), np.empty(0, bool), ())
_SIGNS = {"added": "+", "removed": "-", "reworded": "-"}


class WordWording(EditWording):
    """How reports speak of edits to words, of which there are far too many to list the rules for each."""

    lists_rules = False

    def in_brief(self, edits: Sequence[Edit]) -> list[str]:
        return [_SIGNS[e.after] + e.feature if e.after in _SIGNS else f"{e.feature}={e.after}" for e in edits]


@dataclass(frozen=True)
class Outcome:
    """The result for one sample."""

    cost: float  # as in `Evasion`
    bound: float
    words: Sequence[Edit] = ()  # such as Edit("lunch", "absent", "added")
    cells: Sequence[tuple[int, float, float]] = ()  # the feature, its old value and its new value


def outcome_fields(outcomes: Sequence[Outcome], cell_columns: Columns = NO_COLUMNS) -> dict[str, Any]:
    """The fields of an `Audit` that tell of the attack. Each distinct edit to a word becomes a column of two levels."""
    column_of: dict[Edit, int] = {}
    edits: list[tuple[float, ...]] = []
    for row, outcome in enumerate(outcomes):
        edits += [(row, *change) for change in outcome.cells]
        for edit in outcome.words:
            edits.append((row, column_of.setdefault(edit, len(cell_columns.names) + len(column_of)), 0, 1))
    names = [edit.feature for edit in column_of]
    hardness = np.array([outcome.cost for outcome in outcomes], float).round(9)
    return {
        "hardness": hardness,
        "lower_bound": np.where(hardness > 0, [outcome.bound for outcome in outcomes], 0.0).round(9),
        "attack": np.where((hardness > 0) & np.isfinite(hardness), "words", "").astype(object),
        "edits": np.array(edits, float).reshape(-1, 4).T,
        "columns": with_flags(cell_columns, names, [(edit.before, edit.after) for edit in column_of]),
        "wording": WordWording(),
    }


def with_flags(columns: Columns, names: Sequence[str], levels: Sequence[tuple[str, ...]] = ()) -> Columns:
    """The columns, followed by columns of 0 and 1. `levels` may give the words for those two values in each."""
    count = len(names)
    return Columns(
        (*columns.names, *names),
        np.r_[columns.lower, np.zeros(count)],
        np.r_[columns.upper, np.ones(count)],
        np.r_[columns.integer, np.ones(count, bool)],
        (*columns.levels, *(levels or [()] * count)),
        np.r_[columns.blank, np.zeros(count, bool)],
    )
