"""Progress reports from long work, for whoever is listening. Without a listener they cost nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeAlias, TypeVar

Item = TypeVar("Item")
Listener: TypeAlias = Callable[[str, float, float], None]

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


def report_progress(task: str, done: float, total: float) -> None:
    if listener := _listener.get():
        listener(task, done, total)


def counting(task: str, items: Sequence[Item]) -> Iterator[Item]:
    """Give the items one by one, and report each when it is done."""
    for done, item in enumerate(items, 1):
        yield item
        report_progress(task, done, len(items))


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Call `listener(task, done, total)` as the enclosed work advances."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(text: str) -> None:
    """Tell the listener something that has no measure of progress."""
    report_progress(text, 0, 0)


@contextmanager
def announcements_only() -> Iterator[None]:
    """Keep the progress of the enclosed work from the listener, who is following a larger task."""
    outer = _listener.get()

    def forward(text: str, done: float, total: float) -> None:
        if outer and not total:
            outer(text, done, total)

    with listening(forward):
        yield


def inherit_listener() -> Callable[[], object]:
    """A function that gives a new thread this thread's listener."""
    return partial(_listener.set, _listener.get())
