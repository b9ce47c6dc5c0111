"""The container of a model file: an uncompressed .npz of plain arrays, one of which holds JSON metadata."""

import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, replace_atomically

FORMAT = "stockade"
VERSION = 3  # it also covers the recipes: a change to their features needs a new one
MAX_BYTES = 4 << 30
MAX_ARRAYS = 1000
_METADATA = "metadata"
_SPARSE_PARTS = {"data": "f", "indices": "i", "indptr": "i"}


def require(condition: object, what: str) -> None:
    """Refuse a file whose pieces do not fit together."""
    if not condition:
        raise ValueError(f"its {what} is not valid")


def texts(items: object) -> tuple[str, ...]:
    """A stored list that must hold only strings."""
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("its list of names is not valid")
    return tuple(items)


@dataclass
class Archive:
    """Named arrays and JSON values. Each part of a model stores itself in a `section` of its own."""

    metadata: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)  # shared by all sections, under their prefixes
    prefix: str = ""
    version: int = VERSION

    def section(self, name: str) -> "Archive":
        """A part of this archive whose names cannot clash with those of any other."""
        return Archive(self.metadata.setdefault(name, {}), self.arrays, f"{self.prefix}{name}/", self.version)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def put(self, **arrays: Array) -> None:
        self.arrays.update({self.prefix + name: array for name, array in arrays.items()})

    def own_arrays(self) -> dict[str, Array]:
        """The arrays of this section, by their names in it."""
        names = (name for name in self.arrays if name.startswith(self.prefix))
        return {name.removeprefix(self.prefix): self.arrays[name] for name in names}

    def array(self, name: str, kinds: str, *shape: int | None, finite: bool = True) -> Array:
        """An array of one of these dtype kinds and of this shape, in which None stands for any length."""
        array = self.arrays[self.prefix + name]
        sizes = zip(shape, array.shape, strict=False)
        fits = array.ndim == len(shape) and all(wanted in (None, size) for wanted, size in sizes)
        if array.dtype.kind not in kinds or not fits or (finite and not np.isfinite(array).all()):
            raise ValueError(f"{name} has the wrong type, shape or values")
        return array

    def put_lines(self, name: str, lines: Iterable[str]) -> None:
        """Store many strings without line breaks, which load far faster this way than as JSON."""
        joined = "\n".join(lines).encode(errors="surrogatepass")
        self.put(**{name: np.frombuffer(joined, np.uint8)})

    def lines(self, name: str) -> tuple[str, ...]:
        joined = self.array(name, "u", None).tobytes().decode(errors="surrogatepass")
        return tuple(joined.split("\n")) if joined else ()

    def put_matrix(self, name: str, matrix: Matrix) -> None:
        if is_sparse(matrix):
            self.put(**{f"{name}.{part}": getattr(matrix, part) for part in _SPARSE_PARTS})
        else:
            self.put(**{name: matrix})

    def matrix(self, name: str, n_rows: int, n_columns: int) -> Matrix:
        """Read what `put_matrix` wrote, dense or sparse."""
        if name in self:
            return self.array(name, "f", n_rows, n_columns)
        from scipy import sparse

        parts = tuple(self.array(f"{name}.{part}", kinds, None) for part, kinds in _SPARSE_PARTS.items())
        matrix = sparse.csr_array(parts, shape=(n_rows, n_columns))
        matrix.check_format()
        return matrix

    def write(self, path: PathLike) -> None:
        """Write the whole archive to a file that only its owner can read."""
        text = json.dumps({"format": FORMAT, "version": VERSION, **self.metadata}, allow_nan=False)
        size = sum(array.nbytes for array in self.arrays.values()) + len(text)
        if size > MAX_BYTES - (1 << 20) or len(self.arrays) >= MAX_ARRAYS:
            raise StockadeError(
                f"The model is over the limit of {MAX_BYTES >> 30} GB or {MAX_ARRAYS:,} arrays; train a smaller one."
            )
        arrays: dict[str, Any] = {_METADATA: np.frombuffer(text.encode(), np.uint8), **self.arrays}
        # A model can hold private words and the vote's key.
        with replace_atomically(path, private=True) as file:
            np.savez(file, **arrays)

    @classmethod
    def read(cls, file: BinaryIO) -> "Archive":
        """Read an archive of this format or an older one. Raises ValueError or the zip reader's error on damage."""
        arrays = _read_arrays(file)
        metadata = json.loads(arrays.pop(_METADATA).tobytes())
        if metadata.pop("format") != FORMAT:
            raise ValueError("it is of another format")
        version = metadata.pop("version")
        if version > VERSION:
            raise StockadeError(f"its format is {version} and this release reads up to {VERSION}; upgrade Stockade.")
        return cls(metadata, arrays, version=version)


def _read_arrays(file: BinaryIO) -> dict[str, Array]:
    """What `np.load` does, with limits on size and with every checksum tested."""
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if len(entries) > MAX_ARRAYS or sum(entry.file_size for entry in entries) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 30} GB or {MAX_ARRAYS:,} arrays")
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ValueError("it is compressed")
        for entry in entries:
            with archive.open(entry) as stream:
                arrays[entry.filename.removesuffix(".npy")] = np.lib.format.read_array(stream, allow_pickle=False)
                if stream.read(1):  # the checksum is tested only at the end
                    raise ValueError("an array is longer than it says")
    return arrays
