"""Where labelled data comes from: tables with a label column, or two sets of messages or PDFs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stockade.core.errors import StockadeError
from stockade.workflows.dataset import TableOptions, read_test_data, read_training_data
from stockade.workflows.documents import read_examples
from stockade.workflows.examples import Examples


@dataclass(frozen=True)
class Sources:
    tables: Sequence[Any] = ()
    options: TableOptions = field(default_factory=TableOptions)
    malicious: Sequence[Any] = ()
    benign: Sequence[Any] = ()
    recipe: str | None = None
    n_jobs: int = -1

    def __post_init__(self) -> None:
        if bool(len(self.tables)) == bool(self.malicious or self.benign):
            raise StockadeError("Give either tables with --label, or mail or PDFs with --malicious and --benign.")

    @property
    def paths(self) -> list[Any]:
        return [*self.tables, *self.malicious, *self.benign]

    def for_training(self) -> Examples:
        if self.tables:
            return read_training_data(self.tables, self.options)
        if not (self.malicious and self.benign):
            raise StockadeError("Training needs both classes; give --malicious and --benign.")
        return read_examples(self.malicious, self.benign, self.recipe, n_jobs=self.n_jobs)

    def for_testing(self, detector: Any) -> Examples:
        if self.tables and detector.extractor != "mail":
            return read_test_data(self.tables, self.options, detector)
        if self.tables:
            raise StockadeError("This model reads mail; give mailboxes with --malicious and --benign.")
        if detector.extractor == "table":
            raise StockadeError("This model reads table rows; give a table with its columns.")
        return read_examples(self.malicious, self.benign, detector.extractor, training=False, n_jobs=self.n_jobs)
