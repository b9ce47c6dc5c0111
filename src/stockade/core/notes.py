"""What a job has to tell its user beside its result. Python gets warnings, and the command line prints."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class ListedNote(str):
    """One entry of a list that the user needs whole, however alike its entries are."""


class Audience:
    """The default, for a Python caller."""

    def status(self, text: str) -> None:
        """Hear what the job has done so far."""

    def notes(self, texts: Iterable[str]) -> None:
        """Hear what the user should know about their data."""
        for text in dict.fromkeys(texts):
            warnings.warn(text, stacklevel=3)


_audience: ContextVar[Audience | None] = ContextVar("audience", default=None)


def audience() -> Audience:
    return _audience.get() or Audience()


@contextmanager
def speaking_to(listener: Audience) -> Iterator[None]:
    token = _audience.set(listener)
    try:
        yield
    finally:
        _audience.reset(token)
