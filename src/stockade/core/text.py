"""Comparing users' text, and showing it safely."""

import re
import unicodedata

_PIECE = 1000  # characters
# Whatever starts with a sign is a formula, unless it is only a number or a dash.
_FORMULA = r"\s*+(?:[=@\uff1d\uff20].|[-+\uff0b\uff0d](?!(?:[\d.,]*+(?:[eE][-+]?\d++)?%?|inf|-++)\Z))"
_STARTS_FORMULA = re.compile(_FORMULA, re.DOTALL)
_DEFUSED = re.compile(f"'(?={_FORMULA})", re.DOTALL)


def fold_text(text: object) -> str:
    """The form in which names, labels and categories are compared: case and stray spaces do not count."""
    folded = " ".join(_normalised(str(text)).split()).casefold()
    return folded[1:].lstrip() if folded.startswith("'") and _DEFUSED.match(folded) else folded


def _normalised(text: str) -> str:
    """The text in NFKC. A long one goes in pieces, because a run of accents takes quadratic time."""
    if len(text) <= _PIECE or text.isascii():
        return unicodedata.normalize("NFKC", text)
    return "".join(unicodedata.normalize("NFKC", text[start : start + _PIECE]) for start in range(0, len(text), _PIECE))


def defused(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula. `fold_text` reads it as the original."""
    return f"'{cell}" if _STARTS_FORMULA.match(cell) else cell


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a terminal cannot obey them."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
