"""Asking a person which rows are malicious: in the terminal, or through a file that a spreadsheet can fill in."""

import hashlib
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.files import PathLike
from stockade.core.text import fold_text, printable
from stockade.formats.table.columns import cell_text
from stockade.formats.table.labels import BENIGN_WORDS, MALICIOUS_WORDS, Labels, fold_label
from stockade.formats.table.reading import read_tables
from stockade.formats.table.table import Table
from stockade.report.csv_files import write_csv

ANSWER = "answer"
QUESTION = "question"  # the column that ties an answer to its row, however the file is sorted
MOST_CELLS_SHOWN = 60
LONGEST_CELL_SHOWN = 200


class UnansweredError(StockadeError):
    """The file of answers has questions that are still open."""


def meaning_of(answer: str, labels: Labels) -> bool | None:
    """Whether an answer says malicious, in the model's own labels or in plain words. None if it is unclear."""
    word = fold_label(answer)
    if word in labels.malicious or word in labels.benign:
        return word in labels.malicious
    if word in MALICIOUS_WORDS or word in ("m", "y", "yes", "true", "1"):
        return True
    return False if word in BENIGN_WORDS or word in ("b", "n", "no", "false", "0") else None


class TerminalQuestions:
    """Shows each row on standard error, and reads its answer from standard input."""

    def __init__(self, table: Table, labels: Labels) -> None:
        self._table = table
        self._labels = labels
        self._n_asked = 0

    def __call__(self, rows: Array) -> list[bool]:
        return [self._answer(row) for row in rows.tolist()]

    def _answer(self, row: int) -> bool:
        self._n_asked += 1
        print(f"\nQuestion {self._n_asked}: {printable(self._table.place(row))}\n{self._shown(row)}", file=sys.stderr)
        while True:
            print("Is this row malicious? [y/n] ", end="", file=sys.stderr, flush=True)
            line = sys.stdin.readline()
            if not line:
                raise StockadeError("Standard input ended before the last answer; answer in a file with --answers.")
            # A model's own labels may be y and n too, and need not mean what this question does.
            meaning = {"y": True, "n": False}.get(fold_text(line), meaning_of(line, self._labels))
            if meaning is not None:
                return meaning

    def _shown(self, row: int) -> str:
        """The row's cells. Of a wide one, the first that are neither blank nor zero."""
        cells = list(zip(self._table.names, _cells_of(self._table, row), strict=True))
        telling = cells if len(cells) <= MOST_CELLS_SHOWN else [pair for pair in cells if pair[1] not in ("", "0")]
        shown = [printable(f"{name}={cell[:LONGEST_CELL_SHOWN]}") for name, cell in telling[:MOST_CELLS_SHOWN]]
        if len(shown) < len(cells):
            shown.append(f"and {len(cells) - len(shown):,} more")
        width = shutil.get_terminal_size().columns
        return textwrap.fill(", ".join(shown), width, initial_indent="  ", subsequent_indent="  ")


class FileQuestions:
    """Reads answers from a CSV file. Rows that it lacks are added to it, for the user to answer before the next run."""

    def __init__(self, table: Table, labels: Labels, path: PathLike) -> None:
        if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise StockadeError(f"The answers go in a CSV file, which a spreadsheet can open; rename {path}.")
        self._table = table
        self._labels = labels
        self._path = path

    def __call__(self, rows: Array) -> Array:
        header, lines, separator = self._read()
        answers = {fold_text(line[header.index(QUESTION)]): line[header.index(ANSWER)].strip() for line in lines}
        keys = [self._key(row) for row in rows.tolist()]
        new = [self._line(row, key, header) for row, key in zip(rows.tolist(), keys, strict=True) if key not in answers]
        if new:
            write_csv(self._path, [header, *lines, *new], separator)
        if n_open := sum(not answers.get(key) for key in keys):
            raise UnansweredError(
                f"{self._path} has {n_open} open question{'s' * (n_open > 1)}. Write malicious or benign in its "
                f"column {ANSWER!r}, save it as CSV, and run the same command again."
            )
        meanings = [meaning_of(answers[key], self._labels) for key in keys]
        if unclear := [answers[key] for key, meaning in zip(keys, meanings, strict=True) if meaning is None]:
            raise StockadeError(f"{self._path} has the answer {quote_some(unclear, 3)}; write malicious or benign.")
        return np.array(meanings)

    def _read(self) -> tuple[list[str], list[list[str]], str]:
        """The file's header, its lines and its separator, or those of a new file."""
        if not Path(self._path).exists():
            return [ANSWER, QUESTION, *map(_own_name, self._table.names)], [], ","
        saved = read_tables([self._path], True, [ANSWER, QUESTION], lambda table: range(len(table.names)))
        header = list(saved.names)
        for name in (ANSWER, QUESTION):
            position = saved.position(name)
            if position is None:
                raise StockadeError(f"{self._path} has no column {name!r}; name a new file, and adapt will write it.")
            header[position] = name
        return header, [_cells_of(saved, row) for row in range(len(saved))], saved.separator

    def _key(self, row: int) -> str:
        """The row's number, and a digest of its cells, so that answers about another table are never used."""
        digest = hashlib.blake2b(repr(_cells_of(self._table, row)).encode(), digest_size=3).hexdigest()
        return f"row {row + 1} ({digest})"

    def _line(self, row: int, key: str, header: list[str]) -> list[str]:
        cells = dict(zip(map(_own_name, self._table.names), _cells_of(self._table, row), strict=True))
        return [key if name == QUESTION else cells.get(name, "") for name in header]


def _own_name(name: str) -> str:
    """A column of the user's, under a name that the file's first two columns do not have."""
    return f"{name} (local)" if fold_text(name) in (ANSWER, QUESTION) else name


def _cells_of(table: Table, row: int) -> list[str]:
    return [cell_text(column[row].as_py()) for column in table.cells]
