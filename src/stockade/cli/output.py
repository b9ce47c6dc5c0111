"""Messages on standard error, which leaves standard output to results."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from stockade.core.notes import Audience, ListedNote
from stockade.core.text import printable

MAX_ALIKE = 4
MAX_REMEMBERED = 10_000
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|[\d,. ]+""")  # the names, cells and numbers in a note


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def fail(text: str) -> None:
    try:
        note(f"Error: {text}")
    except OSError:  # the exit status must still be the command's, which a second try at exit would change
        with suppress(OSError):
            sys.stderr.close()


class Terminal(Audience):
    """Prints each note once, and only a few that are alike: a dirty table has one for every column and batch."""

    def __init__(self) -> None:
        self._heard: set[str] = set()
        self._alike = Counter[str]()
        self._n_hidden = 0

    def status(self, text: str) -> None:
        note(text)

    def notes(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text in self._heard:
                continue
            if len(self._heard) < MAX_REMEMBERED:
                self._heard.add(text)
            template = _PARTICULARS.sub("", text)
            self._alike[template] += 1
            if self._alike[template] <= MAX_ALIKE or isinstance(text, ListedNote):
                note(f"Note: {text}")
            else:
                self._n_hidden += 1

    def close(self) -> None:
        if self._n_hidden:
            note(f"Note: and {self._n_hidden:,} more like those above.")
