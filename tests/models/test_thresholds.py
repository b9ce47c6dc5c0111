import numpy as np
import pytest

from stockade.core.archive import Archive
from stockade.models.banks.scorer import LinearScorer
from stockade.models.scorer_registry import restore_scorer, store_scorer
from stockade.models.tiers.joining import FittedTier, join_tiers
from stockade.models.tiers.thresholds import cut_for_rate, supported_rate

ITSELF = LinearScorer(weights=np.ones((1, 1)), bias=np.zeros(1))


def one_tier_for_each_column(benign, max_fpr, shares=(1, 1, 1), floor=-np.inf, **options):
    candidates = [
        FittedTier(f"column {column}", ITSELF, benign[:, column], share, np.array([column]), floor)
        for column, share in enumerate(shares)
    ]
    return join_tiers(candidates, len(shares), max_fpr, np.ones(len(benign)), **options).scorer


def unlike_columns(random, count):
    return np.c_[random.normal(size=count), 100 * random.exponential(size=count), random.poisson(3, count)]


def test_a_weight_counts_as_that_many_rows():
    random = np.random.default_rng(0)
    for _ in range(50):
        scores = random.integers(0, 30, 60) / 7
        weights = random.integers(1, 40, 60)
        repeated = np.repeat(scores, weights)
        cut = cut_for_rate(scores, 0.05, weights * 1.0, new_rows=1)
        assert cut == cut_for_rate(repeated, 0.05, new_rows=1)
        assert np.mean(repeated > cut) <= 0.05 < (np.sum(repeated > cut - 0.01) + 1) / (len(repeated) + 1)


def test_a_refit_cannot_lift_a_crowd_of_equal_rows_over_the_cut():
    tier = FittedTier("only", ITSELF, np.array([0.0, 1.0, 2.0]), fitted=np.array([0.0, 1.01, 2.0]))
    assert 1.01 < join_tiers([tier], 1, 0.01, np.array([935.0, 60, 5])).cuts[0] < 1.02
    assert join_tiers([tier], 1, 0.01, np.array([990.0, 5, 5])).cuts[0] < 1.01


def test_the_nearest_rate_that_the_rows_support():
    assert [supported_rate(0.01, count) for count in (5000, 100, 40)] == [0.01, 0.01, 0.025]


@pytest.mark.parametrize(("max_fpr", "count"), [(0.01, 500), (0.001, 8000)])
def test_tiers_keep_one_budget_on_new_rows(max_fpr, count):
    random = np.random.default_rng(0)
    new = unlike_columns(random, 50_000)
    models = [one_tier_for_each_column(unlike_columns(random, count), max_fpr) for _ in range(60)]
    assert 0.5 * max_fpr < np.mean([model.scores(new) > 0 for model in models]) < 1.05 * max_fpr


def test_shares_divide_the_budget_and_floors_leave_it_unspent():
    benign = np.random.default_rng(0).normal(size=(40_000, 3))
    fired = np.array(one_tier_for_each_column(benign, 0.02, (2, 1, 1)).tier_levels(benign)) > 0
    assert fired.mean(axis=1) == pytest.approx([0.01, 0.005, 0.005], rel=0.1)
    assert ((one_tier_for_each_column(benign, 0.02, floor=3).scores(benign) > 0) == (benign > 3).any(axis=1)).all()


def test_tiers_flag_when_any_fires_and_survive_storage_and_a_new_threshold():
    random = np.random.default_rng(0)
    model = one_tier_for_each_column(unlike_columns(random, 1000), 0.05)
    X = 1.5 * unlike_columns(random, 1000)
    own = [tier.scorer.scores(tier.view(X)) for tier in model.tiers]
    assert ((model.scores(X) > 0) == (np.max(own, axis=0) > 0)).all()
    assert model.with_threshold(0.7).scores(X) == pytest.approx(model.scores(X) - 0.7, abs=1e-6)
    archive = Archive()
    store_scorer(model, archive)
    assert (restore_scorer(archive, 3).scores(X) == model.scores(X)).all()


def test_a_tier_that_always_abstains_or_ties_flags_none_of_those_rows():
    benign = np.c_[np.random.default_rng(0).normal(size=500), np.full(500, -np.inf), np.full(500, 0.3)]
    assert 0 < np.mean(one_tier_for_each_column(benign, 0.02).scores(benign) > 0) <= 0.02


def test_a_tier_that_gives_way_is_the_first_that_a_higher_threshold_silences():
    benign = np.random.default_rng(0).normal(size=(5000, 2))
    candidates = [FittedTier(str(own), ITSELF, benign[:, own], 1, np.array([own]), gives_way=own > 0) for own in (0, 1)]
    model = join_tiers(candidates, 2, 0.01, np.ones(5000)).scorer
    rows = np.array([[4.5, 0], [0, 30], [0, 3]])
    assert (model.scores(rows) > 0).all()
    assert (model.with_threshold(2.5).scores(rows) > 0).tolist() == [True, False, False]


def test_a_fitted_tail_holds_the_rate_and_ignores_a_few_wild_scores():
    random = np.random.default_rng(0)
    fresh = random.gumbel(size=(50_000, 2))
    found = []
    for _ in range(20):
        benign = random.gumbel(size=(2000, 2))
        benign[:4] = 50
        found.append(one_tier_for_each_column(benign, 0.005, (0.7, 0.3), tail_aim=0.8).flags(fresh).mean())
    assert 0.001 < min(found) < max(found) < 0.0075


def test_a_fitted_tail_lies_above_all_of_too_few_rows_and_can_keep_one_tiers_units():
    benign = np.random.default_rng(0).normal(size=(60, 2)) * (3, 100)
    model = one_tier_for_each_column(benign, 0.005, (1, 1), tail_aim=0.8).in_units_of("column 0")
    assert not model.flags(benign).any()
    assert np.diff(model.scores(np.array([[20.0, 0], [23, 0]]))) == pytest.approx(3)


def test_a_fixed_tier_keeps_its_flags_and_the_others_spend_only_on_what_it_passes():
    random = np.random.default_rng(0)
    benign = random.normal(size=(20_000, 1)) + 0.5 * random.normal(size=(20_000, 2)) - (2, 0)
    tiers = [FittedTier(str(c), ITSELF, benign[:, c], columns=np.array([c]), fixed=c == 0) for c in (0, 1)]
    flagged = join_tiers(tiers, 2, 0.005, np.ones(len(benign))).scorer.flags(benign)
    before = benign[:, 0] > 0
    assert flagged[before].all()
    assert np.mean(flagged & ~before) == pytest.approx(0.005, abs=1e-4)


def test_only_the_counted_rows_set_the_threshold():
    scores = np.r_[np.arange(1000.0), np.full(500, 5000)]
    joined = join_tiers([FittedTier("only", ITSELF, scores)], 1, 0.01, np.arange(1500) < 1000)
    assert 989 < joined.cuts[0] < 991
