"""Keeping the daemon's judge in step with the files that it came from."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from stockade.core.text import printable
from stockade.server.judge import Judge
from stockade.server.log import log
from stockade.server.metrics import Metrics

RETRY_SECONDS = 1.0
RETRY_SHARE = 0.1  # of the time, at most, goes to loading a large file that keeps failing


class Reloader:
    """Loads again when a file changes. A load that fails leaves the old judge in use, and is tried again."""

    def __init__(self, load: Callable[[], Judge], paths: Sequence[str], metrics: Metrics) -> None:
        self._load = load
        self._paths = paths
        self._metrics = metrics
        self._versions = self._versions_now()
        self._retry_at: float | None = None
        self.judge = self._loaded()

    def refresh(self, forced: bool) -> bool:
        """Whether there is a new judge."""
        versions = self._versions_now()
        asked = forced or versions != self._versions
        start = time.monotonic()
        if not asked and (self._retry_at is None or start < self._retry_at):
            return False
        self._versions = versions
        try:
            self.judge = self._loaded()
        except Exception as error:
            now = time.monotonic()
            self._retry_at = now + max(RETRY_SECONDS, (now - start) / RETRY_SHARE)
            self._metrics.reload_failure = printable(error) or type(error).__name__
            if asked:
                self._metrics.count("reloads", "failed")
                log(f"keeping the old model and settings: {self._metrics.reload_failure}")
            return False
        self._retry_at = None
        self._metrics.reload_failure = ""
        self._metrics.count("reloads", "ok")
        log("reloaded")
        return True

    def _loaded(self) -> Judge:
        written = Path(self._metrics.model).stat().st_mtime
        judge = self._load()
        self._metrics.model_written = written
        return judge

    def _versions_now(self) -> list[tuple[int, ...]]:
        return [_version(path) for path in self._paths]


def _version(path: str) -> tuple[int, ...]:
    try:
        status = Path(path).stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
