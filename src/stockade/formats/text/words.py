"""Text as a list of words, with Unicode tricks undone, and its marks."""

import re
import unicodedata
from functools import lru_cache

RIGHT_TO_LEFT_OVERRIDE = "\u202e"
END_OF_OVERRIDE = "\u202c"
PARAGRAPH_BREAK = "\x1c"  # white space that ends an override, and leaves ASCII text ASCII

_FOLDED_ASCII = "".join(c.lower() if c.isalnum() or c in "$%" else " " for c in map(chr, range(128)))
_INTO_LINES = _FOLDED_ASCII.replace(" ", "\n").encode() + bytes(range(128, 256))
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: no spaces, so pairs of characters stand for words.
_UNSPACED = "([\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f]+)"
_LATIN_NAME = r"LATIN .*?(?:LETTER|CAPITAL) (?:SMALL CAPITAL |DOTLESS |SCRIPT )?([A-Z])(?: WITH|$)"
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u17b4\u17b5\u180b\u180c\u180d"
# Spaces so thin that they may be overlooked, and glyphs without ink that one font draws wide and another not at all.
DOUBTFUL_BLANKS = "\u2006\u2009\u200a\u202f\u2800\U0001d159\u115f\u1160\u3164\uffa0"
# After a digit they are everyday typography, as in a time of day. The blank comes first, for a quick search.
_BLANK_IN_WORD = re.compile(rf"[{DOUBTFUL_BLANKS}](?<=[^\W\d{DOUBTFUL_BLANKS}].)[{DOUBTFUL_BLANKS}]*+\w")
_CASELESS_LOOK_ALIKES = ("LISU", "CANADIAN SYLLABICS", "TIFINAGH", "GREEK LETTER SMALL CAPITAL")
# Everyday letters that look only a little like Latin ones. Folding them would merge honest words, and change the words
# that saved models know.
_DISTINCT_LETTERS = "δθλπωблпшщьєћџқңұҳҫәөժծղյւთðþŋəǝ"
# Where the usual look-alike is not the one that the letter is used for.
_STAND_INS = {"ғ": "f", "η": "h", "μ": "m", "σ": "o", "ς": "σ", "ӏ": "l"}  # noqa: RUF001
_MARK = "\x01"  # put before each mark by the folding table
_MARKS_ON_LATIN = re.compile(rf"(?<=[a-z0-9])(?>{_MARK}.)++|(?<![^ ])(?>{_MARK}.)++(?=[a-z0-9])")
_DIRECTION_CONTROL = re.compile(rf"([\u202a-\u202e\n{PARAGRAPH_BREAK}\u2029])")
_RIGHT_TO_LEFT_LETTER = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_MAX_EMBEDDINGS = 125  # Unicode's own limit
_REMEMBERED_CHARACTERS = 40
_MOST_REPLACEMENTS = 24
_ASCII = bytes(range(128))
_MONEY = (("dollars", re.compile(r"\$\$")), ("price", re.compile(r"\$\d")))
_UNSEEN = r"[^\x00-\x7f]?"  # such as a zero-width space between digits
_PHONE_NUMBER = re.compile(rf"-[0-9]{_UNSEEN}(?:[0-9]{_UNSEEN}){{2}}-(?:[0-9]{_UNSEEN}){{4}}")


class _Folding(dict[int, str]):
    """A table for `str.translate` that works out each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        if len(self) > 100_000:
            self.clear()
        folded = self[code] = _folded(chr(code))
        return folded


def _folded(character: str) -> str:
    if character.isascii():
        return _FOLDED_ASCII[ord(character)]
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if category == "Cf" or character in _BLANK_LETTERS or name.startswith(("COMBINING", "VARIATION SELECTOR")):
        return ""
    if latin := re.search(_LATIN_NAME, name):
        return latin[1].lower()
    if category[0] == "M":
        return _MARK + character
    if category[0] not in "LN" and category != "Sc":
        return " "
    if character.lower() == character.upper() and not name.startswith(("LATIN", *_CASELESS_LOOK_ALIKES)):
        return character.casefold()
    return _look_alike(unicodedata.normalize("NFD", character)[0])


def _look_alike(letter: str) -> str:
    """The Latin letter that either case of this one looks like, so that both cases give the same word."""
    small = letter.lower()
    if small in _STAND_INS:
        return _STAND_INS[small]
    if small in _DISTINCT_LETTERS or small in "ßæœ":
        return letter.casefold()
    from disarm import normalize_confusables

    for form, fits in ((letter, str.isupper), (small, str.isalpha), (letter.upper(), str.isupper)):
        twin = normalize_confusables(form)
        if len(twin) == 1 and twin.isascii() and fits(twin):
            return twin.lower()
    return letter.casefold()


_FOLDING = _Folding()


def word_list(text: str) -> list[str]:
    return word_lines(text).decode().split()


def word_lines(text: str) -> bytes:
    """A text's words as UTF-8, with one or more line breaks between them.

    They are in lower case, without accents or invisible characters, and with look-alike letters as Latin ones.
    """
    if text.isascii():
        return text.encode().translate(_INTO_LINES)
    content = as_displayed(text).replace("\xa0", " ").encode(errors="replace").translate(_INTO_LINES)
    if content.isascii():
        return content
    if replacements := _ascii_replacements(content):
        for character, replacement in replacements:
            content = content.replace(character, replacement)
        return content
    words = []
    for run in content.decode().split():
        if run.isascii():
            words.append(run)
        else:
            words += _remembered_words(run) if len(run) < _REMEMBERED_CHARACTERS else _words_in(run)
    return "\n".join(words).encode()


def _ascii_replacements(content: bytes) -> list[tuple[bytes, bytes]]:
    """Each character beyond ASCII with what it folds to, if they are few and all fold to ASCII, as in most text."""
    others = set(content.translate(None, _ASCII).decode())
    if len(others) > _MOST_REPLACEMENTS:
        return []
    replacements = list(map(_replacement, others))
    return replacements if all(folded.isascii() for _, folded in replacements) else []


@lru_cache(maxsize=1 << 12)
def _replacement(character: str) -> tuple[bytes, bytes]:
    folded = unicodedata.normalize("NFKC", character).translate(_FOLDING)
    return character.encode(), folded.replace(" ", "\n").encode()


def _words_in(run: str) -> list[str]:
    """The words in a run of characters that has no space or ASCII punctuation."""
    # In pieces, because a long run of accents takes quadratic time.
    pieces = [unicodedata.normalize("NFKC", run[start : start + 256]) for start in range(0, len(run), 256)]
    folded = "".join(pieces).translate(_FOLDING)
    if _MARK in folded:
        folded = _MARKS_ON_LATIN.sub("", folded).replace(_MARK, "")
    if folded.isascii():
        return folded.split()
    words = []
    for index, piece in enumerate(re.split(_UNSPACED, folded)):
        if index % 2:
            words += [piece[start : start + 2] for start in range(max(1, len(piece) - 1))]
        else:
            words += piece.split()
    return words


_remembered_words = lru_cache(maxsize=1 << 14)(_words_in)


def other_spacings(text: str) -> list[str]:
    """The text as else it may be seen, if it has blanks that may or may not part two words. Empty for ordinary text.

    All of them are read as a gap, then all as nothing, and then each sort alone as a gap.
    """
    if text.isascii():
        return []
    blanks = [blank for blank in DOUBTFUL_BLANKS if blank in text]
    if not blanks or not _BLANK_IN_WORD.search(text):
        return []
    usual = "".join(blank for blank in blanks if blank not in _BLANK_LETTERS)
    choices = [gaps for gaps in dict.fromkeys(["".join(blanks), "", *blanks]) if gaps != usual]
    return [text.translate({ord(blank): " " * (blank in gaps) for blank in blanks}) for gaps in choices]


def as_displayed(text: str) -> str:
    """The text with whatever is under a right-to-left override in the order in which it is seen."""
    if RIGHT_TO_LEFT_OVERRIDE not in text:
        return text
    levels: list[tuple[str, list[str]]] = [("", [])]  # each open control, and the pieces under it

    def close() -> None:
        control, pieces = levels.pop()
        levels[-1][1].append("".join(reversed(pieces) if control == RIGHT_TO_LEFT_OVERRIDE else pieces))

    for index, piece in enumerate(_DIRECTION_CONTROL.split(text + "\n")):
        if index % 2 == 0:
            backwards = levels[-1][0] == RIGHT_TO_LEFT_OVERRIDE and not _RIGHT_TO_LEFT_LETTER.search(piece)
            levels[-1][1].append(piece[::-1] if backwards else piece)
        elif piece.isspace():
            while len(levels) > 1:
                close()
            levels[0][1].append(piece)
        elif piece != END_OF_OVERRIDE and len(levels) < _MAX_EMBEDDINGS:
            levels.append((piece, []))
        elif piece == END_OF_OVERRIDE and len(levels) > 1:
            close()
    return "".join(levels[0][1])


def marks_in(text: str) -> list[str]:
    """The names of the telling punctuation in a text, which its words lose."""
    # A search for one character is many times faster than for more, so it comes first.
    marks: list[str] = []
    if "!" in text:
        marks += ("exclamation", "exclamations") if "!!" in text else ("exclamation",)
    if "$" in text:
        marks += [name for name, pattern in _MONEY if pattern.search(text)]
    if "*" in text and "***" in text:
        marks.append("stars")
    if "%" in text:
        marks.append("percent")
    if _PHONE_NUMBER.search(text):
        marks.append("phone_number")
    return marks
