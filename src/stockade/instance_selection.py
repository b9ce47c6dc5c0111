"""Choosing the training rows worth keeping.

Every selector has `fit_resample(X, y)` and `sample_indices_`, and works in an imbalanced-learn pipeline.
Distances are Euclidean on X as given, so scale the columns first.
"""

from stockade.papers.selectors.boundary import ClusterBoundarySelector, NeighborBoundarySelector
from stockade.papers.selectors.drop import DROP3, DROP5
from stockade.papers.selectors.eisa import EISA
from stockade.papers.selectors.firefly import FireflyClusterSelector, FireflySelector
from stockade.papers.selectors.gcnn import GCNN
from stockade.papers.selectors.margin import MarginSelector
from stockade.papers.selectors.pairs import POCNN, PSC
from stockade.papers.selectors.random import RandomSelector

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
