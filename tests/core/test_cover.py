import numpy as np
import pytest

from stockade.core.threats.cover import greedy_cover
from stockade.papers.arec.search.cover import cover_row


def literal_cover(gains, costs, target):
    made = []
    for edit in sorted(range(len(gains)), key=lambda edit: -gains[edit] / costs[edit]):
        if gains[made].sum() < target:
            made.append(edit)
    return made if gains[made].sum() >= target else None


@pytest.mark.parametrize("prices", [[1], [2], [0.5, 1, 4]])
def test_both_forms_of_the_greedy_cover_follow_the_rule(prices):
    random = np.random.default_rng(0)
    gains = random.integers(0, 4, (200, 7)) * 1.0
    costs = random.choice(prices, 7) * 1.0
    targets = random.integers(-1, 16, 200) * 1.0
    chosen, spent = greedy_cover(gains, costs, targets)
    order = np.empty(7, np.int64)
    for row, target in enumerate(targets):
        made = literal_cover(gains[row], costs, target)
        count, gained, _ = cover_row(gains[row], costs, target, np.empty(7), order)
        assert (order[:count].tolist() if gained >= target else None) == made
        assert np.flatnonzero(chosen[row]).tolist() == sorted(made or [])
        assert spent[row] == (np.inf if made is None else costs[made].sum())
