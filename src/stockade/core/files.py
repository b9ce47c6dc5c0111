"""Writing a file so that it is either whole or untouched."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from stockade.core.errors import StockadeError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replace_atomically(path: PathLike, *, private: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename over it only once every byte is on disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise StockadeError(f"{path} is not a regular file; name a file to write.")
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: PathLike, inputs: Iterable[PathLike | None], *, may_replace: bool = True) -> None:
    """Refuse, before long work starts, an output that cannot be written or that is also an input."""
    target = Path(path).resolve()
    if target.is_dir():
        raise StockadeError(f"{path} is a folder; name a file to write.")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise StockadeError(f"Cannot write {path}: its folder is missing or read-only. Choose another place.")
    if any(source is not None and Path(source).resolve() == target for source in inputs):
        raise StockadeError(f"{path} is also an input and would be overwritten; choose another name.")
    if target.exists() and not may_replace:
        raise StockadeError(f"{path} exists and may hold your edits; remove it or choose another name.")
