"""Deciding which values of a label column mean malicious."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.text import fold_text
from stockade.formats.table.cells import BLANK, Words, parse_number

MALICIOUS_WORDS = frozenset(
    "spam junk phish phishing malicious malware attack anomaly anomalous abnormal intrusion fraud bad".split()
)
BENIGN_WORDS = frozenset(
    ["not spam", "non-spam", *"ham benign normal legit legitimate clean good goodware safe nonspam".split()]
)
# (benign, malicious): these mean something only as a pair.
PAIRS = [
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("b", "m"),
    ("b", "s"),
]


def fold_label(text: object) -> str:
    """1, +1 and 1.0 are one label."""
    folded = fold_text(text)
    number = parse_number(folded, thousands="")
    return folded if number is None else f"{number:.15g}"


@dataclass(frozen=True)
class Labels:
    """A label column's name, and its folded values by class."""

    column: str
    malicious: tuple[str, ...]
    benign: tuple[str, ...]
    closed: bool = False  # the user named both classes, so a row with any other value has no label

    @classmethod
    def choose(
        cls,
        column: str,
        words: Words,
        positive: Sequence[str] = (),
        negative: Sequence[str] = (),
        *,
        both: bool = True,
    ) -> "Labels":
        """From the user's word where there is one, else from the values if they leave no doubt.

        With `both`, each class must occur.
        """
        values = _values(words)
        if both and len(values) < 2:
            raise StockadeError(
                f"The label column {column!r} holds one class only ({quote_some(values) or 'no values'}); "
                "add rows of the other class, or check --label."
            )
        malicious = [fold_label(value) for value in positive]
        benign = [fold_label(value) for value in negative]
        absent = [value for value in malicious + benign if value not in values]
        if absent and (both or (len(values) > 1 and not (malicious and benign))):
            raise StockadeError(f"No row has the label {quote_some(absent)}; {column!r} holds {quote_some(values)}.")
        if twice := set(malicious) & set(benign):
            raise StockadeError(f"{quote_some(sorted(twice))} is both --positive and --negative; choose one.")
        closed = bool(malicious and benign)
        if not malicious:
            benign = benign or _plainly_benign(values, column)
            if not benign:
                raise _unclear(column, values)
            malicious = [value for value in values if value not in benign]
        if not closed:
            benign = [value for value in values if value not in malicious]
        if both and not (malicious and benign):
            raise StockadeError(f"That puts every value of {column!r} in one class; leave some for the other.")
        return cls(column, tuple(malicious), tuple(benign), closed)

    def extended(self, words: Words) -> "Labels":
        """These labels for other rows. Where many attack names face one benign value, a new name is an attack."""
        values = _values(words)
        new = [value for value in values if value not in self.malicious + self.benign]
        if not new or (self.closed and len(new) < len(values)):
            return self
        if len(self.malicious) > 1 == len(self.benign) and not BENIGN_WORDS.intersection(new):
            return Labels(self.column, self.malicious + tuple(new), self.benign)
        if len(new) == len(values):
            return Labels.choose(self.column, words)
        raise StockadeError(f"The label {quote_some(new)} did not occur in training; use --positive or --negative.")

    def classes(self, words: Words) -> Array:
        """1 for a malicious row, 0 for a benign one, and -1 for a row without a label."""
        known = dict.fromkeys(self.benign, 0) | dict.fromkeys(self.malicious, 1)
        return words.mapped([known.get(fold_label(text), -1) for text in words.texts])


def _values(words: Words) -> list[str]:
    present = (words.texts[code] for code in np.unique(words.codes))
    return sorted({fold_label(text) for text in present} - BLANK - {"nan", "na", "n/a", "null"})


def malicious_position(classes: Array, pos_label: Any = None) -> int:
    """Where the malicious class stands among a model's classes: as named, else as their words say, else second."""
    if pos_label is not None:
        if pos_label not in classes.tolist():
            raise StockadeError(f"pos_label is {pos_label!r}, but the classes are {quote_some(classes)}.")
        return classes.tolist().index(pos_label)
    return _position_by_words(tuple(classes.tolist()))


@lru_cache(maxsize=16)  # it is asked for every prediction
def _position_by_words(classes: tuple[Any, ...]) -> int:
    values = list(map(fold_label, classes))
    return 0 if len(values) == 2 and _plainly_benign(values) == values[1:] else 1


def _plainly_benign(values: list[str], column: str = "") -> list[str]:
    """The benign ones among folded labels, or none if their words leave any doubt."""
    benign = BENIGN_WORDS.intersection(values)
    malicious = MALICIOUS_WORDS.intersection(values)
    # In a column called "legitimate", 1 is the benign value.
    inverted = BENIGN_WORDS.intersection(fold_text(column).replace("_", " ").split())
    for pair in PAIRS:
        if set(values) == set(pair) and not inverted:
            return [pair[0]]
    if benign and len(benign) < len(values) and (not malicious or len(benign | malicious) == len(values)):
        return list(benign)
    if len(values) == 2 and len(malicious) == 1:
        return [value for value in values if value not in malicious]
    return []


def _unclear(column: str, values: list[str]) -> StockadeError:
    hint = " That is a lot for a label: check --label, where 0 is the first column." if len(values) > 50 else ""
    return StockadeError(
        f"The label column {column!r} holds {quote_some(values)}, and it is unclear which is malicious; "
        f"name it with --positive, the benign value with --negative, or both to leave other rows out.{hint}"
    )
