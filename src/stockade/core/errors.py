"""Errors whose message is meant for the user: the cause, then the fix."""

from collections.abc import Iterable


class StockadeError(ValueError):
    """Bad input. The command line prints the message on one line, without a traceback."""


class NotUnderstood(Exception):
    """A model has a part that cannot be written as plain arrays. The message names the part."""


def quote_some(items: Iterable[object], most: int = 5) -> str:
    """List the first few items for a message: `'a', 'b' and 7 more`."""
    texts = [str(item) for item in items]
    shown = ", ".join(repr(text[:60]) for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = tuple(choices)
    if value not in choices:
        raise StockadeError(f"{name} is {value!r}; use one of {quote_some(choices, len(choices))}.")


class Unreadable(StockadeError):
    """One message or PDF cannot be judged. It gets the verdict `unreadable`, and the batch goes on."""
