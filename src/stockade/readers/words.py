"""Text as a set of words, with Unicode tricks undone."""

import re
import unicodedata

from stockade.core.errors import Unreadable

SHORTEST, LONGEST = 2, 24
MAX_TEXT_CHARACTERS = 8 << 20  # shown text; of attached text, only this much is read

_ASCII_FOLDING = bytes(
    ord(c.lower()) if c.isascii() and (c.isalnum() or c in "$%") else 32 for c in map(chr, range(256))
)
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: no spaces, so pairs of characters stand for words.
_UNSPACED = "([\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f]+)"
_LATIN_NAME = r"LATIN .*?(?:LETTER|CAPITAL) (?:SMALL CAPITAL |DOTLESS |SCRIPT )?([A-Z])(?: WITH|$)"
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u17b4\u17b5\u180b\u180c\u180d"


class _Folding(dict[int, str]):
    """A table for `str.translate` that works out each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        if len(self) > 100_000:
            self.clear()
        folded = self[code] = _folded(chr(code))
        return folded


def _folded(character: str) -> str:
    code, category = ord(character), unicodedata.category(character)
    if code < 128:
        return chr(_ASCII_FOLDING[code])
    name = unicodedata.name(character, "")
    if category == "Cf" or character in _BLANK_LETTERS or name.startswith(("COMBINING", "VARIATION SELECTOR")):
        return ""
    if latin := re.search(_LATIN_NAME, name):
        return latin[1].lower()
    if category[0] not in "LMN" and category != "Sc":
        return " "
    if character.lower() == character.upper() or name.startswith("LATIN"):
        return character.casefold()
    from confusable_homoglyphs.confusables import confusables_data

    base = unicodedata.normalize("NFD", character)[0]
    for form, fits in ((base, str.isupper), (base.lower(), str.isalpha), (base.upper(), str.isupper)):
        for twin in confusables_data.get(form, ()):
            if len(twin["c"]) == 1 and twin["c"].isascii() and fits(twin["c"]):
                return twin["c"].lower()
    return base.casefold()


_FOLDING = _Folding()


def word_list(text: str) -> list[str]:
    """Lower case, without accents or invisible characters, and with look-alike letters as Latin ones."""
    if text.isascii():
        return text.encode().translate(_ASCII_FOLDING).decode().split()
    # In pieces, because a long run of accents takes quadratic time.
    text = "".join([unicodedata.normalize("NFKC", text[start : start + 256]) for start in range(0, len(text), 256)])
    if len(text) > MAX_TEXT_CHARACTERS:
        raise Unreadable(f"its text is over the limit of {MAX_TEXT_CHARACTERS >> 20} MB")
    folded = text.translate(_FOLDING)
    if folded.isascii():
        return folded.split()
    pieces = re.split(_UNSPACED, folded)
    pairs = [run[start : start + 2] for run in pieces[1::2] for start in range(max(1, len(run) - 1))]
    return " ".join(pieces[::2]).split() + pairs


def kind_of(token: str) -> str:
    """A token's prefix; empty for a word of the body."""
    return token.partition(":")[0] if ":" in token else ""


def worth_learning(token: str) -> bool:
    """Numbers and dates change by the month, and very long words are encoded noise."""
    word = token.split(":", 1)[-1]
    if kind_of(token) in ("link", "from", "has", "form", "header", "attachment"):
        return len(word) <= 80
    return (
        SHORTEST <= len(word) <= LONGEST or (len(word) == 1 and not word.isascii()) or word in "$%"
    ) and not word.isdigit()
