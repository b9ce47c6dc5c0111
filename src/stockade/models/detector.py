"""A trained model together with the recipe that feeds it. It needs neither scikit-learn nor Numba."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.scorers import Scorer
from stockade.core.threat import ThreatModel
from stockade.features.table_recipe import TableRecipe
from stockade.readers.labels import Labels
from stockade.readers.table import Table


@dataclass(frozen=True, eq=False)
class Detector:
    """What `stockade train` saves. Its methods take a dataframe, a mapping of columns or a matrix."""

    kind: str  # hardened, arec, afs, rse or svm
    scorer: Scorer
    recipe: TableRecipe
    threat: ThreatModel
    labels: Labels
    training_fingerprints: Array

    @property
    def classes_(self) -> Array:
        return np.array(["benign", "malicious"])

    def decision_function(self, X: Any) -> Array:
        """One score per row; above zero is malicious."""
        return self.scorer.scores(self.recipe.encode(self.recipe.values(Table.from_python(X))))

    def predict(self, X: Any) -> Array:
        """ "benign" or "malicious" for each row."""
        return self.classes_[(self.decision_function(X) > 0).astype(int)]
