"""`ThreatModel.from_edits`, which `stockade threat` calls too: a threat model from what real changes did to samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.core.threats.limits import changed
from stockade.core.threats.model import Rule, ThreatModel
from stockade.formats.table.columns import cell_text
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table

_INTRODUCTION = """\
What the real edits showed. Review this file, then pass it with --threat.
Each group is one action, and a direction holds for all the actions that moved the column.
Samples cannot prove a limit, or that a column never moves, so those are only suggested, in comments.
As the file stands, a column that no action moved is still an edit of its own."""


@dataclass
class _Movements:
    """What the actions did to one column."""

    actions: list[str] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)  # the least and the greatest change under each
    has_words: bool = False
    has_blanks: bool = False  # whether one blanked a cell, or filled a blank

    def rule(self) -> Rule:
        rule: Rule = {"group": self.actions[0] if len(self.actions) == 1 else self.actions}
        if self.steps and not self.has_words:
            rule["direction"] = "add" if min(self.steps) > 0 else "remove" if max(self.steps) < 0 else "both"
        if self.has_blanks:
            rule["blank"] = True
        return rule

    def suggestion(self) -> Rule:
        if not self.actions:
            return {"fixed": True}
        suggested: Rule = {} if self.has_blanks else {"blank": False}
        if self.steps and not self.has_words:
            suggested["max_change"] = max(map(abs, self.steps))
        return suggested


def threat_from_edits(
    edits: Mapping[str, tuple[Any, Any]], ignore: str | Sequence[str] = (), header: bool | None = None
) -> ThreatModel:
    """See `ThreatModel.from_edits`."""
    if not isinstance(edits, Mapping) or not edits:
        raise StockadeError("There are no edits; give each action's name, with its rows before and after.")
    columns: dict[str, _Movements] = {}
    for action, pair in edits.items():
        before, after = _tables(action, pair, header)
        ignored = [before.find(str(column), "--ignore") for column in np.atleast_1d(np.array(ignore, object))]
        for position, name in enumerate(before.names):
            if position not in ignored:
                _compare(action, before, after, position, columns.setdefault(name, _Movements()))
        if not any(action in column.actions for column in columns.values()):
            audience().notes([f"The action {action!r} changed no column, so it has no group."])
    threat = ThreatModel({name: column.rule() for name, column in columns.items() if column.actions})
    return threat.annotated(_INTRODUCTION, {name: column.suggestion() for name, column in columns.items()})


def _tables(action: object, pair: Any, header: bool | None) -> tuple[Table, Table]:
    """An action's rows before and after, with the columns in the same order."""
    if not (isinstance(action, str) and action.strip() and isinstance(pair, list | tuple) and len(pair) == 2):
        raise StockadeError(f"The action {action!r} needs a name and two tables; give its rows as (before, after).")
    before, after = (read_tables([source], header) for source in pair)
    after = after.covering(before.names, before.names)
    before = before.covering(after.names, after.names)
    if len(before) != len(after):
        raise StockadeError(
            f"The action {action!r} has {len(before):,} rows before and {len(after):,} after; "
            "give the same samples, row for row."
        )
    if odd := sorted(set(before.names) ^ set(after.names)):
        raise StockadeError(f"The tables of {action!r} differ in the column {quote_some(odd)}; give the same columns.")
    return before, after.select([after.find(name, action) for name in before.names])


def _compare(action: str, before: Table, after: Table, position: int, column: _Movements) -> None:
    """Add what one action did to one column."""
    old, new = (table.numbers(position) for table in (before, after))
    if old.unreadable is None and new.unreadable is None:
        moved = changed(old.values, new.values)
        blanked = np.isnan(old.values) != np.isnan(new.values)
        steps = (new.values - old.values)[moved & ~blanked]
        column.steps += [float(steps.min()), float(steps.max())] if len(steps) else []
    else:
        old_words, new_words = (_words(table, position) for table in (before, after))
        moved = old_words != new_words
        blanked = (old_words == "") != (new_words == "")
        column.has_words = True
    column.has_blanks |= bool(blanked.any())
    if moved.any():
        column.actions.append(action)


def _words(table: Table, position: int) -> Array:
    return np.array(list(map(cell_text, table.texts(position))), object)
