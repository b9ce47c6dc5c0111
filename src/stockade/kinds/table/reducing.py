"""The rows of a table that a selection method keeps."""

from stockade.detector.selection import Selection
from stockade.detector.sources import Sources
from stockade.detector.training import Training
from stockade.kinds.table.examples import TableExamples, read_training_rows
from stockade.kinds.table.kind import TABLE


def read_as_written(sources: Sources) -> TableExamples:
    """Labelled rows that keep their cells' spelling, so that they can be written out again."""
    return read_training_rows(TABLE, sources, verbatim=lambda table: range(len(table.names)))


def reduced(examples: TableExamples, selection: Selection, seed: int) -> TableExamples:
    recipe, values = TABLE.fitted(examples, Training(random_state=seed))
    return examples.take(selection.rows(recipe.encode_compactly(values), examples.malicious, seed))
