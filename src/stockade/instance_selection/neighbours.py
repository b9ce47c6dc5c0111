"""The one neighbour search that all selectors share. No n x n matrix is ever formed."""

import warnings
from functools import cached_property

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from sklearn.random_projection import SparseRandomProjection

from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks, squared_norms

EXACT_ROWS = 20_000  # beyond this, searches in many dimensions are approximate
CANDIDATES = 4_000  # rows compared with each query in an approximate search
CELL_ROWS = 400
MAX_DENSE_CELLS = 1 << 26
PROJECTED_COLUMNS = 256
TREE_DIMENSIONS = 8  # up to here a tree keeps exact search quick at any size


def kmeans(X: Array, n_clusters: int, seed: int, max_iter: int = 100) -> KMeans:
    """One fitted run, with at most as many clusters as rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters is fine here
        return KMeans(min(n_clusters, len(X)), n_init=1, max_iter=max_iter, random_state=seed).fit(X)


class NeighbourSearch:
    """Rows are named by their positions in X."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    @cached_property
    def X(self) -> Array:
        """The rows as a dense array. A huge sparse matrix is randomly projected, which roughly keeps distances."""
        n_rows, width = self.matrix.shape
        if is_sparse(self.matrix) and n_rows * width > MAX_DENSE_CELLS and width > PROJECTED_COLUMNS:
            projection = SparseRandomProjection(PROJECTED_COLUMNS, density=0.05, dense_output=True, random_state=0)
            return projection.fit_transform(self.matrix)
        return dense(self.matrix)

    def nearest(self, queries: Array, among: Array, k: int = 1) -> tuple[Array, Array]:
        """Each query's k nearest rows other than itself, nearest first, and their squared distances.

        If there are too few rows, the rest are -1 at infinite distance.
        """
        count = min(k + 1, len(among))
        found = np.full((len(queries), k + 1), -1)
        distances = np.full((len(queries), k + 1), np.inf)
        if count and len(queries):
            for part, candidates in self._partition(queries, among, count):
                index = NearestNeighbors(algorithm="kd_tree" if self.X.shape[1] <= TREE_DIMENSIONS else "brute")
                lengths, places = index.fit(self.X[candidates]).kneighbors(self.X[queries[part]], count)
                found[part, :count] = candidates[places]
                distances[part, :count] = lengths**2
        # A query that found itself moves that entry to the end, where it is cut off.
        others = np.argsort(found == queries[:, None], axis=1, kind="stable")[:, :k]
        return np.take_along_axis(found, others, axis=1), np.take_along_axis(distances, others, axis=1)

    def nearest_enemies(self, y: Array, among: Array) -> Array:
        """Each row's squared distance to the nearest of these rows that has another class."""
        distances = np.empty(len(y))
        for label in np.unique(y):
            members = np.flatnonzero(y == label)
            enemies = among[y[among] != label]
            _, squared = self.nearest(members, enemies)
            distances[members] = squared[:, 0]
        return distances

    def farthest(self) -> Array:
        """Each row's farthest row. On many rows, only those farthest from the centre are tried."""
        centred = self.X - self.X.mean(axis=0)
        norms = squared_norms(centred)
        n_tried = len(norms) if len(norms) <= EXACT_ROWS else CANDIDATES
        outer = np.sort(np.argsort(-norms)[:n_tried])
        doubled = 2 * centred[outer].T
        places = []
        for block in row_blocks(len(norms), len(outer)):
            # Squared distances, less each row's own norm, which does not change its choice.
            reaches = norms[outer] - centred[block] @ doubled
            places.append(reaches.argmax(axis=1))
        return outer[np.concatenate(places)]

    def by_distance(self, point: Array, among: Array) -> Array:
        """These rows, nearest to the point first."""
        return among[np.argsort(self.distances(point, among), kind="stable")]

    def distances(self, point: Array, among: Array) -> Array:
        """The squared distance of each of these rows from the point."""
        blocks = row_blocks(len(among), len(point), 1 << 16)
        return np.concatenate([np.empty(0), *(squared_norms(self.X[among[block]] - point) for block in blocks)])

    def _partition(self, queries: Array, among: Array, count: int) -> list[tuple[Array, Array]]:
        """Groups of queries with the rows to compare them to: all rows, or those of the nearest k-means cells."""
        if len(among) <= EXACT_ROWS or len(queries) < CELL_ROWS or self.X.shape[1] <= TREE_DIMENSIONS:
            return [(np.arange(len(queries)), among)]
        cell, ranking = self._cells
        own = cell[among]
        sizes = np.bincount(cell[among], minlength=len(ranking))
        groups = []
        for home in np.unique(cell[queries]):
            nearest_cells = ranking[home]
            rows_so_far = np.cumsum(sizes[nearest_cells])
            n_cells = np.searchsorted(rows_so_far, max(CANDIDATES, count)) + 1
            wanted = np.zeros(len(ranking), bool)
            wanted[nearest_cells[:n_cells]] = True
            groups.append((np.flatnonzero(cell[queries] == home), among[wanted[own]]))
        return groups

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """Each row's cell, and for each cell all cells by distance."""
        shuffled = np.random.default_rng(0).permutation(len(self.X))
        sample = self.X[shuffled[: len(self.X) // 10]]
        n_cells = min(len(self.X) // CELL_ROWS, 2000)
        clusters = kmeans(sample, n_cells, seed=0, max_iter=10)
        between_centres = clusters.transform(clusters.cluster_centers_)
        return clusters.predict(self.X), np.argsort(between_centres, axis=1)
