"""Reading a table as a Stockade model learned to, so that no cell's value depends on another cell.

Estimators and detectors both read by `Coding`, and so a model and its saved file give the same verdicts.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.core.threats.columns import Columns
from stockade.formats.table.cells import BLANK, Numbers
from stockade.formats.table.columns import Column, may_hold
from stockade.formats.table.table import Table

OTHER = "(other)"  # stands for the rarer categories of a column that has too many
LEAST_ROWS_TO_DOUBT = 20

_NO_CATEGORY = BLANK | {"na", "nan"}
# A number that a blank in its column turned into a float, or a word in single quotes.
_DRESSED = re.compile(r"(-?\d+)\.0+|'(.*)'")


class Coding:
    """How each of a model's columns is read: as numbers, or as positions in a list of categories.

    `marks` has each column's decimal and grouping marks, where training noted them. The columns in `skipped` are
    left to the caller.
    """

    def __init__(self, columns: Columns, marks: Sequence[tuple[str, str]] = (), skipped: Collection[int] = ()) -> None:
        self.columns = columns
        self.numeric = np.setdiff1d(np.flatnonzero(~columns.categorical), list(skipped)).astype(np.int64)
        self._categories = {feature: Categories(levels) for feature, levels in enumerate(columns.levels) if levels}
        is_large = (np.maximum(-columns.lower, columns.upper) >= 1000).tolist()
        is_whole = columns.integer.tolist()
        marks = marks or [("", "") if whole else (".", "") for whole in is_whole]
        self.spellings = [
            Spelling(*seen, whole, large) for seen, whole, large in zip(marks, is_whole, is_large, strict=True)
        ]

    def values(self, table: Table, positions: Array, notes: list[str] | None = None) -> Array:
        """Read the columns at `positions` into shape (rows, features), with NaN where there is no usable value."""
        values = np.zeros((len(self.spellings), len(table))).T
        explained = set()  # the features whose missing values have a note already
        numbers = table.plain_numbers(positions[self.numeric])
        if numbers is not None:
            values[:, self.numeric] = numbers
        else:
            for feature in self.numeric.tolist():
                values[:, feature], unreadable = _read_numbers(
                    table, positions[feature], self.spellings[feature], notes
                )
                if unreadable is not None:
                    explained.add(feature)
        for feature, categories in self._categories.items():
            values[:, feature] = categories.read(table, positions[feature], notes)
        if notes is not None:
            lacking = np.isnan(values).any(axis=0) & ~self.columns.blank
            blank = [
                f
                for f in np.flatnonzero(lacking).tolist()
                if f not in explained and self._has_blanks(f, table, positions[f])
            ]
            notes += blanks_note(self.columns, blank, table.sources[0])
        return values

    def _has_blanks(self, feature: int, table: Table, position: int) -> bool:
        """Whether a feature's missing values come from blanks, and not only from new categories."""
        return feature not in self._categories or not _NO_CATEGORY.isdisjoint(table.words(position).texts)


def blanks_note(columns: Columns, features: Sequence[int], source: str) -> list[str]:
    """A note that these features, which had no blanks in training, have some now; or none, for no features."""
    if not len(features):
        return []
    count = "a column" if len(features) == 1 else f"{len(features):,} columns"
    names = quote_some([columns.names[feature] for feature in features])
    return [f"{source} has blanks in {count} that had none in training: {names}. Verdicts there are less sure."]


class Categories:
    """One column's categories. A cell is the one that it spells exactly, or else the first that it resembles."""

    def __init__(self, levels: Sequence[object]) -> None:
        self._exact = {str(level): code for code, level in enumerate(levels)}
        self._loose = {_loosely(level): code for level, code in reversed(self._exact.items())}
        self._unseen = self._exact.get(OTHER, np.nan)

    def read(self, table: Table, position: int, notes: list[str] | None = None) -> Array:
        """Each cell's code. A blank is NaN, and so is a new category unless the column has one for the rest."""
        words = table.written(position)
        codes = list(map(self._code, words.texts))
        new = [text for text, code in zip(words.texts, codes, strict=True) if code is None]
        if notes is not None and new:
            name = f"Column {table.names[position]!r} of {table.sources[0]}"
            if len(table) >= LEAST_ROWS_TO_DOUBT and len(new) == len(codes):
                notes.append(f"{name} has none of its categories from training.")
            elif OTHER not in self._exact or len(self._exact) == 2:  # else its rarer categories are not listed
                notes.append(f"{name} has categories that training lacked: {quote_some(sorted(new), 3)}.")
        return words.mapped([self._unseen if code is None else code for code in codes])

    def _code(self, text: str) -> float | None:
        """NaN for a blank, and None for a category that training lacked."""
        if text in self._exact:
            return self._exact[text]
        folded = fold_text(text)
        if folded in self._exact:
            return self._exact[folded]
        return self._loose.get(_loosely(folded), np.nan if folded in _NO_CATEGORY else None)


def _loosely(text: str) -> str:
    folded = fold_text(text)
    dressed = _DRESSED.fullmatch(folded)
    return dressed[1] or dressed[2] if dressed else folded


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


def _read_numbers(table: Table, position: int, spelling: Spelling, notes: list[str] | None) -> Numbers:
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
    return Numbers(values, unreadable)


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
