"""The container: an uncompressed .npz of plain arrays, one of which holds JSON metadata."""

import json
import zipfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stockade.core.arrays import Array, Matrix, is_sparse
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, replace_atomically

FORMAT, VERSION = "stockade", 1  # the version also covers the recipes: a change to their features needs a new one
MAX_BYTES = 4 << 30
MAX_ARRAYS = 200
_METADATA = "metadata"


@dataclass
class Archive:
    metadata: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    def array(self, name: str, kinds: str, *shape: int | None) -> Array:
        """An array of the expected kind and shape (None: any length), with only finite values."""
        array = self.arrays[name]
        fits = array.ndim == len(shape) and all(
            want in (None, size) for want, size in zip(shape, array.shape, strict=True)
        )
        if array.dtype.kind not in kinds or not fits or not np.isfinite(array).all():
            raise ValueError(f"{name} has the wrong type, shape or values")
        return array

    def put_matrix(self, name: str, matrix: Matrix) -> None:
        parts = ("data", "indices", "indptr")
        self.arrays |= (
            {f"{name}.{part}": getattr(matrix, part) for part in parts} if is_sparse(matrix) else {name: matrix}
        )

    def matrix(self, name: str, n_rows: int, n_columns: int) -> Matrix:
        if name in self.arrays:
            return self.array(name, "f", n_rows, n_columns)
        from scipy import sparse

        parts = [
            self.array(f"{name}.{part}", kind, None)
            for part, kind in (("data", "f"), ("indices", "i"), ("indptr", "i"))
        ]
        matrix = sparse.csr_array(tuple(parts), shape=(n_rows, n_columns))
        matrix.check_format()
        return matrix

    def write(self, path: PathLike) -> None:
        text = json.dumps({"format": FORMAT, "version": VERSION, **self.metadata}, allow_nan=False)
        if sum(array.nbytes for array in self.arrays.values()) + len(text) > MAX_BYTES - (1 << 20):
            raise StockadeError(f"The model is over the limit of {MAX_BYTES >> 30} GB; train a smaller one.")
        arrays: dict[str, Any] = {_METADATA: np.frombuffer(text.encode(), np.uint8), **self.arrays}
        # A model can hold private words and the vote's key.
        with replace_atomically(path, private=True) as file:
            np.savez(file, **arrays)

    @classmethod
    def read(cls, file: Any) -> "Archive":
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if len(entries) > MAX_ARRAYS or sum(entry.file_size for entry in entries) > MAX_BYTES:
                raise ValueError(f"it is over the limit of {MAX_BYTES >> 30} GB or {MAX_ARRAYS} arrays")
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise ValueError("it is compressed")
            arrays = {}
            for entry in entries:
                with archive.open(entry) as stream:
                    arrays[entry.filename.removesuffix(".npy")] = np.lib.format.read_array(stream, allow_pickle=False)
                    if stream.read(1):  # the checksum is tested only at the end
                        raise ValueError("an array is longer than it says")
        metadata = json.loads(arrays.pop(_METADATA).tobytes())
        if metadata.pop("format") != FORMAT:
            raise ValueError("it is of another format")
        if (version := metadata.pop("version")) > VERSION:
            raise StockadeError(f"its format is {version} and this release reads up to {VERSION}; upgrade Stockade.")
        return cls(metadata, arrays)
