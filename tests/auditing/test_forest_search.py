"""The branch and bound, against brute force on small forests and a mixed-integer program on a larger one."""

import itertools

import numba
import numpy as np
import pytest
from lightgbm import LGBMClassifier
from numba.extending import is_jitted
from scipy.optimize import Bounds, LinearConstraint, milp

from stockade import ThreatModel, audit
from stockade.auditing.ledger import Ledger
from stockade.auditing.strategy import Effort, target_strategy
from stockade.auditing.trees import probe, problem, rehearsal, search, splits
from stockade.auditing.trees import strategy as forest_strategy
from stockade.foreign.target import estimator_target

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def searched(model, rows, threat=None, seconds=60.0):
    """The ledger after the strategy alone, with no help from the other attacks."""
    target = estimator_target(model, rows, np.ones(len(rows), int), threat, None)
    ledger = Ledger(rows, target.flags(rows), target.limits, target.evades)
    target_strategy(target).settle(ledger, Effort(200, seconds, np.random.default_rng(0), lambda done: None))
    return ledger


def random_rule(random, categorical):
    rule = {"cost": float(random.choice([1, 1, 2, 0.5, np.pi / 2])), "blank": bool(random.random() < 0.4)}
    if random.random() < 0.4:
        rule |= {"group": "together", "cost": 1.5}
    if not categorical:
        rule |= {"range": (0, int(random.integers(2, 5))), "integer": True}
        rule["direction"] = str(random.choice(["both", "both", "add", "remove"]))
        if random.random() < 0.3:
            rule["max_change"] = int(random.integers(1, 3))
    return {"fixed": True} if random.random() < 0.1 else rule


def cheapest_by_the_rules(row, passing, rules):
    cost = np.zeros(len(passing))
    in_group = np.zeros(len(passing), bool)
    for before, after, rule in zip(row, passing.T, rules, strict=True):
        same = (after == before) | (np.isnan(after) & np.isnan(before))
        step = after - before
        barred = np.isnan(after - before) & (not rule.get("blank")) | rule.get("fixed", False)
        barred |= (after > rule.get("range", (0, 4))[1]) | (np.abs(step) > rule.get("max_change", 9))
        barred |= {"add": step < 0, "remove": step > 0}.get(rule.get("direction"), False)
        cost += np.where(same, 0, np.where(barred, np.inf, 0 if "group" in rule else rule.get("cost", 1)))
        in_group |= ~same & ("group" in rule)
    return (cost + 1.5 * in_group).min(initial=np.inf)


@pytest.mark.parametrize("seed", range(40))
def test_random_forests_and_threat_models_against_brute_force(seed):
    random = np.random.default_rng(seed)
    X = random.integers(0, 5, (500, 5)) * 1.0
    X[random.random(X.shape) < 0.1] = np.nan
    effects = random.normal(size=(5, 6))[np.arange(5), np.nan_to_num(X, nan=5).astype(int)]
    y = effects.sum(axis=1) + effects[:, 0] * effects[:, 1] + random.normal(size=500) / 2
    settings = {"zero_as_missing": seed % 3 == 0, "min_child_samples": 5, "min_data_per_group": 5, "cat_smooth": 1}
    model = LGBMClassifier(n_estimators=15, num_leaves=9, learning_rate=0.4, verbose=-1, n_jobs=1, **settings)
    model.fit(X, y > np.quantile(y, 0.15), categorical_feature=[4])
    rules = [random_rule(random, feature == 4) for feature in range(5)]
    every = np.array(list(itertools.product([0, 1, 2, 3, 4, np.nan], repeat=5)))
    passing = every[~model.predict(every)]

    ledger = searched(model, X[:40], ThreatModel(dict(enumerate(rules))))
    truth = [cheapest_by_the_rules(row, passing, rules) for row in X[:40]]
    np.testing.assert_allclose(ledger.cost, truth)
    np.testing.assert_allclose(ledger.lower, truth)


def fewest_edits_by_milp(model, row):
    """Kantchelian, Tygar and Joseph's program, from LightGBM's own dump. A variable for each test and each leaf."""
    tests = {}
    leaves = []

    def walk(node, tree, path):
        if "leaf_value" in node:
            leaves.append((tree, node["leaf_value"], path))
            return
        test = tests.setdefault((node["split_feature"], node["threshold"]), len(tests))
        walk(node["left_child"], tree, [*path, (test, 0)])
        walk(node["right_child"], tree, [*path, (test, 1)])

    for tree, dumped in enumerate(model.booster_.dump_model()["tree_info"]):
        walk(dumped["tree_structure"], tree, [])
    unit = np.eye(len(tests) + len(leaves) + len(row))
    passed, reached, edited = np.split(unit, [len(tests), len(tests) + len(leaves)])
    rules = [(np.array([value for _, value, _ in leaves]) @ reached, -np.inf, 0)]
    beneath = {}
    for leaf, (tree, _, path) in enumerate(leaves):
        for key in [(tree,), *((tree, *step) for step in path)]:
            beneath.setdefault(key, []).append(leaf)
    for (_, *step), own in beneath.items():
        flow = reached[own].sum(axis=0)
        if not step:
            rules.append((flow, 1, 1))
        else:
            rules.append((flow - passed[step[0]], -1, 0) if step[1] else (flow + passed[step[0]], 0, 1))
    for lower, higher in itertools.pairwise(sorted(tests)):
        if lower[0] == higher[0]:
            rules.append((passed[tests[lower]] - passed[tests[higher]], 0, 1))
    for (feature, threshold), test in tests.items():
        above = row[feature] > threshold
        rules.append((edited[feature] + passed[test], 1, 2) if above else (edited[feature] - passed[test], 0, 1))
    constraint = LinearConstraint(*map(np.array, zip(*rules, strict=True)))
    return milp(edited.sum(axis=0), constraints=constraint, integrality=passed.sum(axis=0), bounds=Bounds(0, 1)).fun


@pytest.fixture(scope="module")
def wide():
    X = np.random.default_rng(0).normal(size=(2000, 14)).round(1)
    y = X[:, :7].clip(-0.5, 0.5).sum(axis=1) + np.cos(2 * X[:, 7:]).sum(axis=1) / 2 > -0.8
    model = LGBMClassifier(n_estimators=25, num_leaves=7, max_bin=15, learning_rate=0.3, verbose=-1, n_jobs=1).fit(X, y)
    return model, X[np.argsort(-model.predict(X, raw_score=True))[:800:100]]


def test_against_a_mixed_integer_program(wide):
    model, rows = wide
    ledger = searched(model, rows)
    assert ledger.cost.max() >= 4
    np.testing.assert_allclose(ledger.cost, [fewest_edits_by_milp(model, row) for row in rows], atol=1e-4)
    assert not len(ledger.open)


def test_a_stack_that_has_to_grow_finds_the_same(wide, monkeypatch):
    roomy = searched(*wide)
    monkeypatch.setattr(search, "FIRST_DEPTH", 1)
    cramped = searched(*wide)
    np.testing.assert_array_equal(cramped.cost, roomy.cost)
    np.testing.assert_array_equal(cramped.lower, roomy.lower)


def test_the_rehearsal_calls_the_loops_as_a_real_audit_does(wide, monkeypatch):
    calls = []

    def watched(loop):
        def call(*arguments):
            calls.append((loop.__name__, tuple(map(numba.typeof, arguments))))
            return loop(*arguments)

        return call

    for module in (probe, problem, search, splits):
        for name, loop in list(vars(module).items()):
            if is_jitted(loop):
                monkeypatch.setattr(module, name, watched(loop))
    rehearsal.rehearse()
    rehearsed = set(calls)
    calls.clear()
    model, rows = wide
    monkeypatch.setattr(forest_strategy, "QUICK_WORK_PER_NODE", 0)  # so that the greedy attack has rows left
    audit(model, rows[:3], np.ones(3, int), progress=False)
    assert set(calls) == rehearsed


def test_too_little_work_leaves_true_bounds(wide, monkeypatch):
    model, rows = wide
    truth = searched(model, rows).cost
    monkeypatch.setattr(forest_strategy, "QUICK_WORK_PER_NODE", 0)
    starved = searched(model, rows, seconds=20_000 / forest_strategy.WORK_PER_SECOND)
    assert len(starved.open)
    assert starved.lower.max() > 1
    assert (starved.lower <= truth).all()
    assert (starved.cost >= truth).all()
