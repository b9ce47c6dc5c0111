"""Progress with time left on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from stockade.core.progress import listening

QUIET_SECONDS = 1.0
LOG_SECONDS = 5.0


class _Mark(NamedTuple):
    time: float
    done: float


class _Display:
    """Estimates the time left from the pace since a task's first report, or since code was last compiled."""

    def __init__(self) -> None:
        self.task = ""
        self.announced: set[str] = set()
        self.bar: Any = None
        self.started = time.monotonic()
        self.next_line = self.started + QUIET_SECONDS
        self.mark: _Mark | None = None

    def update(self, task: str, done: float, total: float) -> None:
        if not total:
            self._announce(task)
            return
        now = time.monotonic()
        if task != self.task:
            self.close()
            self.task = task
            self.mark = None
        if done >= total:
            self.close()
            self.mark = None
        elif self.mark is None:
            self.mark = _Mark(now, done)
        elif now >= self.next_line and done > self.mark.done:
            left = (now - self.mark.time) * (total - done) / (done - self.mark.done)
            self._show(done / total, left, now)

    def _announce(self, text: str) -> None:
        self.mark = None  # compiling happens once, so its time says nothing of the rest
        if text not in self.announced:
            self.announced.add(text)
            print(text, file=sys.stderr, flush=True)

    def _show(self, share: float, left: float, now: float) -> None:
        text = f"about {max(1, left):.0f} s left" if left < 120 else f"about {left / 60:.0f} min left"
        if sys.stderr.isatty():
            self._draw(share, text)
        else:
            print(f"{self.task}: {share:.0%}, {text}", file=sys.stderr, flush=True)
            self.next_line = now + max(LOG_SECONDS, (now - self.started) / 10)

    def _draw(self, share: float, left: str) -> None:
        if self.bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn

            columns: Any = self.task, BarColumn(), TaskProgressColumn(), "{task.description}"
            self.bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.bar.add_task(left, total=1)
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], completed=share, description=left)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.stop()
            self.bar = None


@contextmanager
def showing_progress(enabled: bool = True) -> Iterator[None]:
    display = _Display()
    try:
        with listening(display.update if enabled else None):
            yield
    finally:
        display.close()
