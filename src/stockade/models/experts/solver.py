"""Training a bank of additive experts for the most proven edits at a false-positive rate.

Expert m scores g_m(x) = b_m + sum_j v_mj[bin_j(x)], and the bank scores s(x) = max_m g_m(x). `shapes.py` bounds
the values so that no edit takes more from an expert than it costs. A row therefore withstands s(x) - t edits, where t
is the threshold, and the problem is simply

    maximise  mean over malicious rows of U(s(x) - t),   with t the score that a small share of benign rows exceed.

U is linear near zero, and levels off for rows that are hopeless or have edits to spare. The gradient of t is a mean
over the benign rows near it, which are drawn more often than the rest. The method is projected Adam, from one expert
for each cluster of malicious rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from stockade.core.arrays import Array
from stockade.core.threats.limits import Limits
from stockade.models.experts.binning import Binned
from stockade.models.experts.scorer import Experts
from stockade.models.experts.shapes import MAX_VALUE, allowed_shapes
from stockade.models.experts.solver_loops import (
    MEMORY,
    MOMENTUM,
    Model,
    Round,
    empty_tables,
    run_round,
    score_rows,
    tabulate,
)

BATCH = 128  # rows of each class in a step
ROUND_STEPS = 20  # after this many, the benign rows are scored afresh
WATCHED_ROWS = 4000  # of the benign rows, in one round; more if the share above the threshold is very small
WARM_UP = 10
CLUSTERED_ROWS = 1500
EVEN_DRAWS = 0.15  # the share of benign rows drawn without regard to their scores
HOPELESS = 2.0  # spreads of the benign scores below the threshold, at which a malicious row pulls half as hard
LEAST_SPREAD = 1 / 6  # of an edit


@dataclass(frozen=True)
class Schedule:
    """How one bank is trained."""

    mass: float  # the share of benign rows that the threshold leaves above it
    softness: float  # how far below the threshold benign rows still push, in spreads of their scores
    smoothing: float  # the penalty on differences between neighbouring bins
    blend: float  # how far below the highest an expert still learns from a row, in the same spreads
    learning_rate: float
    n_experts: int = 64
    n_rounds: int = 10


def solve_experts(
    binned: Binned, malicious: Array, weights: Array, limits: Limits, schedule: Schedule, seed: int
) -> Experts:
    """The bank for these rows. Its score is zero at the threshold that it was trained for."""
    training = _ExpertsFit(binned, malicious, weights, limits, schedule, seed)
    done = np.arange(1, schedule.n_rounds * ROUND_STEPS + 1)
    rates = schedule.learning_rate * np.minimum(1, done / WARM_UP) * (1 - (done - 1) / len(done))
    rates *= np.sqrt(1 - MEMORY**done) / (1 - MOMENTUM**done)
    for round_rates in rates.reshape(-1, ROUND_STEPS):
        run_round(training.model, training.shapes, training.indptr, training.heights, training.next_round(round_rates))
    return training.experts()


class _ExpertsFit:
    """The rows in the form that the loops take, and the model so far."""

    def __init__(
        self, binned: Binned, malicious: Array, weights: Array, limits: Limits, schedule: Schedule, seed: int
    ) -> None:
        self.binned = binned
        self.schedule = schedule
        self.random = np.random.default_rng(seed)
        self.shapes = allowed_shapes(binned, limits)
        self.indptr = binned.rows.indptr.astype(np.uint64)
        self.heights = self.shapes.of_bin.astype(np.uint32)[binned.rows.indices]
        self.malicious = np.flatnonzero(malicious)
        self.benign = np.flatnonzero(~malicious)
        self.weights = weights / np.where(malicious, weights[malicious].sum(), weights[~malicious].sum())
        self.ample = float(np.clip(limits.movable.sum(), 4, MAX_VALUE))
        self.model = self._first_model(malicious)
        # Each expert starts by firing on as many benign rows as any other.
        self.model.parameters[-1] -= np.quantile(self._scores(self._watched()[0]), 0.99, axis=0)

    def _first_model(self, malicious: Array) -> Model:
        """Each expert starts with heights on the bins that its cluster has more often than benign rows do."""
        benign_shares = self.binned.shares((self.weights * ~malicious)[None])[0]
        cluster_shares = self._cluster_shares()
        excess = np.maximum(cluster_shares - benign_shares, 0) / (cluster_shares + benign_shares + 0.05)
        active = self.shapes.of_bin >= 0
        heights = self.shapes.of_bin[active]
        parameters = np.zeros((len(self.shapes.cap) + 1, len(cluster_shares)), np.float32)
        parameters[heights] = np.minimum(2 * excess.T[active], 1) * np.minimum(self.shapes.cap[heights, None], 1)
        centre = np.zeros(len(self.shapes.cap), np.float32)
        centre[heights] = (benign_shares + cluster_shares.mean(axis=0))[active] / 2
        return Model(parameters, np.zeros_like(parameters), np.zeros_like(parameters), centre)

    def _cluster_shares(self) -> Array:
        """A few rounds of k-means on malicious rows. Returns each cluster's share of rows in each bin."""
        count = min(CLUSTERED_ROWS, len(self.malicious))
        chosen = self.random.choice(self.malicious, count, replace=False)
        sample = self.binned.take(chosen)
        weights = self.weights[chosen]
        n_clusters = min(self.schedule.n_experts, count)
        mixtures = sparse.eye_array(n_clusters, count, format="csr")
        for _ in range(3):
            centres = (mixtures @ sample.rows).toarray().astype(np.float32)
            nearest = np.argmax(sample.rows @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
            nearest[:n_clusters] = np.arange(n_clusters)  # so that no cluster empties
            within = weights / np.bincount(nearest, weights)[nearest]
            mixtures = sparse.csr_array((within, (nearest, np.arange(count))), shape=(n_clusters, count))
        return sample.shares(mixtures)

    def _tabulated(self) -> tuple[Array, Array, Array]:
        totals, changes, start = empty_tables(self.model)
        tabulate(self.model, self.shapes, totals, changes, start)
        return totals, changes, start

    def _scores(self, rows: Array) -> Array:
        _, changes, start = self._tabulated()
        scores = np.empty((len(rows), len(start)), np.float32)
        score_rows(rows, self.indptr, self.heights, changes, start, scores)
        return scores

    def _watched(self) -> tuple[Array, Array]:
        """Some benign rows, and weights for them that add up to 1."""
        count = max(WATCHED_ROWS, int(40 / self.schedule.mass))
        rows = self.benign if len(self.benign) <= count else self.random.choice(self.benign, count, replace=False)
        return rows, self.weights[rows] / self.weights[rows].sum()

    def next_round(self, rates: Array) -> Round:
        """Find the threshold and the spread of benign scores, and draw the batches."""
        schedule = self.schedule
        benign, weights = self._watched()
        scores = self._scores(benign).max(axis=1).astype(np.float64)
        threshold, high, middle = _exceeded_by(scores, weights, [schedule.mass, 0.02, 0.4])
        spread = max((high - middle) / 3, LEAST_SPREAD)
        width = schedule.softness * spread
        near = weights * expit((scores - threshold) / (1.5 * width))
        chances = (1 - EVEN_DRAWS) * near / near.sum() + EVEN_DRAWS * weights
        shape = len(rates), BATCH
        drawn = self.random.choice(len(benign), shape, p=chances)
        malicious = self.random.choice(self.malicious, shape, p=self.weights[self.malicious])
        return Round(
            rows=np.hstack([malicious, benign[drawn]]),
            benign_weights=weights[drawn] / chances[drawn] / BATCH,
            rates=rates,
            threshold=float(threshold),
            mass=float(weights @ expit((scores - threshold) / width)),
            width=float(width),
            blend=float(schedule.blend * spread),
            hopeless=float(HOPELESS * spread),
            ample=self.ample,
            smoothing=float(schedule.smoothing),
        )

    def experts(self) -> Experts:
        totals = self._tabulated()[0]
        scores = self._scores(self.benign).max(axis=1)
        (threshold,) = _exceeded_by(scores, self.weights[self.benign], [self.schedule.mass])
        bias = self.model.parameters[-1] - self.model.centre.astype(np.float64) @ totals - threshold
        return self.binned.experts(totals[self.shapes.of_bin], bias)


def _exceeded_by(scores: Array, weights: Array, shares: list[float]) -> Array:
    """The scores that these shares of the weight lie above."""
    order = np.argsort(-scores, kind="stable")
    return scores[order[np.searchsorted(np.cumsum(weights[order]), shares)]]
