"""The labels of test data, which the user may name anew, or give apart from the samples."""

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.detector.sources import Sources
from stockade.formats.table.labels import Labels
from stockade.formats.table.table import Table


def find_label(table: Table, label: str | None) -> int:
    """The position of the label column, which a LIBSVM file need not name."""
    if label is None and not table.omits_zeros:
        raise StockadeError("Name the label column with --label, by name or by position (-1 is the last).")
    return table.find("label" if table.omits_zeros else str(label), "the label")


def given_classes(sources: Sources, known: Labels, count: int) -> Array:
    """Which of `count` samples are malicious, by the labels that were given apart from them as `y`."""
    if sources.label is not None:
        raise StockadeError("Give the labels as y or name their column with label, not both.")
    column = Table.from_python({"y": np.ravel(np.asarray(sources.y))})
    classes = labels_for_test(column, 0, sources, known).classes(column.words(0))
    if len(classes) != count or (classes < 0).any():
        raise StockadeError(f"y must hold a label for each of the {count:,} rows or documents of X.")
    return classes > 0


def labels_for_test(table: Table, position: int, sources: Sources, known: Labels) -> Labels:
    """Those that the options name, or else the `known` ones of training with any new ones added."""
    words = table.words(position)
    if sources.positive or sources.negative:
        return Labels.choose(table.names[position], words, sources.positive, sources.negative, both=False)
    return known.extended(words)
