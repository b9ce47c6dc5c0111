"""`benchmarks/soundness.py` runs the same check on many more seeds."""

import pytest
from setups import check_model

pytest.importorskip("xgboost")


@pytest.mark.parametrize("first_seed", [0, 16, 1138])
def test_no_bound_is_false_and_every_evasion_is_real(first_seed):
    outcomes = [(seed, found) for seed in range(first_seed, first_seed + 16) for found in check_model(seed, 4)]
    assert [
        (seed, found) for seed, found in outcomes if found.n_false_bounds or found.n_false_evasions or found.n_faults
    ] == []
    # An audit that proved nothing would pass the check above.
    n_rows = sum(found.n_rows for _, found in outcomes)
    assert sum(found.n_exact for _, found in outcomes) > 0.75 * n_rows
    assert sum(found.n_claims for _, found in outcomes) > 0.15 * n_rows
