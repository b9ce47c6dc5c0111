"""Bounds and attacks on experts and tiers, beside a search of every allowed row."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import sparse

from stockade import ThreatModel, TieredClassifier
from stockade.auditing.attacks import Attacker
from stockade.auditing.run import run_audit
from stockade.auditing.search.encoding import Encoding
from stockade.auditing.strategy import Effort, proven_bounds, target_strategy
from stockade.auditing.target import Target
from stockade.core.archive import Archive
from stockade.models.experts.drops import largest_drops
from stockade.models.experts.scorer import UNIT, Experts
from stockade.models.experts.shapes import edit_costs

THREATS = {
    "two-way": ThreatModel(integer=True),
    "one-way": ThreatModel(
        {"x[01]": {"direction": "add"}, 2: {"direction": "remove"}, 3: {"fixed": True}}, integer=True
    ),
    "costs": ThreatModel({0: {"cost": 2.5}, 1: {"cost": 0.5}, 2: {"range": (1, 3)}}, integer=True),
    "groups": ThreatModel({"x[01]": {"group": "pair"}, 3: {"blank": True}}, integer=True),
    "steps": ThreatModel({"x[0-3]": {"max_change": 1}}, integer=True),
}
EVERY_ROW = np.array(list(product([0, 1, 2, 3, 4, np.nan], repeat=5)))


def counts(seed, rows=1600):
    """Four counts, one of them sometimes blank, and a category."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.5
    X = 1.0 * random.binomial(4, np.where(y[:, None], [0.8, 0.8, 0.2, 0.75, 0.7], [0.2, 0.25, 0.8, 0.3, 0.3]))
    X[random.random(rows) < 0.05, 1] = np.nan
    return X, y


@pytest.fixture(scope="module", params=THREATS)
def trained(request):
    threat = THREATS[request.param]
    model = TieredClassifier(threat, 0.03, categorical_features=[4], random_state=0, n_jobs=1).fit(*counts(0))
    return model, threat.resolve(model.columns_)


def target_of(scorer, model, limits):
    X, y = counts(1, 80)
    flags = lambda rows: scorer.scores(rows) > 0  # noqa: E731
    return Target("tiers", X[y], y[y], model.columns_, limits, flags, core=scorer, encoding=Encoding.identity(5))


def least_costs(target):
    passing = EVERY_ROW[~target.flags(EVERY_ROW)]
    costs = []
    for row in target.values:
        differs = ~np.isclose(passing, row, equal_nan=True)
        allowed = (~differs | target.limits.permits(slice(None), np.tile(row, (len(passing), 1)), passing)).all(axis=1)
        costs.append(target.limits.cost_of(differs[allowed]).min(initial=np.inf))
    return np.array(costs)


@pytest.mark.parametrize("part", ["whole", "hard"])
def test_bounds_and_audits_agree_with_brute_force(trained, part):
    model, limits = trained
    target = target_of(model.scorer_ if part == "whole" else model.scorer_["hard"].scorer, model, limits)
    truth = least_costs(target)
    bounds = proven_bounds(target, target.values)
    assert (bounds <= truth).all() and np.mean(bounds == truth) > 0.5
    result = run_audit(target, Attacker())
    assert not result.n_refuted
    np.testing.assert_array_equal(result.hardness, truth)
    np.testing.assert_array_equal(result.lower_bound, truth)


def test_the_program_alone_settles_a_bank_of_random_experts(trained):
    model, limits = trained
    hard = model.scorer_["hard"].scorer
    points = np.random.default_rng(0).integers(0, 1024, (len(hard.points), 12), np.int32)
    experts = replace(hard, points=points, bias=np.full(12, -3.0))
    target = target_of(experts, model, limits)
    strategy = target_strategy(target)
    ledger = strategy.own_ledger(target.values)
    strategy.settle(ledger, Effort(200, 1000.0, np.random.default_rng(0), lambda done: None))
    np.testing.assert_array_equal([ledger.cost, ledger.lower], [least_costs(target)] * 2)


def test_no_edit_takes_more_from_an_expert_than_it_costs(trained):
    model, limits = trained
    experts = model.scorer_["hard"].scorer
    assert experts.n_experts > 1
    rows = np.repeat(np.arange(5.0), 5).reshape(5, 5).repeat(experts.n_experts, axis=0)
    rows[:, 2] = rows[:, 2].clip(limits.lower[2], limits.upper[2])
    drops = largest_drops(experts, rows, np.tile(np.arange(experts.n_experts), 5), limits)
    assert (drops <= edit_costs(limits) + UNIT).all()
    assert (drops / edit_costs(limits)).max() > 0.9


def test_every_route_gives_the_literal_score(trained, monkeypatch):
    experts = trained[0].scorer_["hard"].scorer
    bins = experts.bins
    X = np.r_[EVERY_ROW[::37], bins.cuts[:, None].repeat(5, axis=1), np.full((1, 5), -1e300)]

    def literal(row):
        total = experts.bias.copy()
        for place, cell in enumerate(row[bins.columns]):
            cuts = bins.cuts[bins.first_cut[place] : bins.first_cut[place + 1]]
            total += UNIT * experts.points[bins.first[place] + (len(cuts) + 1 if np.isnan(cell) else sum(cell > cuts))]
        return total.max()

    archive = Archive()
    experts.store(archive)
    compiled = experts.scores(X)
    np.testing.assert_allclose(compiled, list(map(literal, X)), atol=1e-9)
    np.testing.assert_array_equal(experts.scores(sparse.csr_array(X)), compiled)
    monkeypatch.setattr(Experts, "_worth_compiling", lambda *_: False)
    np.testing.assert_array_equal(Experts.restore(archive, 5).scores(sparse.csr_array(X)), compiled)
    archive.arrays["first_cut"] = archive.arrays["first_cut"] + 1
    with pytest.raises(ValueError, match="cuts"):
        Experts.restore(archive, 5)
