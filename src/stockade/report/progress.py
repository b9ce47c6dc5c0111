"""Progress with time left on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stockade.core.progress import listening

QUIET_SECONDS = 1.0
LOG_SECONDS = 5.0


class _Display:
    def __init__(self) -> None:
        self.task = ""
        self.announced: set[str] = set()
        self.bar: Any = None
        self.started = self.task_started = time.monotonic()
        self.next_line = self.started + QUIET_SECONDS

    def update(self, task: str, done: float, total: float) -> None:
        if not total:
            if task not in self.announced:
                self.announced.add(task)
                print(task, file=sys.stderr, flush=True)
            return
        now = time.monotonic()
        if task != self.task:
            self.close()
            self.task, self.task_started = task, now
        if done >= total:
            self.close()
        elif now >= self.next_line and done > 0:
            left = (now - self.task_started) * (total - done) / done
            text = f"about {max(1, left):.0f} s left" if left < 120 else f"about {left / 60:.0f} min left"
            if sys.stderr.isatty():
                self._draw(done / total, text)
            else:
                print(f"{task}: {done / total:.0%}, {text}", file=sys.stderr, flush=True)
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
