"""Reading one column as the recipe learned it, so that no cell's value depends on another cell."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.formats.table.cells import BLANK
from stockade.formats.table.columns import Column, as_text, may_hold
from stockade.formats.table.table import Table

OTHER = "(other)"  # stands for the rarer categories of a column that has too many
LEAST_ROWS_TO_DOUBT = 20


class Spelling(NamedTuple):
    """How a column's numbers were written in training. It decides the cells with two readings, such as 1,234."""

    decimal: str  # the marks that were seen in each role: one, or none
    grouping: str
    is_whole: bool
    is_large: bool  # whether its values reached a thousand

    def thousands(self, separator: str) -> str:
        """The marks that group digits. For one that training never showed, the separator and the range decide."""
        counts = self.is_whole and self.is_large
        if separator == ";":  # which suggests decimal commas
            groups = {",": counts, ".": counts or self.decimal == ","}
        else:
            groups = {",": self.is_whole or self.is_large, ".": counts}
        return "".join(mark for mark in ",." if mark != self.decimal and (mark == self.grouping or groups[mark]))


def marks_seen(table: Table, position: int, is_whole: bool) -> tuple[str, str]:
    """The decimal mark and the grouping mark of a training column, each if it has one."""
    column = table.cells[position]
    decimal = table.decimal_mark(position)
    grouping = "," if decimal == "." else "."
    has_decimals = not is_whole or _first_match(column, decimal, rf"\d[{decimal}]\d+$") is not None
    has_groups = _first_match(column, grouping, rf"\d[{grouping}]\d{{3}}(\D|$)") is not None
    return (decimal if has_decimals else ""), (grouping if has_groups else "")


def _first_match(column: Column, mark: str, pattern: str) -> int | None:
    """The first row whose text fits a pattern that holds this mark."""
    if not may_hold(column, mark):
        return None
    row = pc.index(pc.match_substring_regex(column, pattern), True).as_py()
    return row if row >= 0 else None


def read_numbers(table: Table, position: int, spelling: Spelling, notes: list[str] | None) -> Array:
    """NaN for a cell that is blank or not a number. `notes` names the latter, and any guess at a mark."""
    thousands = spelling.thousands(table.separator)
    values, unreadable = table.numbers(position, thousands)
    guesses_groups = "." in thousands and spelling.grouping != "." and table.separator != ";"
    if guesses_groups and _first_match(table.cells[position], ".", r"\.000") is not None:
        # In a column of whole numbers, 12.000 is more often twelve than twelve thousand.
        as_decimals = table.numbers(position, thousands.replace(".", "")).values
        values = np.where(as_decimals == as_decimals.round(), as_decimals, values)
    if notes is not None:
        _note_guesses(table, position, spelling, values, notes)
    if notes is not None and unreadable is not None:
        _note_unreadable(table, position, np.flatnonzero(unreadable), notes)
    return values


def _note_guesses(table: Table, position: int, spelling: Spelling, values: Array, notes: list[str]) -> None:
    for mark in ".,":
        if mark in (spelling.decimal, spelling.grouping):
            continue
        row = _first_match(table.cells[position], mark, rf"^\D?[1-9]\d?\d?[{mark}]\d{{3}}$")
        if row is not None:
            notes.append(
                f"Column {table.names[position]!r}: {table.cells[position][row].as_py()!r} at {table.place(row)} is "
                f"read as {values[row]:g}; if that is wrong, save numbers with a decimal point and no thousands marks."
            )


def _note_unreadable(table: Table, position: int, rows: Array, notes: list[str]) -> None:
    if not table.has_header and len(rows) > 0.9 * len(table) > 2:
        raise StockadeError(
            f"{table.sources[0]} has text in column {position}, where numbers belong; check the columns' order."
        )
    examples = ", ".join(f"{str(table.cells[position][row])[:30]!r} at {table.place(row)}" for row in rows[:2])
    if len(rows) > 2:
        examples += ", ..."
    count = f"{len(rows):,} cells are not numbers and count" if len(rows) > 1 else "1 cell is not a number and counts"
    notes.append(f"Column {table.names[position]!r}: {count} as missing: {examples}")


def read_categories(table: Table, position: int, code: Mapping[object, int], notes: list[str] | None) -> Array:
    """Each cell's code. A blank is NaN, and so is a new category unless the column has one for the rest."""
    words = table.words(position)
    unseen = code.get(OTHER, np.nan)
    if notes is not None and len(table) >= LEAST_ROWS_TO_DOUBT and not any(text in code for text in words.texts):
        notes.append(
            f"Column {table.names[position]!r} of {table.sources[0]} has none of its categories from training."
        )
    return words.mapped([np.nan if text in BLANK else code.get(text, unseen) for text in words.texts])


def read_texts(table: Table, position: int) -> list[str]:
    return as_text(table.cells[position]).to_pylist()
