"""Every kind of model and attack, against trying all combinations of edits."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from samples import blobs, brute_force, words
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from stockade import ARECClassifier, RandomSubspaceSVC, ThreatModel, audit
from stockade.auditing import attacks
from stockade.auditing.strategies.linear import cheapest_cover


def xgboost():
    return pytest.importorskip("xgboost").XGBClassifier(n_estimators=15, max_depth=3, n_jobs=1)


TREES = {
    "tree": lambda: DecisionTreeClassifier(max_depth=5, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(8, max_leaf_nodes=24, random_state=0),
    "full forest": lambda: ensemble.ExtraTreesClassifier(6, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=15, random_state=0),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=12, random_state=0),
    "xgboost": xgboost,
    "lightgbm": lambda: LGBMClassifier(n_estimators=15, num_leaves=6, verbose=-1, n_jobs=1),
}
PROVABLE = TREES | {
    "linear svm": lambda: SVC(kernel="linear"),
    "logistic": LogisticRegression,
    "arec": lambda: ARECClassifier(random_state=0),
}
OTHERS = {
    "rbf": lambda: SVC(C=10),
    "flat rbf": lambda: SVC(C=100, gamma=0.01),
    "poly": lambda: SVC(kernel="poly"),
    "arec rbf": lambda: ARECClassifier("rbf", gamma=0.1, random_state=0),
    "rse rbf": lambda: RandomSubspaceSVC("rbf", gamma=0.1, n_estimators=5, random_state=0),
    "bayes": BernoulliNB,
    "neighbours": KNeighborsClassifier,
}
COSTS = [1, 2, 0.5, 1, 3, 1, 1.5, 1, 1, 2]
WAYS = ["add", "both", "remove", "both", "add", "none", "both", "both", "add", "both"]
THREATS = {
    "free": (None, None),
    "add only": (None, ["add"] * 10),
    "costs": (COSTS, WAYS),
}


def threat_of(costs, ways):
    rules = [{"fixed": True} if way == "none" else {"direction": way} for way in ways or ["both"] * 10]
    priced = {index: rule | {"cost": (costs or [1] * 10)[index]} for index, rule in enumerate(rules)}
    return ThreatModel(priced, blank=False)


def evasion_test(model, malicious=1, tries=1):
    if not isinstance(model, ARECClassifier):
        return lambda rows: model.predict(rows) != malicious
    return lambda rows: 1 - model.detection_chance(rows) ** tries >= 0.5


def check(result, truth, within=0.05):
    assert (result.lower_bound <= truth).all()
    assert (result.hardness >= truth).all()
    np.testing.assert_array_equal(result.hardness[result.exact], truth[result.exact])
    possible = np.isfinite(truth)
    assert result.hardness[possible].sum() <= (1 + within) * truth[possible].sum()


@pytest.fixture
def no_enumeration(monkeypatch):
    """Inputs this small would be settled by enumeration, which would hide the other attacks."""
    monkeypatch.setattr(attacks, "EXHAUSTIVE_TRIALS", 0)


@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize("name", PROVABLE | OTHERS)
def test_default_audit_on_flags(name, threat, no_enumeration):
    X, y = words(1, 260)
    model = (PROVABLE | OTHERS)[name]().fit(X[:200], y[:200])
    truth = brute_force(evasion_test(model), X[200:][y[200:] == 1], [[0, 1]] * 10, *THREATS[threat])
    result = audit(model, X[200:], y[200:], threat_of(*THREATS[threat]), time_limit=120)
    check(result, truth)
    assert result.exact.all() or name in OTHERS


@pytest.mark.parametrize("name", ["rbf", "arec rbf", "neighbours"])
def test_enumeration_settles_small_problems(name):
    X, y = words(2, 240)
    model = OTHERS[name]().fit(X[:200], y[:200])
    result = audit(model, X[200:], y[200:], threat_of(COSTS, WAYS))
    assert result.exact.all()
    check(result, brute_force(evasion_test(model), X[200:][y[200:] == 1], [[0, 1]] * 10, COSTS, WAYS), 0)


@pytest.mark.parametrize("name", ["forest", "xgboost", "arec"])
@pytest.mark.parametrize("threat", ["free", "costs"])
def test_the_milp_alone_finds_the_minimum(name, threat, no_enumeration, monkeypatch):
    for search in ("strategy.attack_greedily", "strategies.banks.BankStrategy.search", "attacks.AttackSuite._query"):
        monkeypatch.setattr(f"stockade.auditing.{search}", lambda *_: None)
    X, y = words(3, 230)
    model = PROVABLE[name]().fit(X[:200], y[:200])
    result = audit(model, X[200:], y[200:], threat_of(*THREATS[threat]), tries=(1,), time_limit=120)
    assert result.exact.all()
    assert set(result.attack) <= {"", "milp", "branch and bound"}
    check(result, brute_force(evasion_test(model), X[200:][y[200:] == 1], [[0, 1]] * 10, *THREATS[threat]), 0)


@pytest.mark.parametrize("attack", ["greedy", "query"])
@pytest.mark.parametrize("name", ["rbf", "forest", "arec"])
def test_single_searches_come_within_five_percent(name, attack):
    X, y = words(4, 260, 14)
    model = (PROVABLE | OTHERS)[name]().fit(X[:200], y[:200])
    truth = brute_force(evasion_test(model), X[200:][y[200:] == 1], [[0, 1]] * 14)
    check(audit(model, X[200:], y[200:], attack=attack, query_budget=600, tries=(1,)), truth)


@pytest.mark.parametrize("malicious", [0, 1])
@pytest.mark.parametrize("direction", ["both", "add"])
@pytest.mark.parametrize("name", [*PROVABLE, "rbf"])
def test_whole_number_features_and_either_class(name, direction, malicious, no_enumeration):
    X, y = blobs(5, 230, 5)
    X = (X * 5).round()
    model = (PROVABLE | OTHERS)[name]()
    if name == "arec":
        model.set_params(pos_label=malicious)
    model.fit(X[:200], y[:200])
    truth = brute_force(
        evasion_test(model, malicious), X[200:][y[200:] == malicious], [range(1, 5)] * 5, None, [direction] * 5
    )
    threat = ThreatModel(range=(1, 4), integer=True, direction=direction, blank=False)  # some rows start outside
    result = audit(model, X[200:], y[200:], threat, pos_label=malicious, time_limit=120)
    check(result, truth)
    assert result.exact.all() or name not in TREES


def test_continuous_trees_are_exact_between_thresholds(no_enumeration):
    X, y = blobs(6, 230, 4)
    model = ensemble.RandomForestClassifier(5, max_leaf_nodes=7, random_state=0).fit(X[:200], y[:200])
    cuts = [
        np.unique([0, 1, *(t for tree in model for t in tree.tree_.threshold[tree.tree_.feature == f])])
        for f in range(4)
    ]
    truth = brute_force(evasion_test(model), X[200:][y[200:] == 1], [(edges[1:] + edges[:-1]) / 2 for edges in cuts])
    result = audit(model, X[200:], y[200:], time_limit=120)
    assert result.exact.all()
    check(result, truth, 0)


def test_a_bank_may_need_a_value_inside_the_range(no_enumeration):
    from dataclasses import replace

    X, y = blobs(0, 60, 6)
    model, weights = ARECClassifier(random_state=0).fit(X, y), np.zeros((3, 6))
    weights[:2, 0], weights[2] = [-1, 1], 1e-3  # two members pass only x0 in [0.61, 0.63]; the third never does
    model.scorer_ = replace(model.scorer_, weights=weights, bias=np.array([0.61, -0.63, 1]))
    result = audit(model, np.full((1, 6), 0.2), [1], query_budget=1)
    assert result.hardness.tolist() == result.lower_bound.tolist() == [1]
    assert 0.61 <= result.evasion(0)[0].after <= 0.63


def test_retries_lower_hardness_as_the_chance_of_evasion_says(no_enumeration):
    X, y = words(7, 240, 14)
    model = ARECClassifier(random_state=0).fit(X[:200], y[:200])
    result = audit(model, X[200:], y[200:], time_limit=120)
    for tries, found in result.tries.items():
        check(found, brute_force(evasion_test(model, tries=tries), X[200:][y[200:] == 1], [[0, 1]] * 14), 0)
    assert list(result.tries) == [1, 10, 100]
    assert result.tries[100].hardness.sum() < result.hardness.sum()


@pytest.mark.parametrize("seed", range(5))
def test_cheapest_cover_with_costs(seed):
    random = np.random.default_rng(seed)
    gains, targets = random.random((30, 9)) * (random.random((30, 9)) < 0.8), random.uniform(0.1, 4, 30)
    costs = random.choice([0.5, 1, 2.5], 9) if seed % 2 else random.uniform(0.2, 3, 9)
    subsets = (np.arange(512)[:, None] >> np.arange(9)) & 1
    least = np.where(subsets @ gains.T >= targets, (subsets @ costs)[:, None], np.inf).min(axis=0)
    chosen, bound = cheapest_cover(gains, costs, targets)
    np.testing.assert_allclose(bound, least)
    np.testing.assert_allclose(np.where((chosen * gains).sum(axis=1) >= targets, chosen @ costs, np.inf), least)
