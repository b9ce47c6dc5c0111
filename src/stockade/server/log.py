"""The daemon's log, on standard error. A log that is full, or that nobody reads, must not stop the mail."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

STANDARD_ERROR = 2
MAX_QUOTED_CHARACTERS = 250
MAX_LINE_BYTES = 4000  # a pipe takes this much whole or not at all


class _Log:
    """Writes each line in one call, so that lines of different workers never mix, or drops it and says so later."""

    def __init__(self) -> None:
        self.dropped = 0

    def __call__(self, text: str) -> None:
        if self.dropped and self._write(f"{self.dropped} lines were dropped, because the log was full"):
            self.dropped = 0
        if not self._write(text):
            self.dropped += 1

    @staticmethod
    def _write(text: str) -> bool:
        line = f"stockade[{os.getpid()}]: {text}".encode(errors="backslashreplace")
        try:
            os.write(STANDARD_ERROR, line[:MAX_LINE_BYTES] + b"\n")
        except OSError:
            return False
        return True


log = _Log()


def quoted(text: str) -> str:
    """A client's text as a JSON string in ASCII, which can neither start a line nor pose as another field."""
    return json.dumps(text[:MAX_QUOTED_CHARACTERS])


@contextmanager
def log_that_never_waits() -> Iterator[None]:
    """A terminal is left as it is, since the shell shares it."""
    waited = os.get_blocking(STANDARD_ERROR)
    if not os.isatty(STANDARD_ERROR):
        os.set_blocking(STANDARD_ERROR, False)
    try:
        yield
    finally:
        os.set_blocking(STANDARD_ERROR, waited)
