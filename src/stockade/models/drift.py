"""Telling when the rows that a model is given are unlike those that it was trained on.

Without labels, new benign traffic and a new attack look alike, so the result is a hint and never changes a verdict.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array, Matrix, dense, evenly
from stockade.core.hashing import hash_rows
from stockade.models.scorer import Scorer

SAMPLE_ROWS = 2000  # of each class in training, and of the rows that are compared with them
SAMPLE_CELLS = 4_000_000  # but no more than this, of a wide table
LEAST_ROWS = 200  # fewer distinct rows say nothing
QUANTILES = (0.2, 0.4, 0.6, 0.8)
N_BINS = 2 * len(QUANTILES) + 2  # below, at and above each quantile; then the blanks
# The share of the rows that must have moved to other bins, beyond what chance would move. Scores are allowed more,
# because a model scores its own training rows with more confidence than new ones.
FAR_COLUMN = 0.125
FAR_SCORES = 0.25


class Drift(NamedTuple):
    """How far some rows are from training. Each distance is the share of them that lie in other bins than expected."""

    n_rows: int  # the distinct rows that were compared
    scores: float
    columns: Array  # a distance for each column

    @property
    def is_far(self) -> bool:
        return bool(self.scores >= FAR_SCORES or self.columns.max() >= FAR_COLUMN)


@dataclass(frozen=True, eq=False)
class TrainingSummary:
    """A histogram of each column and, last, of the scores, for each class of the training rows. It holds no row."""

    edges: Array  # of shape (columns + 1, quantiles), from the benign rows
    counts: Array  # of shape (2, columns + 1, bins): benign, then malicious

    @classmethod
    def of(cls, X: Matrix, malicious: Array, scorer: Scorer) -> Self | None:
        """Summarise an even sample of the distinct rows. None if they are too wide for a sample to tell anything."""
        n_rows = sample_size(X.shape[1])
        if n_rows < LEAST_ROWS:
            return None
        samples = []
        for side in (~malicious, malicious):
            rows = np.flatnonzero(side)
            sample = X[rows[evenly(len(rows), n_rows)]].astype(np.float64)
            samples.append(_distinct(np.column_stack([dense(sample), scorer.scores(sample)])))
        ordered = np.sort(samples[0], axis=0)  # blanks come last
        places = np.outer(QUANTILES, (~np.isnan(ordered)).sum(axis=0)).astype(int)
        edges = np.nan_to_num(np.take_along_axis(ordered, places, axis=0).T)
        return cls(edges, np.stack([_histograms(sample, edges) for sample in samples]).astype(np.int16))

    def drift(self, scored_rows: Array) -> Drift | None:
        """Compare rows of shape (rows, columns + 1), with their scores last, with the mix of classes most like them."""
        sample = _distinct(scored_rows)
        if len(sample) < LEAST_ROWS:
            return None
        seen = _histograms(sample, self.edges) / len(sample)
        sizes = self.counts[:, 0].sum(axis=1)
        benign, malicious = self.counts / sizes[:, None, None]

        def mixed(share: float) -> Array:
            return (1 - share) * benign + share * malicious

        share = min(np.linspace(0, 1, 21).tolist(), key=lambda share: np.abs(seen - mixed(share)).sum())
        # Each bin's share is allowed its standard error, from both samples.
        chance = 1 / len(sample) + (1 - share) ** 2 / sizes[0] + share**2 / sizes[1]
        pooled = (seen + mixed(share)) / 2
        excess = np.abs(seen - mixed(share)) - np.sqrt(chance * pooled * (1 - pooled))
        distances = excess.clip(0).sum(axis=1) / 2
        return Drift(len(sample), float(distances[-1]), distances[:-1])

    def with_threshold(self, threshold: float) -> Self:
        """For the same scorer after its threshold has moved."""
        return replace(self, edges=np.vstack([self.edges[:-1], self.edges[-1] - threshold]))

    def store(self, archive: Archive) -> None:
        archive.put(edges=self.edges, counts=self.counts)

    @classmethod
    def restore(cls, archive: Archive, n_columns: int) -> Self | None:
        """None if the file has none."""
        if "edges" not in archive:
            return None
        counts = archive.array("counts", "i", 2, n_columns + 1, N_BINS)
        require((counts >= 0).all() and counts[:, 0].sum(axis=1).all(), "summary of training")
        return cls(archive.array("edges", "f", n_columns + 1, len(QUANTILES)), counts)


def sample_size(n_columns: int) -> int:
    return min(SAMPLE_ROWS, SAMPLE_CELLS // n_columns)


def _distinct(rows: Array) -> Array:
    """One burst of equal rows is no drift."""
    return rows[np.unique(hash_rows(rows), return_index=True)[1]]


def _histograms(rows: Array, edges: Array) -> Array:
    """Count the rows in each bin of each column. The shape is (columns, bins)."""
    bins = np.where(np.isnan(rows), np.int8(N_BINS - 1), np.int8(0))
    for edge in edges.T:
        bins += rows >= edge
        bins += rows > edge
    return np.stack([(bins == number).sum(axis=0) for number in range(N_BINS)], axis=1)
