"""Each selector against its definition, written out slowly or worked on paper."""

from collections import Counter

import numpy as np
import pytest
from samples import blobs
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.svm import SVC

from stockade import instance_selection as selection
from stockade.papers.selectors import drop, neighbours


def kept(selector, X, y):
    return selector.fit(np.reshape(X, (len(y), -1)), y).sample_indices_.tolist()


def literal_drop(X, y, version, k=3):
    distances, alive = cdist(X, X), set(range(len(y)))
    by_distance = [[j for j in np.argsort(row) if j != i] for i, row in enumerate(distances)]

    def nearest(row, rows, count):
        return [j for j in by_distance[row] if j in rows][:count]

    def right(row, rows):
        votes = Counter(y[nearest(row, rows, k)]).most_common(1)
        return bool(votes) and votes[0][0] == y[row]

    def sweep(sign):
        enemy = {i: min((distances[i, j] for j in alive if y[j] != y[i]), default=np.inf) for i in sorted(alive)}
        for row in sorted(enemy, key=lambda i: sign * enemy[i]):
            associates = [i for i in range(len(y)) if row in nearest(i, alive, k + 1)]
            if sum(right(i, alive - {row}) - int(right(i, alive)) for i in associates) >= 0:
                alive.remove(row)
        return len(alive) < len(enemy)

    if version == 3:
        alive = {row for row in alive if right(row, alive)}
        sweep(-1)
    else:
        sweep(1)
        while sweep(-1):
            pass
    return sorted(alive)


@pytest.mark.parametrize("spare", [0, 60])
@pytest.mark.parametrize("version", [3, 5])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_drop(n_classes, version, spare, monkeypatch):
    monkeypatch.setattr(drop, "SPARE_NEIGHBOURS", spare)
    X, y = make_blobs(110, 3, centers=n_classes, cluster_std=5, random_state=1)
    assert kept(getattr(selection, f"DROP{version}")(), X, y) == literal_drop(X, y, version)


@pytest.mark.parametrize("version", [3, 5])
@pytest.mark.parametrize("seed", range(4))
def test_rows_that_sleep_through_stages_change_nothing(seed, version, monkeypatch):
    monkeypatch.setattr(drop, "LAST_STAGE_ROWS", 7)
    monkeypatch.setattr(drop, "SPARE_NEIGHBOURS", 6)
    X, y = make_blobs(100, 10, centers=2 + seed % 2, cluster_std=6 + seed, random_state=seed)
    assert kept(getattr(selection, f"DROP{version}")(), X, y) == literal_drop(X, y, version)


@pytest.mark.parametrize("version", [3, 5])
@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
def test_sleep_is_safe_for_any_vote_when_enemies_come_and_go(k, version, monkeypatch):
    for name, value in {"LAST_STAGE_ROWS": 9, "STAGE_SAMPLE": 6, "SPARE_NEIGHBOURS": 3, "REVIEW_AFTER": 0}.items():
        monkeypatch.setattr(drop, name, value)
    monkeypatch.setattr(neighbours, "TREE_ROWS", 30)
    X, y = make_moons(130, noise=0.3, random_state=k)
    assert kept(getattr(selection, f"DROP{version}")(k), X, y) == literal_drop(X, y, version, k)


def test_eisa():
    X, y = blobs(0, 150)
    distances = cdist(X, X)
    winner = Counter(distances.argmax(axis=1)).most_common(1)[0][0]
    assert kept(selection.EISA(70), X, y) == sorted(np.argsort(distances[winner])[:70])


def test_neighbour_scores():
    X, y = blobs(1, 120)
    squared, gifts = cdist(X, X, "sqeuclidean"), []
    for giver in range(120):
        enemies = [j for j in np.argsort(squared[giver])[1:11] if y[j] != y[giver]]
        gifts += [(j, squared[giver, j] - squared[giver, enemies[0]]) for j in enemies]
    decay = np.mean([excess for _, excess in gifts])
    scores = np.array(
        [np.mean([np.exp(-excess / decay) for j, excess in gifts if j == row] or 0) for row in range(120)]
    )
    selector = selection.NeighborBoundarySelector(40, k=10).fit(X, y)
    np.testing.assert_allclose(selector.scores_, scores)
    assert scores[selector.sample_indices_].min() == pytest.approx(np.sort(scores)[-40])


def test_clustering_on_paper():
    # The malicious centre is 2.5: its outermost rows, 0 and 6, stay, with the four benign rows nearest to it.
    X, y = [0, 1, 2, 2.5, 3.5, 6, -9, -3, 7, 8, 9, 20], [1] * 6 + [0] * 6
    assert kept(selection.ClusterBoundarySelector(n_clusters=1), X, y) == [0, 5, 7, 8, 9, 10]
    assert kept(selection.ClusterBoundarySelector(n_clusters=1, pos_label=0), X, 1 - np.array(y)) == [0, 5, 7, 8, 9, 10]


def test_psc_on_paper():
    # The pure cluster keeps its middle, 101. In the mixed one both minority rows face 3, which faces 5.
    assert kept(selection.PSC(2, random_state=0), [0, 1, 3, 5, 6, 100, 101, 103], [0, 0, 0, 1, 1, 0, 0, 0]) == [2, 3, 6]


def test_pocnn_on_paper():
    # The larger class's mean is 5.2, so the first pair is 5 and 3. Beyond their bisector, 7 and 10 pair up.
    assert kept(selection.POCNN(), [0, 1, 3, 5, 7, 10, 12], [0, 0, 0, 1, 1, 0, 0]) == [2, 3, 4, 5]


@pytest.mark.parametrize("rho", [0, 0.9])
def test_gcnn(rho):
    X, y = make_moons(150, noise=0.12, random_state=0)
    distances, random = cdist(X, X), np.random.default_rng(np.random.RandomState(0).randint(2**31))
    margin, order = rho * distances[y == 0][:, y == 1].min(), np.argsort(random.random(150))
    queues, prototypes = [[row for row in order if y[row] == label] for label in (0, 1)], []

    def absorbed(row):
        own, enemy = (
            min((distances[row, p] for p in prototypes if (y[p] == y[row]) == same), default=np.inf)
            for same in (True, False)
        )
        return row in prototypes or (own < np.inf and enemy - own > margin)

    while added := [row for queue in queues for row in [row for row in queue if not absorbed(row)][:1]]:
        for row in added:
            place = queues[y[row]].index(row) + 1
            queues[y[row]] = queues[y[row]][place:] + queues[y[row]][:place]
        prototypes += added
    assert kept(selection.GCNN(rho, random_state=0), X, y) == sorted(prototypes)


def test_a_firefly_move_on_paper():
    # With no noise or decay a dim mask lands on the bright one, and each of its ones survives with chance tanh(1).
    masks = np.array([np.ones(20_000, bool), np.arange(20_000) % 2 == 0])
    selector = selection.FireflySelector(alpha=0, gamma=0, n_generations=1)
    selector._fly(masks, lambda firefly, _: firefly, np.random.default_rng(0))
    assert not masks[0, 1::2].any()
    assert masks[0, ::2].mean() == pytest.approx(np.tanh(1), abs=0.015)


def test_the_papers_fitness_is_blind_and_ours_is_not():
    X, y = make_moons(1000, noise=0.2, random_state=0)
    blind = selection.FireflySelector(random_state=0)
    assert kept(blind, X, y) == kept(blind, X[::-1] * 7, y)
    assert blind.fitness_ > 70

    def accuracy(fitness):
        selectors = [selection.FireflySelector(mask_size=24, fitness=fitness, random_state=seed) for seed in range(5)]
        return np.mean([SVC(C=10).fit(*selector.fit_resample(X, y)).score(X, y) for selector in selectors])

    assert accuracy("accuracy") > accuracy("reduction") + 0.03


def test_ffa_clus_picks_among_the_clustered_rows():
    X, y = make_blobs(400, centers=[[0, 0], [9, 9], [0, 9], [9, 0]], random_state=0)
    pool = set(kept(selection.ClusterBoundarySelector(random_state=0), X, y > 0))
    assert set(kept(selection.FireflyClusterSelector(random_state=0), X, y > 0)) < pool | set(np.flatnonzero(y == 0))


def test_margin_rows_give_the_full_svm():
    X, y = make_moons(6000, noise=0.2, random_state=0)
    rows, labels = selection.MarginSelector(gamma=1, random_state=0).fit_resample(X, y)
    assert len(labels) < 1200
    np.testing.assert_allclose(
        SVC(gamma=1).fit(rows, labels).decision_function(X), SVC(gamma=1).fit(X, y).decision_function(X), atol=0.05
    )
    assert SVC(gamma=1).fit(*selection.MarginSelector(150, gamma=1).fit_resample(X, y)).score(X, y) > 0.95


def test_random_rows_are_stratified():
    assert selection.RandomSelector(50).fit_resample(np.zeros((1000, 1)), np.arange(1000) < 100)[1].sum() == 5
