"""The feature search against Algorithm 1 written out with one SVC for each candidate and fold."""

import numpy as np
import pytest
from samples import blobs, words
from sklearn.svm import SVC

from stockade import AdversarialFeatureSelector, ARECClassifier, ThreatModel, audit
from stockade.core.kernels import Kernel
from stockade.core.threats.columns import Columns
from stockade.models.training_set import Task, TrainingSet
from stockade.papers.arec.search import criterion
from stockade.papers.arec.search.stepwise import SearchSettings, StepwiseSearch, feature_order

SETTINGS = {
    "linear": (Kernel("linear"), 1.0),
    "rbf": (Kernel("rbf", 0.2), 10.0),
    "gentle rbf": (Kernel("rbf", 0.05), 30.0),
}


@pytest.fixture(params=[1, 99], ids=["pivoting", "SMO alone"])
def either_solver(request, monkeypatch):
    monkeypatch.setattr("stockade.papers.arec.search.subset.PIVOTING_PAYS_FROM", request.param)


def edits_to_evade(svm, row, rises, falls):
    if svm.kernel == "linear":
        slopes = svm.coef_[0]
    else:
        offsets = svm.support_vectors_ - row
        slopes = (svm.dual_coef_[0] * np.exp(-svm.gamma * (offsets**2).sum(axis=1))) @ offsets
    goal = np.where(slopes > 0, np.where(falls, 0, row), np.where(rises, 1, row))
    order = np.argsort(-np.abs(slopes * (goal - row) if svm.kernel == "linear" else slopes))
    path = [row]
    for feature in order[(goal != row)[order]]:
        path.append(np.where(np.arange(len(row)) == feature, goal, path[-1]))
    evaded = svm.decision_function(path) <= 0
    return evaded.argmax() if evaded.any() else len(row)


def literal_terms(task, subset, kernel, C):
    X, y, terms = task.rows.X[:, subset], task.rows.signs, []
    for held in task.rows.held_out_shares(5, task.seed) > 0:
        svm = SVC(kernel=kernel.name, C=C, gamma=kernel.gamma, tol=1e-5).fit(X[~held], y[~held])
        edits = [
            edits_to_evade(svm, row, task.limits.rises[subset], task.limits.falls[subset]) for row in X[held & (y > 0)]
        ]
        terms.append([svm.score(X[held], y[held]), np.mean(edits)])
    return np.mean(terms, axis=0)


def literal_order(task, kernel, C, backward):
    everything, taken = set(range(task.limits.n_features)), []
    while len(taken) < len(everything) - backward:
        candidates = sorted(everything - set(taken))
        subsets = [sorted(everything - {*taken, k}) if backward else [*taken, k] for k in candidates]
        G, S = np.transpose([literal_terms(task, subset, kernel, C) for subset in subsets])
        taken.append(candidates[np.argmax(G + 0.5 * S / S.max() if S.max() else G)])
    return [*(everything - set(taken)), *taken[::-1]] if backward else taken


def task_of(X, y, threat=None):
    rows = TrainingSet.merged(X, y == 1, np.ones(len(y)))
    return Task(rows, (threat or ThreatModel()).resolve(Columns.seen_in(X)), np.ones(X.shape[1]), 0)


@pytest.mark.parametrize("kernel", SETTINGS)
@pytest.mark.parametrize(
    ("seed", "backward", "threat"), [(0, False, None), (1, True, None), (2, False, ThreatModel(direction="add"))]
)
def test_exact_search_equals_the_literal_algorithm(kernel, seed, backward, threat, monkeypatch):
    monkeypatch.setattr("stockade.papers.arec.search.subset.PIVOTING_PAYS_FROM", 3)
    task = task_of(*blobs(seed, 100, 6), threat)
    settings = SearchSettings(*SETTINGS[kernel], 0.5, None, backward, 5)
    assert feature_order(task, settings, 6 - backward, 2).tolist() == literal_order(task, *SETTINGS[kernel], backward)


@pytest.mark.parametrize("kernel", SETTINGS)
def test_both_terms_match_for_every_candidate(kernel, either_solver):
    task = task_of(*blobs(3, 120, 7), ThreatModel({1: {"fixed": True}, 2: {"direction": "remove"}}))
    search = StepwiseSearch(task, SearchSettings(*SETTINGS[kernel], 0.5, None, False, 5), map)
    taken = [search.step(1)[0] for _ in range(3)]
    candidates = np.setdiff1d(range(7), taken)
    expected = [literal_terms(task, [*taken, k], *SETTINGS[kernel]) for k in candidates]
    np.testing.assert_allclose(search.terms(candidates).T, expected, atol=0.02)


def test_changing_a_category_is_one_edit():
    limits = task_of(*words(0, 20, 4)).limits
    limits = limits._replace(first=np.array([0, 3, 4]), rises=np.ones(2, bool), falls=np.ones(2, bool), cost=np.ones(2))
    subset = criterion._subset(np.ones(2, bool), -1, limits)
    steps, gains = np.empty(4), np.empty(4)
    criterion._best_moves(np.array([2.0, -1, 0.5, 1]), np.array([1.0, 0, 0, 1]), subset, steps, gains)
    assert gains.tolist() == [0, 3, 0, 1]
    assert steps.tolist() == [-1, 1, 0, -1]


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_shortlist_holds_better_candidates_than_chance(direction, monkeypatch):
    # Many scores here are 0 at the optimum, where the last digits decide. So one solver scores all candidates.
    monkeypatch.setattr("stockade.papers.arec.search.subset.PIVOTING_PAYS_FROM", 99)
    ranks = []
    for seed in range(4):
        settings = SearchSettings(Kernel(), 1.0, 0.5, 3, direction == "backward", 5)
        search = StepwiseSearch(task_of(*words(seed, 600, 30, 0.2)), settings, map)
        for _ in range(12):
            candidates = np.flatnonzero(search.selected == settings.backward)
            accuracy, hardness = search.terms(candidates)
            merits = accuracy + 0.5 * hardness / hardness.max()
            ranks.append((merits > merits[candidates == search.step(1)[0]]).mean())
    assert np.mean(ranks) < 0.12  # the best of three at random would give 0.25


def test_security_weight_buys_hardness():
    def hardness(weight):
        found = []
        for seed in range(3):
            X, y = words(seed, 900, 30, 0.2)
            X[:, :2] = np.random.default_rng(seed).random((900, 2)) < np.where(y, 0.9, 0.02)[:, None]
            kept = (
                AdversarialFeatureSelector(security_weight=weight, random_state=0).fit(X[:600], y[:600]).get_support()
            )
            svm = SVC(kernel="linear").fit(X[:600, kept], y[:600])
            found.append(audit(svm, X[600:, kept], y[600:]).mean_over_detected)
        return np.mean(found)

    assert hardness(2.0) > 1.15 * hardness(0.0)


def test_the_bank_is_an_svm_on_every_prefix_longer_than_half():
    X, y = blobs(0, 150, 7)
    model = ARECClassifier("rbf", random_state=0).fit(X, y)
    prefixes = [model.feature_order_[:size] for size in range(4, 8)]
    expected = [SVC(C=100, gamma=0.01).fit(X[:, kept], y).decision_function(X[:, kept]) for kept in prefixes]
    np.testing.assert_allclose(model.scorer_.member_scores(X).T, expected, atol=0.02)
