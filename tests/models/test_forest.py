import subprocess
import sys

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse

from stockade.core.archive import Archive
from stockade.foreign.models import read_scorer
from stockade.models.scorer_registry import restore_scorer, store_scorer


@pytest.fixture(scope="module", params=[4, 200], ids=["swept", "walked"])
def fitted(request):
    random = np.random.default_rng(0)
    X = random.integers(0, 9, (1500, 5)) * (random.random((1500, 5)) < 0.8) * 1.0
    y = (X[:, 0] % 3 == 1) ^ (X[:, 1] > 4) ^ (random.random(1500) < 0.2)
    X[random.random(X.shape) < 0.05] = np.nan
    model = LGBMClassifier(n_estimators=6, num_leaves=request.param, min_child_samples=1, verbose=-1, n_jobs=1)
    model.fit(X, y, categorical_feature=[0])
    return read_scorer(model, X), X, model.predict(X, raw_score=True)


def stored(forest):
    archive = Archive()
    store_scorer(forest, archive)
    return archive


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_both_routes_give_lightgbms_scores_to_the_bit(fitted, form):
    forest, X, expected = fitted
    assert forest._numpy_sums(form(X)).tolist() == expected.tolist()
    assert forest._compiled_sums(form(X)).tolist() == expected.tolist()
    assert forest._compiled_sums(form(X[:3])).tolist() == expected[:3].tolist()
    assert forest.scores(form(X[:0])).shape == (0,)


def test_a_restored_forest_scores_the_same(fitted):
    forest, X, expected = fitted
    restored = restore_scorer(stored(forest.with_threshold(0.5)), 5)
    assert restored.scores(X).tolist() == (expected - 0.5).tolist()
    with pytest.raises(ValueError, match="5 columns"):
        restored.scores(X[:, :4])


def test_a_damaged_forest_is_refused_or_still_a_forest(fitted):
    forest, X, _ = fitted
    random = np.random.default_rng(1)
    refused = 0
    for _ in range(300):
        archive = stored(forest)
        name = random.choice(["roots", "column", "children", "first_cut"])
        damaged = archive.arrays[name] = archive.arrays[name].copy()
        damaged.flat[random.integers(damaged.size)] = random.choice([-2, -1, 0, 1, 5, 7, 2**62, -(2**63)])
        try:
            restored = restore_scorer(archive, 5)
        except ValueError:
            refused += 1
        else:
            assert restored._numpy_sums(X[:20]).tolist() == restored._compiled_sums(X[:20]).tolist()
    assert refused > 150


def test_one_row_loads_no_heavy_library(fitted, tmp_path):
    forest, _, _ = fitted
    stored(forest).write(tmp_path / "forest")
    program = """
import sys, numpy
from stockade.core.archive import Archive
from stockade.models.scorer_registry import restore_scorer
print(restore_scorer(Archive.read(open(sys.argv[1], "rb")), 5).scores(numpy.ones((1, 5)))[0])
assert not {"numba", "scipy", "sklearn", "lightgbm"} & set(sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "forest"])
    assert float(printed) == forest.scores(np.ones((1, 5)))[0]
