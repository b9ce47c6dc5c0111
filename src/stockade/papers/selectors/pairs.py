"""Selectors that keep pairs of rows facing each other across the boundary."""

from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.models.base import require_count
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.neighbours import NeighbourSearch, kmeans


class PSC(Selector):
    """Prototype selection by clustering (Olvera-López, Carrasco-Ochoa and Martínez-Trinidad 2010).

    A pure k-means cluster keeps the row nearest its centre. In a mixed one, each minority row keeps its nearest
    majority row p, and the row of its own class nearest to p.

    Parameters
    ----------
    n_clusters : 12 by default, and at most half of the rows.
    random_state : seeds k-means.
    """

    def __init__(self, n_clusters: int = 12, *, random_state: Any = None) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        require_count("n_clusters", self.n_clusters)
        clusters = kmeans(search.X, min(self.n_clusters, len(y) // 2), int(random.integers(2**31)))
        kept = []
        for cluster in np.unique(clusters.labels_):
            rows = np.flatnonzero(clusters.labels_ == cluster)
            majority = np.bincount(y[rows]).argmax()
            if (y[rows] == majority).all():
                kept.append(search.by_distance(clusters.cluster_centers_[cluster], rows)[:1])
            for label in np.setdiff1d(y[rows], majority):
                minority = rows[y[rows] == label]
                nearest_majority, _ = search.nearest(minority, rows[y[rows] == majority])
                facing = np.unique(nearest_majority)
                nearest_minority, _ = search.nearest(facing, minority)
                kept += [facing, nearest_minority[:, 0]]
        return np.concatenate(kept)


class POCNN(Selector):
    """Pairwise opposite-class nearest neighbours (Raicharoen and Lursinsap 2005).

    Keeps the smaller class's row nearest to the larger class's mean, and the larger class's row nearest to that.
    It then splits on their bisector and repeats on each side that still holds both classes.
    """

    _binary_only = True

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        X = search.X
        regions = [np.arange(len(y))]
        kept = []
        while regions:
            rows = regions.pop()
            classes = [rows[y[rows] == label] for label in (0, 1)]
            larger, smaller = sorted(classes, key=len, reverse=True)
            if not len(smaller):
                continue
            second = smaller[search.distances(X[larger].mean(axis=0), smaller).argmin()]
            first = larger[search.distances(X[second], larger).argmin()]
            kept += [first, second]
            to_first = search.distances(X[first], rows)
            to_second = search.distances(X[second], rows)
            if to_first[rows == second] == 0:  # equal rows with opposite labels have no bisector
                regions.append(rows[to_first > 0])
            else:
                regions += [rows[to_first <= to_second], rows[to_first > to_second]]
        return np.array(kept)
