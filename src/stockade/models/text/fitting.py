"""Learning a `TextModel`, and scoring each training text with a model that did not see it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix
from stockade.core.splits import shuffled
from stockade.models.text.grams import LONGEST_RUN, N_BUCKETS, hashed_runs, text_blocks
from stockade.models.text.model import SOFTNESS, TextModel, fold_phrasing, word_damping
from stockade.models.text.solver import solve_evidence, solve_phrasing
from stockade.models.text.words import WordSets
from stockade.models.tiers.folds import Folds

N_FOLDS = 5
MAX_CHARACTERS = 4_000_000  # of each class's distinct texts, to learn from
LEAST_SCALE = 0.3  # of a run that leans towards neither class


class FittedText(NamedTuple):
    """A text column's model, with the numbers that it gives the training rows."""

    model: TextModel
    evidence: Array  # this and the next are out of fold, one for each row
    phrasing: Array


def fit_text(
    texts: Sequence[str], is_url: bool, malicious: Array, weights: Array, keys: Array, seed: int, n_jobs: int
) -> FittedText:
    """Rows with equal `keys` stay in one fold."""
    folds = Folds.dealt([keys, np.arange(len(texts), dtype=np.uint64)], malicious, N_FOLDS, seed)
    corpus = _CutTexts(texts, is_url, malicious, weights, _sample(texts, malicious, keys, seed), folds)
    model, numbers = folds.cross_fit(corpus.fit, corpus.numbers, n_jobs)
    return FittedText(model, *numbers.T)


class _Sample(NamedTuple):
    """The rows that are learned from, each of which stands for its copies."""

    rows: Array
    copy_of: Array  # for every row, its position in `rows`; one past the end if it was left out


def _sample(texts: Sequence[str], malicious: Array, keys: Array, seed: int) -> _Sample:
    """One row of each set of copies, in an order that their contents set, until each class has enough text."""
    position: dict[tuple[str, bool, int], int] = {}
    rows: list[int] = []
    copy_of = np.full(len(texts), -1)
    room = [MAX_CHARACTERS, MAX_CHARACTERS]
    for row in shuffled(keys, seed).tolist():
        side = bool(malicious[row])
        identity = (texts[row], side, int(keys[row]))
        if identity not in position and room[side] > 0:
            position[identity] = len(rows)
            rows.append(row)
            room[side] -= min(len(texts[row]), MAX_CHARACTERS // 100)
        copy_of[row] = position.get(identity, -1)
    return _Sample(np.array(rows), np.where(copy_of < 0, len(rows), copy_of))


def _run_counts(texts: Sequence[str]) -> tuple[Matrix, Array]:
    """How often each text has each bucket that occurs at all, and those buckets."""
    blocks = [sparse.csr_array((0, N_BUCKETS + 1), dtype=np.float32)]
    for block in text_blocks(texts):
        buckets, starts = hashed_runs(block)
        pointers = (LONGEST_RUN * np.r_[starts, buckets.shape[1]]).astype(np.int32)
        parts = (np.ones(buckets.size, np.float32), buckets.T.ravel(), pointers)
        blocks.append(sparse.csr_array(parts, shape=(len(block), N_BUCKETS + 1)))
        blocks[-1].sum_duplicates()
    counts = sparse.vstack(blocks, format="csr")
    used = np.flatnonzero(np.bincount(counts.indices, minlength=N_BUCKETS)[:N_BUCKETS])
    return counts[:, used], used


class _CutTexts:
    """Texts that are cut into runs and words once, for all the folds."""

    def __init__(
        self, all_texts: Sequence[str], is_url: bool, malicious: Array, weights: Array, sample: _Sample, folds: Folds
    ) -> None:
        """Only the `sample` of the texts is learned from, each with the weight of all its copies."""
        self.all_texts = all_texts
        self.is_url = is_url
        self.folds = folds
        self.sampled = sample.rows
        self.malicious = malicious[sample.rows]
        self.weights = np.bincount(sample.copy_of, weights, len(sample.rows) + 1)[:-1]
        texts = [all_texts[row] for row in sample.rows.tolist()]
        self.text_runs, self.text_buckets = _run_counts(list(map(fold_phrasing, texts)))
        sets = WordSets.of(texts, is_url)
        self.word_runs, self.word_buckets = _run_counts(sets.words)
        self.damping = word_damping(sets.words)
        parts = (np.ones(len(sets.members)), sets.members, sets.starts)
        self.words = sparse.csr_array(parts, shape=(len(texts), len(sets.words)))
        self.runs_in_words = self.words @ self.word_runs

    def numbers(self, model: TextModel, rows: Array) -> Array:
        """The evidence and the phrasing of some texts, shape (rows, 2)."""
        texts = [self.all_texts[row] for row in rows.tolist()]
        return np.column_stack([model.evidence(texts), model.phrasing(texts)])

    def fit(self, fold: int) -> TextModel:
        rows = np.flatnonzero(np.isin(self.sampled, self.folds.learned(fold)) & (self.weights > 0))
        weights = self.weights[rows] / self.weights[rows].mean() if len(rows) else self.weights[rows]
        malicious = self.malicious[rows]

        runs = self.text_runs[rows]
        scale = _scales(runs, malicious)
        lengths = np.sqrt(runs @ scale**2)
        coefs, phrasing_bias = solve_phrasing(_scaled(runs, 1 / lengths, scale), malicious, weights)
        phrasing_weights = _table(self.text_buckets, coefs * scale)
        squares = _table(self.text_buckets, scale**2, LEAST_SCALE**2)

        scale = _scales(self.runs_in_words[rows], malicious) ** 1.5
        word_runs = _scaled(self.word_runs, self.damping, scale)
        coefs, word_bias = solve_evidence(self.words[rows], word_runs, malicious, weights, SOFTNESS)
        evidence_weights = _table(self.word_buckets, coefs * scale)
        return TextModel(self.is_url, evidence_weights, word_bias, phrasing_weights, squares, phrasing_bias)


def _scales(counts: Matrix, malicious: Array) -> Array:
    """The size of each run's log odds, so that a rare run counts if it is one-sided."""
    is_malicious = np.repeat(malicious, np.diff(counts.indptr))
    share = (malicious.sum() + 1) / (len(malicious) + 2)
    in_malicious = np.bincount(counts.indices[is_malicious], minlength=counts.shape[1]) / share
    in_benign = np.bincount(counts.indices[~is_malicious], minlength=counts.shape[1]) / (1 - share)
    return np.abs(np.log((in_malicious + 1) / (in_benign + 1))) + LEAST_SCALE


def _scaled(X: Matrix, by_row: Array, by_column: Array) -> Matrix:
    values = X.data * by_column[X.indices] * np.repeat(by_row, np.diff(X.indptr))
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)


def _table(buckets: Array, values: Array, elsewhere: float = 0.0) -> Array:
    """Rounded to single precision, as the model file holds it."""
    table = np.append(np.full(N_BUCKETS, elsewhere), 0)
    table[buckets] = values
    return table.astype(np.float32).astype(np.float64)
