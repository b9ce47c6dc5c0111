"""Frames as matrices."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stockade import TieredClassifier
from stockade.models.categories import encode_frame

LEVELS = ((), (), ("tcp", "udp"), ("443", "80"), ("False", "True"), ())
COLUMNS = {
    "size": [3, None, 5],
    "dirty": ["1.5", None, "high"],
    "protocol": ["udp", None, "icmp"],
    "port": [80, 443, None],
    "signed": [True, False, True],
    "flag": [False, True, True],
}
EXPECTED = np.array([[3, 1.5, 1, 1, 1, 0], [None, None, None, 0, 0, 1], [5, None, None, None, 1, 1]], float)
FORMS = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "categories": lambda columns: pd.DataFrame(columns).astype({"protocol": "category", "port": "category"}),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_row_is_encoded_alike_on_its_own_and_among_many(form):
    frame = FORMS[form]({name: cells * 20 for name, cells in COLUMNS.items()})
    np.testing.assert_array_equal(encode_frame(frame, LEVELS), np.tile(EXPECTED, (20, 1)))
    for row in range(3):
        np.testing.assert_array_equal(encode_frame(frame[row : row + 1], LEVELS), EXPECTED[row : row + 1])
    assert frame["protocol"][0] == "udp"


@pytest.mark.filterwarnings("ignore:Trees and experts")
def test_one_row_is_still_checked():
    frame = pd.DataFrame({"a": np.arange(20.0), "b": np.arange(20) % 3})
    model = TieredClassifier(max_fpr=0.5, random_state=0).fit(frame, frame["a"] > 9)
    for row, message in [(frame[["b", "a"]], "same order"), (frame[["a"]], "missing"), (frame + np.inf, "infinity")]:
        with pytest.raises(ValueError, match=message):
            model.predict(row[:1])
