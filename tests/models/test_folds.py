import numpy as np

from stockade.models.tiers.folds import ALL_ROWS, Folds

MALICIOUS = np.arange(1000) % 2 == 0
DISTINCT = np.arange(1000, dtype=np.uint64)


def test_uneven_groups_stay_whole_and_give_even_folds():
    senders = np.where(DISTINCT < 200, DISTINCT % 2, DISTINCT)
    folds = Folds.dealt([senders], MALICIOUS, 5, 0)
    assert np.bincount(folds.of_row).tolist() == [200] * 5
    assert len(set(folds.of_row[senders == 0])) == 1


def test_keys_that_would_put_a_class_in_one_fold_give_way_to_the_next():
    one_sender = np.where(MALICIOUS, np.uint64(0), DISTINCT)
    assert np.bincount(Folds.dealt([one_sender, DISTINCT], MALICIOUS, 5, 0).of_row[MALICIOUS]).tolist() == [100] * 5
    assert Folds.dealt([one_sender], MALICIOUS, 5, 0).count == 0


def test_no_sample_is_scored_by_a_fit_that_saw_it_and_none_sees_those_left_out():
    folds = Folds.dealt([DISTINCT], MALICIOUS, 5, 0).without(DISTINCT < 30, MALICIOUS)

    def score(learned, rows):
        return np.c_[rows, np.isin(rows, learned), np.full(len(rows), learned.min())]

    final, scores = folds.cross_fit(folds.learned, score, 1)
    assert final.tolist() == list(range(30, 1000))
    assert scores[:, 0].tolist() == list(range(1000))
    assert not scores[:, 1].any()
    assert scores[:, 2].min() == 30
    assert (folds.held_out_scores(folds.learned, score, 1) == scores).all()


def test_folds_are_given_up_when_what_is_left_of_a_class_lies_in_one():
    folds = Folds.dealt([DISTINCT], MALICIOUS, 5, 0)
    rest = folds.without(MALICIOUS & (folds.of_row > 0), MALICIOUS)
    assert (rest.of_row == ALL_ROWS).all()
    assert len(rest.learned()) == 600
