"""Any recipe's features as the rows of a table, with a source first and a class last."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stockade.core.arrays import dense, row_blocks
from stockade.kinds.table.fitting import fit_recipe
from stockade.workflows.dataset import Dataset
from stockade.workflows.documents import MailSet
from stockade.workflows.examples import Examples

EXPORTED_WORDS = 1000


def feature_rows(data: Examples, words: int | None, labelled: bool) -> Iterator[Sequence[Any]]:
    """The header, then the rows. Tokens and encodings are learned from this same data."""
    if isinstance(data, MailSet):
        both = 0 < data.malicious.mean() < 1
        names = data.matrix.vocabulary(data.malicious if both else None, words or EXPORTED_WORDS)
        X, sources = data.matrix.over(names).shown.astype(np.int8), data.sources
        rows = (row for block in row_blocks(*X.shape) for row in dense(X[block]).tolist())
        names = [name if ":" in name else f"word:{name}" for name in names]  # a word may be "source" or "class"
    else:
        assert isinstance(data, Dataset)
        sources = np.array([data.table.place(row) for row in range(len(data))], object)
        if data.recipe == "table":
            recipe = fit_recipe(data.table, data.malicious, data.unused)
            names, values = recipe.encoded_names, recipe.values(data.table, data.notes)
            rows = (
                row for block in row_blocks(*values.shape) for row in recipe.encode(values[block]).round(6).tolist()
            )
        else:
            names = list(data.table.names)
            rows = (list(row) for row in zip(*(column.to_pylist() for column in data.table.cells), strict=True))
    yield ["source", *names, *["class"] * labelled]
    for source, row, malicious in zip(sources, rows, data.malicious, strict=True):
        yield [source, *row, *["malicious" if malicious else "benign"] * labelled]
