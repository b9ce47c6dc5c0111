"""Regular expressions must match alike on every supported Python."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
PIECE = re.compile(
    r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?P<opening>\((?:\?[:>])?)|(?P<closing>\)(?:[*+?]\+|\{[\d,]+\}\+)?)"
)


def plain_possessive_groups(line):
    """Where the line opens a group that is repeated possessively, and is not atomic."""
    openings = []
    for piece in PIECE.finditer(line):
        if piece["opening"]:
            openings.append(piece)
        elif piece["closing"] and openings:
            opening = openings.pop()
            if piece[0] != ")" and opening[0] != "(?>":
                yield opening.start()


def test_a_possessive_group_is_atomic():
    """Before Python 3.11.5, as on Debian 12, `(?:ab?c)*+` keeps the `a` of a failed round. `(?>ab?c)*+` does not."""
    assert list(plain_possessive_groups(r"(?>a\(b)*+x(?:[()]c)++")) == [11]
    lines = [line for path in SOURCE.rglob("*.py") for line in path.read_text().splitlines()]
    assert [line for line in lines if list(plain_possessive_groups(line))] == []
