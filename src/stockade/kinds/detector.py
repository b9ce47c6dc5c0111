"""A trained model together with the recipe that feeds it. It needs neither scikit-learn nor Numba."""

from dataclasses import dataclass
from typing import Any

from stockade.core.arrays import Array
from stockade.core.threat import ThreatModel
from stockade.kinds.extractors import extracted_table, rows_of
from stockade.kinds.table.reading.labels import Labels
from stockade.kinds.table.reading.table import Table
from stockade.kinds.table.recipe import TableRecipe
from stockade.kinds.verdicts import ScansDocuments
from stockade.readers.documents import is_documents
from stockade.scorers.banks import Bank


@dataclass(frozen=True, eq=False)
class Detector(ScansDocuments):
    """What `stockade train` saves for a table, or for PDFs.

    Its methods take a dataframe, a mapping of columns or a matrix; with an `extractor`, paths and bytes too.
    """

    kind: str  # hardened, arec, afs, rse or svm
    scorer: Bank
    recipe: TableRecipe
    threat: ThreatModel
    labels: Labels
    training_fingerprints: Array
    extractor: str = "table"  # or the recipe that can fill its columns from documents: pdf or phishing

    def decision_function(self, X: Any) -> Array:
        """One score for each row or document; above zero is malicious."""
        if self.extractor != "table" and is_documents(X):
            return super().decision_function(X)
        return self.scorer.scores(self.recipe.encode(self.recipe.values(Table.from_python(X))))

    def examine(self, content: bytes) -> tuple[float, Any]:
        """A message scores as its worst PDF, and 0 if it has none."""
        if not (rows := rows_of(self.extractor, content)):
            return 0.0, None
        values = self.recipe.values(extracted_table(self.extractor, rows))
        scores = self.scorer.scores(self.recipe.encode(values))
        return float(scores.max()), values[[scores.argmax()]]
