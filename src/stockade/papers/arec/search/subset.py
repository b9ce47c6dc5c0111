"""The rows as the current subset of features sees them. A cluster's workers each keep a copy up to date."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stockade.core.arrays import Array
from stockade.core.parallel.threads import Mapper, thread_map
from stockade.core.threats.limits import Limits
from stockade.papers.arec.search.criterion import TOLERANCE, Fold, score_candidates
from stockade.papers.arec.search.geometry import Geometry, Metric, move_parent
from stockade.papers.arec.search.nearby import NO_MARGIN, Margin, margin_of

PIVOTING_PAYS_FROM = 16  # candidates, which share the cost of a tableau
_catching_up = threading.Lock()


@dataclass(eq=False)
class SubsetDistances:
    """The selected features and the distances over them, after `n_applied` steps of a search's history."""

    by_column: Array  # float32 (columns, rows)
    limits: Limits
    metric: Metric
    n_applied: int = 0

    @cached_property
    def selected(self) -> Array:
        return np.zeros(self.limits.n_features, bool)

    @cached_property
    def by_row(self) -> Array:
        return np.ascontiguousarray(self.by_column.T)

    @cached_property
    def distances(self) -> Array:
        n_rows = self.by_column.shape[1]
        return np.zeros((n_rows, n_rows), np.float32)

    def change(self, features: Array) -> Geometry:
        """Adding these features, or taking them out if they are in."""
        columns = self.by_column[self.limits.columns_of(features)]
        sign = -1.0 if self.selected[features].any() else 1.0
        return Geometry(self.distances, columns, sign, self.metric)

    def catch_up(self, history: Sequence[Array], run: Mapper = map) -> None:
        """Make the changes that are not made yet, one by one, so that every copy rounds alike."""
        for features in history[self.n_applied :]:
            geometry = self.change(features)
            count = len(self.distances)
            halves = [(geometry, 0, count // 2), (geometry, count // 2, count)]
            list(run(lambda half: move_parent(*half), halves))
            self.selected[features] ^= True
            self.n_applied += 1

    def margin(self, fold: Fold, n_candidates: int) -> Margin:
        """What this many candidates on one fold can share."""
        if n_candidates < PIVOTING_PAYS_FROM:
            return NO_MARGIN
        return margin_of(self.distances, self.metric, fold.low, fold.high, fold.coefs, fold.residual, TOLERANCE)

    def score(self, candidates: Array, fold: Fold, margin: Margin) -> Array:
        """G and S for some candidates on one fold."""
        rows = self.by_row, self.by_column, self.distances
        return score_candidates(candidates, self.selected, *rows, self.metric, self.limits, fold, margin)


def score_job(view: SubsetDistances, job: tuple[Sequence[Array], Array, int, Fold]) -> Array:
    """On a worker: G and S for a batch out of `n_candidates` on one fold, after this history of changes."""
    history, batch, n_candidates, fold = job
    with _catching_up, thread_map(1):  # BLAS rounds as in a local run
        view.catch_up(history)
        margin = view.margin(fold, n_candidates)
    return view.score(batch, fold, margin)
