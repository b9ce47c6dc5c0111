"""Progress with time left on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from stockade.core.progress import listening

QUIET_SECONDS = 1.0
LOG_SECONDS = 5.0
STEPS_TO_ESTIMATE = 3


class _Stride(NamedTuple):
    """Some time, and the work done in it."""

    seconds: float
    done: float


class _Pace:
    """A task's speed from some moment on. Its slowest step is left out, as that often paid for starting workers."""

    def __init__(self, now: float, done: float) -> None:
        self.first = self.latest = _Stride(now, done)
        self.slowest = _Stride(0, 0)
        self.n_steps = 0

    def advance(self, now: float, done: float) -> None:
        self.slowest = max(self.slowest, _Stride(now - self.latest.seconds, done - self.latest.done))
        self.latest = _Stride(now, done)
        self.n_steps += 1

    def seconds_left(self, total: float) -> float | None:
        """None while there are too few steps to tell."""
        if self.n_steps < STEPS_TO_ESTIMATE:
            return None
        seconds = self.latest.seconds - self.first.seconds - self.slowest.seconds
        done = self.latest.done - self.first.done - self.slowest.done
        return seconds / done * (total - self.latest.done) if done > 0 else None


class _Display:
    """Estimates the time left from the pace since a task's first report, or since code was last compiled."""

    def __init__(self) -> None:
        self.task = ""
        self.announced: set[str] = set()
        self.bar: Any = None
        self.started = time.monotonic()
        self.next_line = self.started + QUIET_SECONDS
        self.pace: _Pace | None = None

    def update(self, task: str, done: float, total: float) -> None:
        """Hear one report of progress. One without a total is an announcement."""
        if not total:
            self._announce(task)
            return
        now = time.monotonic()
        if task != self.task:
            self.close()
            self.task = task
            self.pace = None
        if done >= total:
            self.close()
            self.pace = None
        elif self.pace is None or done < self.pace.latest.done:
            self.pace = _Pace(now, done)
        elif done > self.pace.latest.done:
            self.pace.advance(now, done)
            if now >= self.next_line:
                self._show(done / total, self.pace.seconds_left(total), now)

    def _announce(self, text: str) -> None:
        self.pace = None  # compiling happens once, so its time says nothing of the rest
        if text not in self.announced:
            self.announced.add(text)
            print(text, file=sys.stderr, flush=True)

    def _show(self, share: float, left: float | None, now: float) -> None:
        text = _time_left(left)
        if sys.stderr.isatty():
            self._draw(share, text)
        else:
            print(f"{self.task}: {share:.0%}, {text}".removesuffix(", "), file=sys.stderr, flush=True)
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


def _time_left(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"about {max(1, seconds):.0f} s left" if seconds < 120 else f"about {seconds / 60:.0f} min left"


@contextmanager
def showing_progress(enabled: bool = True) -> Iterator[None]:
    display = _Display()
    try:
        with listening(display.update if enabled else None):
            yield
    finally:
        display.close()
