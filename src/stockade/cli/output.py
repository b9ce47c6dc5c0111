"""Messages on standard error, which leaves standard output to results."""

import sys
from collections.abc import Iterable
from contextlib import suppress

from stockade.core.notes import Audience
from stockade.core.text import printable

MAX_NOTES = 8
MAX_COUNTED = 1000


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def fail(text: str) -> None:
    try:
        note(f"Error: {text}")
    except OSError:  # the exit status must still be the command's, which a second try at exit would change
        with suppress(OSError):
            sys.stderr.close()


class Terminal(Audience):
    """Prints each note once, and only the first few: a long scan can have one for every batch."""

    def __init__(self) -> None:
        self._heard: set[str] = set()

    def status(self, text: str) -> None:
        note(text)

    def notes(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._heard and len(self._heard) < MAX_COUNTED:
                self._heard.add(text)
                if len(self._heard) <= MAX_NOTES:
                    note(f"Note: {text}")

    def close(self) -> None:
        if len(self._heard) > MAX_NOTES:
            note(f"Note: and {len(self._heard) - MAX_NOTES} more like these.")
