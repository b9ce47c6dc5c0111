import numpy as np
import pytest
from samples import words
from scipy import sparse, stats

from stockade.core.hashing import hash_rows
from stockade.core.splits import hold_out
from stockade.models.banks.scorer import LinearScorer
from stockade.models.banks.vote import Vote

ROWS = ((np.arange(1 << 15)[:, None] >> np.arange(15)) & 1).astype(float)


@pytest.mark.parametrize("unit", [1.0, 2.0, 0.5, 1e-3])
def test_distinct_rows_hash_apart_and_forms_agree(unit):
    hashes = hash_rows(ROWS * unit)
    assert len(np.unique(hashes)) == len(ROWS)
    for form in (sparse.csr_array(ROWS * unit), np.asfortranarray(np.where(ROWS, unit, -0.0))):
        assert (hash_rows(form) == hashes).all()


def test_every_set_of_voters_is_equally_likely_and_any_edit_draws_again():
    voters = np.sort(Vote(3, b"key").draw(ROWS, 7))
    assert (np.diff(voters) > 0).all()
    counts = np.unique(voters, axis=0, return_counts=True)[1]
    assert len(counts) == 35
    assert stats.chisquare(counts).pvalue > 0.001
    for other in (voters[np.arange(len(ROWS)) ^ 4], np.sort(Vote(3, b"other").draw(ROWS, 7))):
        assert (other == voters).all(axis=1).mean() == pytest.approx(1 / 35, abs=0.005)


def test_the_verdict_is_the_drawn_majority_alone_or_in_a_batch():
    random, vote = np.random.default_rng(0), Vote(5, b"key")
    scorer, X = LinearScorer(weights=random.normal(size=(9, 15)), bias=np.zeros(9), vote=vote), ROWS[::97]
    majority = (np.take_along_axis(scorer.member_scores(X), vote.draw(X, 9), axis=1) > 0).sum(axis=1) >= 3
    assert ((scorer.scores(X) > 0) == majority).all()
    assert [scorer.scores(row[None])[0] > 0 for row in X] == majority.tolist()
    np.testing.assert_allclose(scorer.scores(sparse.csr_array(X)), scorer.scores(X))


def test_the_chance_of_evasion_is_hypergeometric():
    vote = Vote(3, b"")
    np.testing.assert_allclose(vote.evasion_chances(100), stats.hypergeom.sf(1, 100, np.arange(101), 3), atol=1e-12)
    assert [vote.members_to_fool(100, tries) for tries in (1, 10, 100)] == [50, 17, 6]
    assert vote.members_to_fool(3, 100) == 2


def test_equal_rows_stay_on_one_side_of_a_split():
    X, y = words(0, 2000, 9)
    hashes = hash_rows(X)
    held = hold_out(hashes, y == 1, 0.25, 0)
    assert not np.intersect1d(hashes[held], hashes[~held]).size
    assert len(np.unique(hashes[held])) / len(np.unique(hashes)) == pytest.approx(0.25, abs=0.01)
