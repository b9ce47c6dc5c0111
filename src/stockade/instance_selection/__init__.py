"""Choosing the training rows worth keeping.

Every selector has `fit_resample(X, y)` and `sample_indices_`, and works in an imbalanced-learn pipeline.
Distances are Euclidean on X as given, so scale the columns first.
"""

from stockade.instance_selection.boundary import ClusterBoundarySelector, NeighborBoundarySelector
from stockade.instance_selection.drop import DROP3, DROP5
from stockade.instance_selection.eisa import EISA
from stockade.instance_selection.firefly import FireflyClusterSelector, FireflySelector
from stockade.instance_selection.gcnn import GCNN
from stockade.instance_selection.margin import MarginSelector
from stockade.instance_selection.pairs import POCNN, PSC
from stockade.instance_selection.random import RandomSelector

__all__ = [
    "DROP3",
    "DROP5",
    "EISA",
    "GCNN",
    "POCNN",
    "PSC",
    "ClusterBoundarySelector",
    "FireflyClusterSelector",
    "FireflySelector",
    "MarginSelector",
    "NeighborBoundarySelector",
    "RandomSelector",
]
