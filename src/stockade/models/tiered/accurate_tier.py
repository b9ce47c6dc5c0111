"""The accurate tier: gradient-boosted trees that also judge well on a row with blanks, or with copied benign cells."""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy import sparse

from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.threats.limits import Limits, marked_cells
from stockade.models.scorer import Scorer
from stockade.models.tiers.folds import Folds
from stockade.models.tiers.thresholds import one_row
from stockade.models.training_set import DistinctRows
from stockade.models.trees.lightgbm_trees import read_lightgbm

if TYPE_CHECKING:
    from lightgbm import Booster

N_TREES = 140
LEAF_ROWS = 10
NARROW = 24  # columns; with more, each tree sees only some of them
WIDE = 1000  # and from this many, few
BOOSTING = {
    "objective": "binary",
    "lambda_l2": 0.5,
    "min_data_in_bin": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}
FEW_ROWS = 1000  # from fewer, the best cuts are mostly noise, and random ones average to a smoother score
SMOOTHER = {"extra_trees": True, "min_data_in_leaf": 3, "num_leaves": 16, "lambda_l2": 1.0}
# Small trees, which cannot learn a wrong label by heart.
QUICK = {"learning_rate": 0.2, "num_leaves": 16, "max_bin": 63, "lambda_l2": 5}
QUICK_TREES = 40
QUICK_LEAF_ROWS = (5, 40)  # a fortieth of the rows, within these
QUICK_ROWS = 15_000

# Some rows are learned a second time, with random cells blank.
COPIED_SHARE = 0.3
MOST_COPIES = 12_000
COPY_WEIGHT = 0.4
BLANKED_SHARES = (0.1, 0.45)  # the least and the most of a copy's cells
SELDOM_SET = 0.05  # a column with fewer cells other than zero is left alone: LightGBM then reads its blanks as zero

# The malicious ones among them are learned a third time, with random cells from a benign row.
MIMIC_WEIGHT = 0.1  # more would cost detection where the classes overlap
MIMICKED_SHARES = (0.1, 0.6)
MIMIC_CELLS = 4_000_000  # in all of those rows

LARGE = 20_000_000  # cells, from which LightGBM is handed a dense table in blocks, and keeps only its bins
# A byte or less for each cell. A layout by rows would be a second copy, and sparse bins are large while they are built.
IN_BLOCKS = {"force_row_wise": False, "force_col_wise": True, "is_enable_sparse": False, "enable_bundle": False}
LARGE_BINS = 127
SAMPLED_CELLS = 5_000_000  # from which it places its cuts


def _load_lightgbm() -> ModuleType:
    """Its wheels leave OpenMP to the system, and a slim container or a new Mac has none."""
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise StockadeError(
            f"LightGBM cannot be loaded ({str(error)[:80]}); "
            "install OpenMP (libgomp1 on Debian, libomp from Homebrew), or use --model hardened."
        ) from None


lightgbm = _load_lightgbm()


class TierTrainer(Protocol):
    """Fits one tier on parts of one training set. The arguments are positions among its distinct rows."""

    def held_out_scores(self, learned: Array, held_out: Array) -> Array:
        """The scores of some rows, from a fit on others."""

    def scorer(self, learned: Array) -> Scorer:
        """The final fit."""


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """LightGBM, near its defaults."""

    rows: DistinctRows
    categorical: Array
    seed: int
    n_threads: int = 1  # the trees do not depend on it
    limits: Limits | None = None  # with these, the trees also learn malicious rows that mimic benign ones

    def held_out_scores(self, learned: Array, held_out: Array) -> Array:
        return self._scores(self._accurate_trees(learned), held_out)

    def scorer(self, learned: Array) -> Scorer:
        return read_lightgbm(self._accurate_trees(learned).model_to_string())

    def quick_scores(self, folds: Folds, n_jobs: int | None) -> Array:
        """Every row's out-of-fold score from a few small trees."""
        return folds.held_out_scores(partial(self._quick_trees, folds), self._scores, n_jobs)

    def _scores(self, booster: "Booster", rows: Array) -> Array:
        blocks = map(for_lightgbm, self.rows.take(rows).blocks())
        return np.concatenate([booster.predict(block, raw_score=True, num_threads=self.n_threads) for block in blocks])

    def _quick_trees(self, folds: Folds, fold: int) -> "Booster":
        rows = self.rows.take(folds.learned(fold)).sample(QUICK_ROWS, self.seed)
        settings = tree_settings(rows.width, self.seed) | QUICK
        settings |= {"feature_fraction": min(_column_share(rows.width), 0.5)}
        settings |= {"min_data_in_leaf": int(np.clip(len(rows) // 40, *QUICK_LEAF_ROWS))}
        return self._grown(LearnedCells(rows), settings, QUICK_TREES)

    def _accurate_trees(self, learned: Array) -> "Booster":
        rows = self.rows.take(learned)
        # LightGBM counts a merged row once, however many copies it stands for.
        leaf_rows = max(1, round(LEAF_ROWS / max(rows.weights.mean(), 1)))
        settings = tree_settings(rows.width, self.seed) | {"min_data_in_leaf": leaf_rows}
        if self.rows.count(1) + self.rows.count(-1) < FEW_ROWS:
            settings |= SMOOTHER
        cells = LearnedCells.with_copies(rows, self.limits, self.categorical, self.seed)
        return self._grown(cells, settings, N_TREES)

    def _grown(self, cells: "LearnedCells", settings: dict[str, Any], n_trees: int) -> "Booster":
        settings = settings | {"num_threads": self.n_threads}
        width = self.rows.width
        in_blocks = not is_sparse(self.rows.table) and len(cells) * width > LARGE
        if in_blocks:
            settings = {"max_bin": LARGE_BINS} | settings | IN_BLOCKS
            settings["bin_construct_sample_cnt"] = max(SAMPLED_CELLS // width, FEW_ROWS)
            lightgbm.Dataset(np.zeros((1, 1)), params={"verbose": -1}).construct()  # blocks ignore that setting
        data = lightgbm.Dataset(
            cells if in_blocks else for_lightgbm(cells.whole()),
            cells.rows.malicious,
            weight=cells.rows.weights / one_row(self.rows.weights),
            categorical_feature=np.flatnonzero(self.categorical).tolist(),
            params=settings,
        )
        return lightgbm.train(settings, data, n_trees)


class LearnedCells(lightgbm.Sequence):  # type: ignore[name-defined]
    """The rows that trees learn from, which LightGBM can read a block at a time.

    The last of them have the cells in `blanks` blanked. Just before those come the ones that `mimics` replaces.
    """

    def __init__(self, rows: DistinctRows, mimics: Array | None = None, blanks: sparse.csr_array | None = None) -> None:
        self.rows = rows
        self.mimics = np.empty((0, rows.width)) if mimics is None else mimics
        self.blanks = sparse.csr_array((0, rows.width), dtype=bool) if blanks is None else blanks
        self.first_blanked = len(rows) - self.blanks.shape[0]
        self.first_mimic = self.first_blanked - len(self.mimics)
        self.batch_size = next(row_blocks(len(rows), rows.width)).stop

    @classmethod
    def with_copies(
        cls, rows: DistinctRows, limits: Limits | None, categorical: Array, seed: int, most: int = MOST_COPIES
    ) -> "LearnedCells":
        """The rows, and then some of them again with cells changed, so that the trees learn to judge on the rest."""
        random = np.random.default_rng(seed)
        blanked = np.flatnonzero(random.random(len(rows)) < min(COPIED_SHARE, most / len(rows)))
        blanks = _drawn_blanks(rows, len(blanked), categorical, random)
        mimicking = blanked[:0]
        mimics = None
        if limits is not None and not rows.malicious.all():
            mimicking = random.permutation(blanked[rows.malicious[blanked]])[: MIMIC_CELLS // rows.width]
            mimics = _drawn_mimics(rows, mimicking, limits, random)
        every = rows.take(np.r_[np.arange(len(rows)), mimicking, blanked])
        weights = np.r_[rows.weights, MIMIC_WEIGHT * rows.weights[mimicking], COPY_WEIGHT * rows.weights[blanked]]
        return cls(replace(every, weights=weights), mimics, blanks)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice) -> Array:
        """Dense rows. LightGBM asks for single ones to place its cuts, and wants those in double precision."""
        if not isinstance(index, slice):
            return self[index : index + 1][0].astype(np.float64)
        cells = self.rows.cells(index)
        first, last, _ = index.indices(len(self))
        start, stop = max(first, self.first_mimic), min(last, self.first_blanked)
        if start < stop:
            cells[start - first : stop - first] = self.mimics[start - self.first_mimic : stop - self.first_mimic]
        start = max(first, self.first_blanked)
        if start < last:
            blanks = self.blanks[start - self.first_blanked : last - self.first_blanked]
            cells[start - first :][blanks.toarray()] = np.nan
        return cells

    def whole(self) -> Matrix:
        if not is_sparse(self.rows.table):
            return self[:]
        untouched = self.rows.cells(slice(self.first_mimic))
        blanked = self.rows.cells(slice(self.first_blanked, None)) + self.blanks * np.nan
        return sparse.vstack([untouched, sparse.csr_array(self.mimics, dtype=untouched.dtype), blanked], format="csr")


def _drawn_blanks(rows: DistinctRows, count: int, categorical: Array, random: np.random.Generator) -> sparse.csr_array:
    """Marks the cells to blank in this many copies."""
    glimpse = rows.cells(slice(1000))
    columns = np.flatnonzero(categorical | ((glimpse != 0).sum(axis=0) >= SELDOM_SET * glimpse.shape[0]))
    shares = random.uniform(*BLANKED_SHARES, (count, 1))
    blanks = [sparse.csr_array((0, rows.width), dtype=bool)]
    for block in row_blocks(count, len(columns)):
        drawn = sparse.csr_array(random.random((len(shares[block]), len(columns))) < shares[block])
        parts = drawn.data, columns.astype(np.int32)[drawn.indices], drawn.indptr
        blanks.append(sparse.csr_array(parts, shape=(drawn.shape[0], rows.width)))
    return sparse.vstack(blanks, format="csr")


def _drawn_mimics(rows: DistinctRows, mimicking: Array, limits: Limits, random: np.random.Generator) -> Array:
    """The cells of these rows, after each has copied some from a random benign row, as far as the limits allow."""
    chances = rows.weights * ~rows.malicious
    donors = random.choice(len(rows), len(mimicking), p=chances / chances.sum())
    cells = dense(rows.cells(mimicking))
    for block in row_blocks(len(cells), rows.width, MIMIC_CELLS // 16):
        before = cells[block]
        wanted = dense(rows.cells(donors[block]))
        copied = random.random(before.shape) < random.uniform(*MIMICKED_SHARES, (len(before), 1))
        row, column = marked_cells(copied & (before != wanted))
        before[row, column] = limits.nearest(before[row, column], wanted[row, column], column)
    return cells


def tree_settings(width: int, seed: int) -> dict[str, Any]:
    """LightGBM's settings for the `N_TREES` trees of a table with this many columns."""
    return BOOSTING | {"min_data_in_leaf": LEAF_ROWS, "feature_fraction": _column_share(width), "seed": seed}


def _column_share(width: int) -> float:
    """In a wide table many columns say the same, and trees that are made to use them all err less."""
    if width <= NARROW:
        return 1.0
    return 0.6 if width < WIDE else 0.2


def for_lightgbm(X: Matrix) -> Matrix:
    """It would copy a sparse array, and warn."""
    return sparse.csr_matrix(X) if is_sparse(X) else X
