"""Two published ways to find rows near the class boundary."""

from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.models.base import require_count
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.neighbours import NeighbourSearch, kmeans


class NeighborBoundarySelector(Selector):
    """Neighbour scores, after Panda, Chang and Wu (2006); the formula is our reading and is unconfirmed.

    Row i gives each row j of another class among its k neighbours exp(-(d2_ij - t_i) / g), where t_i is its
    least such squared distance and g is the mean of all d2_ij - t_i. The highest mean scores are kept.

    Parameters
    ----------
    n_keep : a count or a share. By default every row that got a score, up to half of the table.
    k : 50 by default.
    random_state : orders the rows that got no score, should they be needed.
    """

    def __init__(self, n_keep: int | float | None = None, *, k: int = 50, random_state: Any = None) -> None:
        self.n_keep = n_keep
        self.k = k
        self.random_state = random_state

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        require_count("k", self.k)
        rows = np.arange(len(y))
        neighbours, distances = search.nearest(rows, rows, min(self.k, len(y) - 1))
        enemy = y[neighbours] != y[:, None]
        giver = np.nonzero(enemy)[0]
        taker = neighbours[enemy]
        nearest_enemy = np.where(enemy, distances, np.inf).min(axis=1)
        excess = distances[enemy] - nearest_enemy[giver]
        votes = np.bincount(taker, minlength=len(y))
        decay = excess.mean() if excess.any() else 1.0
        self.scores_ = np.bincount(taker, np.exp(-excess / decay), len(y)) / np.maximum(votes, 1)
        size = self._size(len(y), min(int(np.count_nonzero(votes)), len(y) // 2))
        tie_breaks = random.random(len(y))
        return np.lexsort((tie_breaks, -votes, -self.scores_))[:size]


class ClusterBoundarySelector(Selector):
    """Clustering, after Chen et al. (2013); the counts are our reading and are unconfirmed.

    For each k-means centre of the malicious class, its nearest malicious rows are dropped and its nearest benign
    rows are taken. At most a third of the kept rows are malicious, unless benign ones run out.

    Parameters
    ----------
    n_keep : a count or a share; half by default.
    n_clusters : 3 by default.
    pos_label : the malicious class, the later in sorted order by default.
    random_state : seeds k-means.
    """

    _binary_only = True

    def __init__(
        self, n_keep: int | float | None = None, *, n_clusters: int = 3, pos_label: Any = None, random_state: Any = None
    ) -> None:
        self.n_keep = n_keep
        self.n_clusters = n_clusters
        self.pos_label = pos_label
        self.random_state = random_state

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        require_count("n_clusters", self.n_clusters)
        malicious = np.flatnonzero(y == 1)
        benign = np.flatnonzero(y == 0)
        size = self._size(len(y), len(y) // 2)
        n_malicious = min(len(malicious), max(size // 3, size - len(benign), 1))
        centres = kmeans(search.X[malicious], self.n_clusters, int(random.integers(2**31))).cluster_centers_

        def without_nearest(rows: Array, count: int) -> Array:
            """What is left once the centres, in turn, have each taken an equal share of `count` rows."""
            shares = np.array_split(np.arange(count), len(centres))
            for centre, share in zip(centres, shares, strict=True):
                rows = search.by_distance(centre, rows)[len(share) :]
            return rows

        far_benign = without_nearest(benign, size - n_malicious)
        far_malicious = without_nearest(malicious, len(malicious) - n_malicious)
        return np.r_[far_malicious, np.setdiff1d(benign, far_benign)]
