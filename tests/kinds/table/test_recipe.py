import numpy as np
import pytest
from samples import traffic

from stockade import StockadeError
from stockade.formats.table.table import Table
from stockade.kinds.table.fitting import fit_recipe
from stockade.kinds.table.roles import giveaways, looks_like_identifier


def fitted(frame):
    return fit_recipe(
        Table.from_python(frame), (frame["class"] == "malicious").to_numpy(), [list(frame).index("class")]
    )


def encode(recipe, frame, notes=None):
    return recipe.encode(recipe.values(Table.from_python(frame), notes))


def test_ranks_keep_order_and_bound_any_edit():
    frame = traffic(0)
    recipe = fitted(frame)
    ranks = encode(recipe, frame)[:, 0]
    np.testing.assert_allclose(ranks, frame["bytes"].rank(pct=True), atol=0.03)
    assert (np.diff(ranks[np.argsort(frame["bytes"])]) >= 0).all()
    assert encode(recipe, frame[:2].assign(bytes=[1e30, -1e30]))[:, 0].tolist() == [1, 0]


def test_gaps_and_unseen_categories_look_like_a_typical_malicious_row():
    frame = traffic(1).assign(empty=np.nan)
    recipe, bad, notes = fitted(frame), frame[frame["class"] == "malicious"], []
    odd = frame[:2].assign(logins=["", "1(1)"], protocol=[None, "sctp"])
    typical = odd.assign(logins=bad["logins"].quantile(interpolation="higher"), protocol=bad["protocol"].mode()[0])
    np.testing.assert_array_equal(encode(recipe, odd, notes), encode(recipe, typical))
    assert notes == [
        "Column 'logins': 1 cell is not a number and counts as missing: '1(1)' at X:2",
        "Column 'protocol' of X has categories that training lacked: 'sctp'.",
        "X has blanks in a column that had none in training: 'protocol'. Verdicts there are less sure.",
    ]


def test_dirty_cells_do_not_make_a_column_categorical():
    frame = traffic(2).astype(object)
    frame.loc[:30, "bytes"] = "oops"
    assert fitted(frame).columns.categorical.tolist() == [False, False, False, False, True]


def test_rare_categories_are_pooled():
    frame = traffic(3, 2000).assign(protocol=[f"p{n % 150}" for n in range(2000)])
    recipe = fitted(frame)
    assert encode(recipe, frame).shape == (2000, 4 + 101)
    assert encode(recipe, frame[:1].assign(protocol="new"))[0, -1] == 1


def test_columns_are_matched_by_name_or_else_by_position():
    frame = traffic(4)
    recipe = fitted(frame[["class", *frame.columns[:-1]]])
    expected = encode(recipe, frame)
    np.testing.assert_array_equal(
        encode(recipe, frame.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)), expected
    )
    np.testing.assert_array_equal(encode(recipe, frame.to_numpy()[:, :-1]), expected)
    with pytest.raises(StockadeError, match="check the columns' order"):
        encode(recipe, frame.to_numpy()[:, -2::-1], [])
    with pytest.raises(StockadeError, match="same columns in the same order"):
        encode(recipe, frame.to_numpy()[:, :3])


def test_identifiers_and_giveaways():
    frame, random = traffic(5), np.random.default_rng(0)
    suspects = {
        "file": [f"{n:x}.pdf" for n in range(400)],
        "row": range(400),
        "SampleId": random.integers(1e9, size=400),
    }
    table = Table.from_python(frame.assign(**suspects, size=random.integers(1e9, size=400), ratio=random.random(400)))
    assert [name for index, name in enumerate(table.names) if looks_like_identifier(table, index)] == list(suspects)
    malicious = (frame["class"] == "malicious").to_numpy()
    values = np.column_stack(
        [frame["bytes"], random.random(400) - malicious, np.where(malicious, 1, 2 * random.integers(2, size=400))]
    )
    assert giveaways(values, np.array([False, False, True]), malicious) == [1, 2]
