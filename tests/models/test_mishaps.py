"""The tiered model under wrong labels, blank columns and low rates."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse

import stockade
from stockade import ThreatModel, TieredClassifier, audit
from stockade.core.arrays import dense
from stockade.core.threats.columns import Columns
from stockade.models.tiered.accurate_tier import MIMIC_WEIGHT, LearnedCells
from stockade.models.tiered.blanks import unreadable_cells
from stockade.models.tiers.mislabelled import Strays
from stockade.models.training_set import DistinctRows

pytestmark = pytest.mark.filterwarnings("ignore:X has blanks")

WIDTH = 12
ONE_WAY = ThreatModel({"x[0-3]": {"direction": "add"}, 4: {"fixed": True}})


def counts(seed, rows=3000):
    """Malicious rows have higher counts in the first eight columns, and lower ones in the rest."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.5
    means = np.where(y[:, None], [3.0] * 8 + [2.0] * 4, [1.0] * 8 + [5.0] * 4)
    return 1.0 * random.poisson(means), y


def fitted(X, y, **settings):
    return TieredClassifier(random_state=0, n_jobs=1, **settings).fit(X, y)


def blanked(X, columns):
    return np.where(np.isin(np.arange(X.shape[1]), columns), np.nan, X)


def proven_edits(model, X):
    return audit(model, X, np.ones(len(X), bool), time_limit=0).lower_bound


@pytest.fixture(scope="module")
def clean():
    return fitted(*counts(0))


@pytest.fixture(scope="module")
def one_way():
    return fitted(*counts(0, 1600), threat=ONE_WAY)


@pytest.fixture(scope="module")
def new():
    return counts(1, 10_000)


def with_wrong_labels(share):
    X, y = counts(0)
    wrong = y & (np.random.default_rng(9).random(len(y)) < share)
    return X, y & ~wrong, wrong


def test_wrong_labels_are_listed_and_cost_little(clean, new):
    X, labels, wrong = with_wrong_labels(0.05)
    with pytest.warns(UserWarning, match="labelled benign look malicious.*does not count them"):
        model = fitted(X, labels)
    assert wrong[model.mislabelled_].sum() > 0.85 * max(wrong.sum(), len(model.mislabelled_))
    rows, truth = new
    assert model.predict(rows[truth]).mean() > clean.predict(rows[truth]).mean() - 0.02
    assert model.predict(rows[~truth]).mean() < 0.02
    assert proven_edits(model, rows[truth][:100]).mean() > 0.85 * proven_edits(clean, rows[truth][:100]).mean()
    assert not len(clean.mislabelled_)


def test_train_names_the_mislabelled_rows_of_a_file_and_keeps_them_in_the_held_out_figures(tmp_path):
    X, labels, wrong = with_wrong_labels(0.08)
    pd.DataFrame(X).add_prefix("c").assign(label=labels)[:2000].to_csv(tmp_path / "rows.csv", index=False)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        detector = stockade.train(tmp_path / "rows.csv", label="label", holdout=0.25, n_jobs=1)
    listed = [str(note.message) for note in heard if str(note.message).startswith("Likely mislabelled")]
    assert len(listed) > 40
    assert np.mean([wrong[int(note.rpartition(" ")[2].rpartition(":")[2]) - 1] for note in listed]) > 0.85
    assert detector.held_out.false_positive_rate > 0.04


def test_a_handful_of_wrong_labels_does_not_set_a_low_threshold(new):
    X, y = counts(0)
    wrong = np.flatnonzero(y)[:9]
    with pytest.warns(UserWarning, match="does not count them"):
        model = fitted(X, y & ~np.isin(np.arange(len(y)), wrong), max_fpr=0.001)
    assert np.isin(wrong, model.mislabelled_).sum() >= 7
    assert model.predict(new[0][new[1]]).mean() > 0.9


def test_too_many_wrong_labels_to_leave_out_are_told_of():
    X, labels, _ = with_wrong_labels(0.3)
    with pytest.warns(UserWarning, match=r"About 2\d% of the benign rows score just as malicious ones do"):
        model = fitted(X[:1200], labels[:1200])
    assert not len(model.mislabelled_)


@pytest.mark.parametrize("separation", [0.5, 1.5, 2.5, 4])
def test_overlap_alone_is_not_taken_for_wrong_labels(separation):
    random = np.random.default_rng(0)
    malicious = np.arange(10_000) < 5000
    for _ in range(10):
        scores = random.normal(size=len(malicious)) + separation * malicious
        assert not Strays.estimated(scores, ~malicious, malicious, np.ones(len(scores))).are_certain


def test_a_small_class_that_scores_tell_nothing_about_is_not_taken_for_wrong_labels():
    malicious = np.arange(10_000) >= 300
    scores = np.random.default_rng(0).normal(size=len(malicious))
    assert not Strays.estimated(scores, ~malicious, malicious, np.ones(len(scores))).are_certain


def test_strays_are_counted_and_a_few_stay_among_the_false_positives():
    malicious = np.arange(40_000) < 20_000
    scores = np.random.default_rng(0).normal(size=len(malicious)) + 6 * malicious
    for count, too_many in ((40, False), (600, True)):
        labels = malicious & (np.arange(len(scores)) >= count)
        strays = Strays.estimated(scores, ~labels, labels, np.ones(len(scores)))
        assert strays.count == pytest.approx(count, rel=0.15)
        assert strays.are_certain and strays.crowd_out(0.01) == too_many
        assert np.mean(strays.highest(scores, 0.01) < count) > 0.85


@pytest.mark.parametrize("columns", [(0, 1, 2), (3, 7, 11), (9, 10, 11)])
def test_blank_columns_flag_few_benign_rows_and_the_rest_is_judged_well(clean, new, columns):
    rows, truth = blanked(new[0], columns), new[1]
    flagged = clean.predict(rows)
    assert flagged[~truth].mean() < 0.03
    peer = LGBMClassifier(verbose=-1, n_jobs=1).fit(*counts(0)).predict(rows, raw_score=True)
    assert flagged[truth].mean() > np.mean(peer[truth] > np.quantile(peer[~truth], 1 - flagged[~truth].mean())) - 0.02
    assert not unreadable_cells(clean.scorer_, rows).any()


def test_a_blank_is_no_better_than_an_edit_that_the_threat_model_allows(one_way, new):
    hard = one_way.scorer_["hard"].scorer
    rows = new[0][:200]
    for column in range(WIDTH):
        reachable = [rows] if column < 5 else [np.where(np.arange(WIDTH) == column, value, rows) for value in range(9)]
        lowest = np.min([hard.expert_scores(edited) for edited in reachable], axis=0)
        assert (hard.expert_scores(blanked(rows, [column])) >= lowest).all()


def test_no_few_blanks_beat_the_proven_edits(one_way, new):
    rows = new[0][new[1]][:40]
    bounds = proven_edits(one_way, rows)
    assert (bounds > 3).sum() > 10
    for count in (1, 2, 3):
        trials = [blanked(rows[bounds > count], columns) for columns in combinations(range(WIDTH), count)]
        assert one_way.predict(np.vstack(trials)).all()


def test_a_row_flagged_only_for_a_worst_value_is_unreadable_and_the_column_is_named(one_way, new, tmp_path):
    rows, truth = blanked(new[0][:500], [0, 1, 6]), new[1][:500]
    stockade.save(one_way, tmp_path / "model")
    marked = unreadable_cells(stockade.load(tmp_path / "model").scorer_, rows)
    unreadable = marked.any(axis=1)
    assert np.flatnonzero(marked.any(axis=0)).tolist() == [0, 1]
    assert one_way.predict(rows[unreadable]).all()
    assert unreadable[~truth].mean() > 0.3 > unreadable[truth].mean()
    assert (one_way.predict(rows) & ~unreadable)[~truth].mean() < 0.04


def test_a_row_that_lacks_most_columns_is_flagged_as_unreadable(clean, new):
    benign = new[0][~new[1]][:200]
    assert not unreadable_cells(clean.scorer_, blanked(benign, range(6))).any()
    for count in (7, WIDTH):
        rows = blanked(benign, range(count))
        assert (unreadable_cells(clean.scorer_, rows) == np.isnan(rows)).all()
        assert clean.predict(rows).all() and clean.scorer_.with_threshold(1.0).flags(rows).all()


def test_blanks_that_training_had_are_expected():
    X, y = counts(0, 1200)
    X[::5, :9] = np.nan
    assert not unreadable_cells(fitted(X, y).scorer_, X).any()


def test_one_odd_benign_row_does_not_set_a_low_threshold(new):
    X, y = counts(0)
    usual = fitted(X, y, max_fpr=0.001)
    X[np.flatnonzero(~y)[0]] = [9.0] * 8 + [0.0] * 4
    odd = fitted(X, y, max_fpr=0.001)
    rows, truth = new
    assert odd.predict(rows[truth]).mean() > usual.predict(rows[truth]).mean() - 0.05 > 0.8
    assert odd.predict(rows[~truth]).mean() < 0.004


def test_contributions_are_what_the_leading_tier_loses_and_importances_follow_the_signal():
    X, y = counts(0, 1200)
    X[:, 5:] = np.random.default_rng(0).poisson(2, (len(X), WIDTH - 5))
    model = fitted(X, y)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[:5].min() > 1.5 * model.feature_importances_[5:].max()
    assert model.average_ == pytest.approx(np.median(X, axis=0), abs=1)
    found = model.contributions(X[:20])
    for row, effects in zip(X[:20], found, strict=True):
        levels = np.array(model.scorer_.tier_levels(np.vstack([row, np.where(np.eye(WIDTH), model.average_, row)])))
        leading = levels[levels[:, 0].argmax()]
        assert effects == pytest.approx(leading[0] - leading[1:], abs=1e-9)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_trees_learn_mimics_that_the_threat_model_allows(form):
    y = np.arange(400) < 200
    X = np.c_[np.arange(400.0), np.tile(np.where(y, 5.0, 0.0)[:, None], 3)]
    threat = ThreatModel({"a": {"fixed": True}, "b": {"direction": "add"}})
    limits = threat.resolve(Columns.seen_in(X, np.array(list("abcd"))))
    rows = DistinctRows.of(form(X), y, np.ones(len(y)))[0]
    learned = LearnedCells.with_copies(rows, limits, np.zeros(4, bool), seed=0)
    cells = dense(learned.whole())
    is_mimic = learned.rows.weights == MIMIC_WEIGHT
    assert 40 < is_mimic.sum() < 80 and learned.rows.malicious[is_mimic].all()
    np.testing.assert_array_equal(cells[is_mimic, :2], X[learned.rows.first_row[is_mimic], :2])
    assert 0.2 < np.mean(cells[is_mimic, 2:] == 0) < 0.5
    assert not (cells[learned.rows.malicious & ~is_mimic, 2:] == 0).any()
    if form is np.array:
        np.testing.assert_array_equal(np.vstack([learned[at : at + 7] for at in range(0, len(learned), 7)]), cells)
