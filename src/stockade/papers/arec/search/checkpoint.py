"""Saving a search between steps, so that an interrupted one goes on where it stopped."""

import hashlib
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, replace_atomically

INTERVAL_SECONDS = 1.0  # steps can take milliseconds; an interruption that can be caught saves at once


class Checkpoint:
    """A file of arrays, with a digest that ties it to one search."""

    def __init__(self, path: PathLike, inputs: Iterable[object]) -> None:
        """`inputs` are all that the search depends on."""
        self.path = Path(path)
        digest = hashlib.sha256()
        for item in inputs:
            digest.update(item.tobytes() if isinstance(item, np.ndarray) else repr(item).encode())
        self.digest = np.frombuffer(digest.digest(), np.uint8)
        self.saved_at = -np.inf
        self.state: dict[str, Array] = {}

    def load(self) -> dict[str, Array]:
        """The saved state, which is empty if there is no file yet."""
        if not self.path.exists():
            return {}
        try:
            with self.path.open("rb") as file:
                state = dict(np.lib.npyio.NpzFile(file))
            same = np.array_equal(state.pop("digest"), self.digest)
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, NotImplementedError):
            raise StockadeError(
                f"{self.path} is damaged or not a checkpoint; remove it or name another file."
            ) from None
        if not same:
            raise StockadeError(f"{self.path} was made from other data or settings; remove it or name another file.")
        return state

    def update(self, state: dict[str, Array]) -> None:
        """Remember this state, and save it unless one was saved a moment ago."""
        self.state = state
        if time.monotonic() - self.saved_at >= INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        if self.state:
            arrays: dict[str, Any] = {"digest": self.digest, **self.state}
            with replace_atomically(self.path, private=True) as file:
                np.savez(file, **arrays)
            self.saved_at = time.monotonic()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
