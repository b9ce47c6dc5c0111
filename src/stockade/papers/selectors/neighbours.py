"""The one neighbour search that all selectors share. No n x n matrix is ever formed."""

import warnings
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.random_projection import SparseRandomProjection

from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks, squared_norms
from stockade.core.jit import compiled
from stockade.core.parallel.threads import Mapper, thread_map

EXACT_ROWS = 20_000  # beyond this, searches in many dimensions are approximate
CANDIDATES = 4_000  # rows compared with each query in an approximate search
CELL_ROWS = 400
MAX_DENSE_CELLS = 1 << 26
PROJECTED_COLUMNS = 256
TREE_DIMENSIONS = 8  # up to here a tree keeps exact search quick at any size
TREE_ROWS = 500  # among fewer, comparing with every row is quicker still
BLOCK_CELLS = 1 << 18  # products that stay in the processor's cache
PART_ROWS = 2048  # queries for one job of a thread
THREADS_PAY_ABOVE = 1 << 22  # pairs of rows
_RUN = 64  # candidates that are ruled out at once


@compiled
def _keep_nearest(
    products: Array, norms: Array, candidates: Array, queries: Array, places: Array, found: Array, distances: Array
) -> None:
    """Sort the nearest candidates into these `places` of the results. Ties go to the earlier candidate.

    `products` holds twice each query's product with each candidate. Distances lack the query's own squared length.
    """
    last = found.shape[1] - 1
    for line in range(len(places)):
        rows = found[places[line]]
        nearest = distances[places[line]]
        for start in range(0, len(candidates), _RUN):
            own = products[line, start : start + _RUN]
            lengths = norms[start : start + _RUN]
            worst = nearest[last]
            n_nearer = np.int32(0)
            for index in range(len(own)):
                n_nearer += np.int32(lengths[index] - own[index] < worst)
            if n_nearer == 0:
                continue
            for index in range(len(own)):
                distance = lengths[index] - own[index]
                if distance < nearest[last] and candidates[start + index] != queries[places[line]]:
                    slot = last
                    while slot > 0 and nearest[slot - 1] > distance:
                        nearest[slot] = nearest[slot - 1]
                        rows[slot] = rows[slot - 1]
                        slot -= 1
                    nearest[slot] = distance
                    rows[slot] = candidates[start + index]


@compiled
def _count_nearer(products: Array, norms: Array, reaches: Array) -> Array:
    """For each line of `products`, as in `_keep_nearest`, how many distances are below its reach."""
    counts = np.empty(len(products), np.int64)
    for line in range(len(products)):
        reach = reaches[line]
        count = 0
        for index in range(len(norms)):
            count += norms[index] - products[line, index] < reach
        counts[line] = count
    return counts


@compiled
def _squared_distances(X: Array, queries: Array, found: Array) -> Array:
    """From the differences themselves, which round far less than the products that the search goes by."""
    distances = np.full(found.shape, np.inf)
    for line in range(len(queries)):
        query = X[queries[line]]
        for place in range(found.shape[1]):
            if found[line, place] >= 0:
                other = X[found[line, place]]
                total = 0.0
                for column in range(len(query)):
                    total += (query[column] - other[column]) ** 2
                distances[line, place] = total
    return distances


def _threads_for(n_pairs: int) -> AbstractContextManager[Mapper]:
    return thread_map(-1 if n_pairs > THREADS_PAY_ABOVE else 1)


def _by_cell(items: Array, cells: Array, n_cells: int) -> list[Array]:
    """The items of each cell."""
    ends = np.cumsum(np.bincount(cells, minlength=n_cells))
    return np.split(items[np.argsort(cells, kind="stable")], ends[:-1])


def _fits_single_precision(centred: Array) -> bool:
    """Whether the columns are on one scale. A huge one would round away what the others say."""
    spreads = np.abs(centred).max(axis=0)
    return bool(1e-9 < spreads.max() < min(1e9, 30 * np.median(spreads[spreads > 0]))) if spreads.any() else True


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
            return np.ascontiguousarray(projection.fit_transform(self.matrix))
        return np.ascontiguousarray(dense(self.matrix))

    def nearest(self, queries: Array, among: Array, k: int = 1) -> tuple[Array, Array]:
        """`nearest_rows`, and their squared distances, which are infinite where there is no row."""
        found = self.nearest_rows(queries, among, k)
        return found, _squared_distances(self.X, queries, found)

    def nearest_rows(self, queries: Array, among: Array, k: int, *, one_of_many: bool = False) -> Array:
        """Each query's k nearest rows other than itself, nearest first. If there are too few, the rest are -1.

        A search for only a few queries is exact at any size, unless it is `one_of_many`.
        """
        found = np.full((len(queries), k), -1)
        if not (len(among) and len(queries)):
            return found
        if self.X.shape[1] <= TREE_DIMENSIONS and len(among) > TREE_ROWS:
            return self._search_tree(queries, among, k)
        points, norms = self._centred
        distances = np.full(found.shape, np.inf, points.dtype)

        def search(group: tuple[Array, Array]) -> None:
            part, candidates = group
            others = points.take(candidates, axis=0)
            own_norms = norms[candidates]
            for block in row_blocks(len(part), len(candidates), BLOCK_CELLS):
                places = part[block]
                products = 2 * points[queries[places]] @ others.T
                _keep_nearest(products, own_norms, candidates, queries, places, found, distances)

        if len(among) <= EXACT_ROWS or (len(queries) < CELL_ROWS and not one_of_many):
            parts = np.array_split(np.arange(len(queries)), 1 + len(queries) // PART_ROWS)
            groups = [(part, among) for part in parts]
        else:
            groups = self._partition(queries, among, k + 1)
        with _threads_for(len(queries) * len(among)) as run:
            list(run(search, groups))
        return found

    def _search_tree(self, queries: Array, among: Array, k: int) -> Array:
        # Most trees serve few queries, so they are built the quick way.
        tree = KDTree(self.X.take(among, axis=0), balanced_tree=False, compact_nodes=False)
        turns = np.argsort(self._spatial_ranks[queries])  # one query then finds its leaves in the cache from the last
        workers = -1 if len(queries) > PART_ROWS else 1
        found = np.empty((len(queries), k + 1), np.int64)
        found[turns] = np.append(among, -1)[tree.query(self.X.take(queries[turns], axis=0), k + 1, workers=workers)[1]]
        # From where a query found itself, the rest move up.
        is_past_itself = np.logical_or.accumulate(found[:, :k] == queries[:, None], axis=1)
        return np.where(is_past_itself, found[:, 1:], found[:, :k])

    @cached_property
    def _spatial_ranks(self) -> Array:
        """Each row's place in an order that keeps near rows together."""
        return np.argsort(KDTree(self.X, balanced_tree=False, compact_nodes=False).indices)

    @cached_property
    def _centred(self) -> tuple[Array, Array]:
        """The rows about their centre, and their squared lengths. An approximate search needs only single precision."""
        centre = np.median(self.X[:: 1 + len(self.X) // 1000], axis=0)  # unlike the mean, it keeps whole numbers exact
        points = np.subtract(self.X, centre, dtype=np.float64)
        if len(points) > EXACT_ROWS and _fits_single_precision(points):
            points = points.astype(np.float32)
        return points, squared_norms(points)

    def count_within(self, queries: Array, among: Array, radii: Array) -> Array:
        """How many of a few other rows are nearer to each query than its squared radius, beyond doubt from rounding."""
        points, norms = self._centred
        doubled = 2 * points[among]
        allowance = 100 * np.finfo(points.dtype).eps
        padded_norms = norms[among] * (1 + allowance)
        reaches = (radii - norms[queries] * (1 + allowance)).astype(points.dtype)

        def count(block: slice) -> Array:
            return _count_nearer(points.take(queries[block], axis=0) @ doubled.T, padded_norms, reaches[block])

        with _threads_for(len(queries) * len(among)) as run:
            blocks = list(run(count, row_blocks(len(queries), len(among) + points.shape[1], BLOCK_CELLS)))
        counts = np.concatenate([np.empty(0, np.int64), *blocks])
        return np.maximum(counts - np.isin(queries, among, kind="table"), 0)

    def nearest_enemies(self, y: Array, queries: Array, among: Array, k: int = 1) -> Array:
        """Each query's squared distances to the k nearest of these rows that have another class."""
        distances = np.empty((len(queries), k))
        for label in np.unique(y[queries]):
            is_member = y[queries] == label
            distances[is_member] = self.nearest(queries[is_member], among[y[among] != label], k)[1]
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
        """Groups of queries with the rows to compare them to: those of the nearest k-means cells."""
        cell, ranking = self._cells
        members = _by_cell(among, cell[among], len(ranking))
        sizes = np.array(list(map(len, members)))
        groups = []
        for home, part in enumerate(_by_cell(np.arange(len(queries)), cell[queries], len(ranking))):
            if len(part):
                # Nearest cells first, so that few of the later candidates have to be sorted in.
                n_cells = np.searchsorted(np.cumsum(sizes[ranking[home]]), max(CANDIDATES, count)) + 1
                groups.append((part, np.concatenate([members[near] for near in ranking[home, :n_cells]])))
        return groups

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """Each row's cell, and for each cell all cells by distance."""
        shuffled = np.random.default_rng(0).permutation(len(self.X))
        sample = self.X[shuffled[: len(self.X) // 10]]
        n_cells = min(len(self.X) // CELL_ROWS, 2000)
        clusters = kmeans(sample, n_cells, seed=0, max_iter=10)
        between_centres = clusters.transform(clusters.cluster_centers_)
        return clusters.predict(self.X).astype(np.int16), np.argsort(between_centres, axis=1)
