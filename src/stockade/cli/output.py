"""Messages on standard error, which leaves standard output to results."""

import sys
from collections.abc import Iterable

from stockade.core.text import printable

MAX_NOTES = 8


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def fail(text: str) -> None:
    note(f"Error: {text}")


def show_notes(notes: Iterable[str]) -> None:
    distinct = list(dict.fromkeys(notes))
    for text in distinct[:MAX_NOTES]:
        note(f"Note: {text}")
    if len(distinct) > MAX_NOTES:
        note(f"Note: and {len(distinct) - MAX_NOTES} more like these.")
