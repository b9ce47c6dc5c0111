"""Any kind's features as the rows of a table, with a source first and a class last."""

from collections.abc import Iterator, Sequence

from stockade.detector.examples import Examples


def feature_rows(examples: Examples, words: int | None, labelled: bool) -> Iterator[Sequence[object]]:
    """The header, then the rows. Tokens and encodings are learned from this same data."""
    names, rows = examples.feature_table(words)
    yield ["source", *names, "class"] if labelled else ["source", *names]
    for index, row in enumerate(rows):
        line = [examples.place(index), *row]
        if labelled:
            line.append("malicious" if examples.malicious[index] else "benign")
        yield line
