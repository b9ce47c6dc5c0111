"""The way that large tables are fitted, made to apply to small ones."""

import numpy as np
import pytest

from stockade import StockadeError, TieredClassifier
from stockade.core import memory
from stockade.core.byte_table import ByteTable
from stockade.core.threats.columns import Columns
from stockade.models.tiered import accurate_tier, fitting
from stockade.models.tiers.joining import FittedTier
from stockade.models.training_set import DistinctRows


def table(seed, rows, width=8):
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.5
    return random.standard_normal((rows, width), np.float32) + np.float32(1.3) * (np.arange(width) < 8) * y[:, None], y


@pytest.fixture
def all_large(monkeypatch):
    for module in (accurate_tier, fitting):
        monkeypatch.setattr(module, "LARGE", 1000)


def test_one_hold_out_keeps_the_rate_whatever_the_threads(all_large, monkeypatch, capfd):
    fits = []
    grow = accurate_tier.BoostedTrees._accurate_trees
    monkeypatch.setattr(accurate_tier.BoostedTrees, "_accurate_trees", lambda *given: fits.append(1) or grow(*given))
    X, y = table(0, 10_000)
    new, truth = table(1, 20_000)
    alone, threaded = (TieredClassifier(max_fpr=0.05, random_state=0, n_jobs=n).fit(X, y) for n in (1, 2))
    assert len(fits) == 2 and not capfd.readouterr().out
    np.testing.assert_array_equal(alone.decision_function(new), threaded.decision_function(new))
    assert 0.035 < alone.predict(new[~truth]).mean() < 0.065
    assert alone.held_out_detection_ == pytest.approx(alone.predict(new[truth]).mean(), abs=0.02)
    assert alone.held_out_detection_ > 0.95


def test_blocks_give_the_trees_that_the_whole_matrix_gives(monkeypatch):
    X, y = table(0, 1500)
    X = X.round(1)
    rows = DistinctRows.of(X, y, np.ones(len(y)))[0]
    trees = accurate_tier.BoostedTrees(rows, np.zeros(8, bool), 0)
    whole = trees.scorer(np.arange(len(rows)))
    monkeypatch.setattr(accurate_tier, "LARGE", 1000)
    monkeypatch.setattr(accurate_tier, "row_blocks", lambda n, _: (slice(i, i + 700) for i in range(0, n, 700)))
    X = np.where(np.arange(8) < 3, np.nan, X)
    original = rows.table.copy()
    np.testing.assert_allclose(trees.scorer(np.arange(len(rows))).scores(X), whole.scores(X), atol=1e-6)
    np.testing.assert_array_equal(rows.table, original)


def test_a_fit_that_cannot_fit_is_refused_with_the_estimate(all_large, monkeypatch, tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 64000000 kB\nMemAvailable:   32000000 kB\nSwapFree:  0 kB\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    assert memory.free_bytes() == 32_000_000 * 1024
    (tmp_path / "memory.max").write_text("500000000\n")
    (tmp_path / "memory.stat").write_text("anon 300000000\nanon_thp 100000000\nfile 150000000\n")
    with pytest.raises(StockadeError, match=r"500 rows of 8 columns needs about 0.4 GB more memory, and 0.2 GB is"):
        TieredClassifier().fit(*table(0, 500))


def test_the_outline_of_a_table_has_its_columns():
    random = np.random.default_rng(0)
    X = 1.0 * random.integers(0, 2, (3000, 700))
    for column, value in enumerate([0.5, np.nan, -3, 7]):
        X[random.integers(len(X)), column] = value
    X[:, 4] = np.nan
    outline = DistinctRows.of(X, X[:, 9] > 0, np.ones(len(X)))[0].outline()
    for field in ("lower", "upper", "integer", "blank"):
        np.testing.assert_array_equal(getattr(Columns.seen_in(outline), field), getattr(Columns.seen_in(X), field))


def test_a_byte_table_keeps_codes_counts_and_blanks_and_rounds_the_rest_to_near_ranks():
    random = np.random.default_rng(0)
    late = np.r_[np.zeros(1000), random.integers(0, 9, 3000)]
    X = np.c_[random.integers(0, 255, 4000), 7 * random.poisson(9, 4000), late, random.lognormal(0, 3, 4000)]
    X[::7] = np.nan
    coded = ByteTable.for_sample(X[:1000], len(X), np.array([True, False, False, False]))
    coded[:1500], coded[1500:] = X[:1500], X[1500:]
    rows = random.permutation(len(X))
    assert coded.shape == X.shape and coded.codes.nbytes == X.size
    np.testing.assert_array_equal(coded[rows][:, [0, 2]], X[rows][:, [0, 2]])
    assert np.nanmean(coded[:][:, 1] == X[:, 1]) > 0.85
    ordered = np.sort(X[:, 3])
    assert np.abs(ordered.searchsorted(coded[:][:, 3]) - ordered.searchsorted(X[:, 3])).max() < 0.02 * len(X)


def test_trees_grown_elsewhere_share_the_rate_with_the_hard_tier():
    X, y = table(0, 2000)
    rows = DistinctRows.of(X, y, np.ones(len(y)))[0]
    trees = accurate_tier.BoostedTrees(rows, np.zeros(8, bool), 0).scorer(np.arange(len(rows)))
    X, y = table(1, 2000)
    given = FittedTier("accurate", trees, trees.scores(X))
    model = TieredClassifier(max_fpr=0.05, random_state=0, n_jobs=1).fit_beside([given], X, y)
    assert [tier.name for tier in model.scorer_.tiers] == ["accurate", "hard"] and model.hard_share_ < 1
    new, truth = table(2, 10_000)
    assert np.ptp(model.scorer_["accurate"].scorer.scores(new) - trees.scores(new)) < 1e-9
    assert 0.03 < model.predict(new[~truth]).mean() < 0.07
