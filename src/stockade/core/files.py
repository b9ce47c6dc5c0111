"""Writing a file so that it is either whole or untouched."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from stockade.core.errors import StockadeError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TOML_BYTES = 32 << 20


@contextmanager
def replace_atomically(path: PathLike, *, private: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename over it only once every byte is on disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise StockadeError(f"{path} is not a regular file; name a file to write.")
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make a rename durable. Windows cannot open a folder, and does not need to."""
    if os.name == "posix" and os.access(folder, os.R_OK):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_toml(path: PathLike) -> dict[str, Any]:
    """Read a user's TOML file, with limits on its size and depth."""
    with Path(path).open("rb") as file:
        content = file.read(MAX_TOML_BYTES + 1)
    if len(content) > MAX_TOML_BYTES:
        raise StockadeError(f"{path} is over the limit of {MAX_TOML_BYTES >> 20} MB for a TOML file.")
    try:
        return parse_toml(content.decode("utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise StockadeError(f"{path} is not UTF-8 text, which TOML requires; save it as UTF-8.") from None


def parse_toml(text: str, source: str) -> dict[str, Any]:
    if re.search(r"^[ \t\[]*+(?:(?:[\w-]++|\"[^\"\n]*+\"|'[^'\n]*+')[ \t]*+\.[ \t]*+){50}", text, re.MULTILINE):
        raise StockadeError(f"{source} nests its keys too deeply.")  # the parser is quadratic in that
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise StockadeError(f"{source} is not valid TOML: {error}.") from None


def check_output(path: PathLike, inputs: Iterable[PathLike | None], *, may_replace: bool = True) -> None:
    """Refuse, before long work starts, an output that cannot be written or that is also an input."""
    target = Path(path).resolve()
    if target.is_dir():
        raise StockadeError(f"{path} is a folder; name a file to write.")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise StockadeError(f"Cannot write {path}: its folder is missing or read-only. Choose another place.")
    sources = [Path(source).resolve() for source in inputs if source is not None]
    if (target.exists() and any(target.is_relative_to(source) for source in sources)) or target in sources:
        raise StockadeError(f"{path} is also an input and would be overwritten; choose another name.")
    if target.exists() and not may_replace:
        raise StockadeError(f"{path} exists and may hold your edits; remove it or choose another name.")
