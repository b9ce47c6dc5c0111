"""A row's score depends on no other row and on no unused column."""

import numpy as np
import pandas as pd
import pytest

import stockade
from stockade import StockadeError
from stockade.formats.table import decoding
from stockade.instance_selection import RandomSelector

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_random = np.random.default_rng(0)
_malicious = _random.random(200) < 0.5
FRAME = pd.DataFrame(
    {
        "rate": (_random.uniform(1, 6, 200) + 3 * _malicious).round(3),
        "bytes": _random.integers(500, 60_000, 200) + 20_000 * _malicious,
        "protocol": _random.choice(["tcp", "udp"], 200),
        "class": _malicious.astype(int),
    }
)


def grouped(frame, mark):
    return frame.assign(bytes=[f"{count:,}".replace(",", mark) for count in frame["bytes"]])


SPELLINGS = {
    "plain": lambda frame: frame.to_csv(index=False),
    "a comment": lambda frame: frame.assign(comment=["1,2"] + [""] * (len(frame) - 1)).to_csv(index=False),
    "ports": lambda frame: frame.assign(ports="80,81").to_csv(index=False),
    "thousands commas": lambda frame: grouped(frame, ",").to_csv(index=False),
    "three decimals": lambda frame: frame.astype({"bytes": float}).to_csv(index=False, float_format="%.3f"),
    "decimal commas": lambda frame: frame.to_csv(index=False, sep=";", decimal=","),
    "and thousands points": lambda frame: grouped(frame, ".").to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: frame.to_csv(index=False, decimal=","),
}


@pytest.fixture(scope="module")
def detector():
    return stockade.train(FRAME, label="class", model="svm")


@pytest.fixture
def scores(tmp_path):
    def call(detector, text):
        (tmp_path / "new.csv").write_text(text)
        return detector.decision_function(tmp_path / "new.csv")

    return call


@pytest.mark.parametrize("trained_on", ["plain", "a comment", "thousands commas", "and thousands points"])
def test_every_spelling_gives_the_same_scores_row_by_row(detector, scores, tmp_path, trained_on):
    (tmp_path / "train.csv").write_text(SPELLINGS[trained_on](FRAME))
    ignored = ["comment"] if trained_on == "a comment" else []
    stockade.train(tmp_path / "train.csv", label="class", model="svm", ignore=ignored, output=tmp_path / "model")
    loaded = stockade.load(tmp_path / "model")
    expected = detector.decision_function(FRAME)
    # That model has learned that a point groups digits.
    unsuited = ["three decimals"] if trained_on == "and thousands points" else []
    for name in SPELLINGS.keys() - unsuited:
        np.testing.assert_allclose(scores(loaded, SPELLINGS[name](FRAME)), expected, atol=1e-9, err_msg=name)
        np.testing.assert_allclose(scores(loaded, SPELLINGS[name](FRAME[:1])), expected[:1], atol=1e-9, err_msg=name)


@pytest.mark.parametrize("separator", ",;")
def test_whole_numbers_with_three_decimals_keep_their_point(scores, tmp_path, separator):
    frame = FRAME.assign(bytes=(FRAME["bytes"] // 20).astype(float))
    text = frame.to_csv(index=False, sep=separator, float_format="%.3f")
    (tmp_path / "train.csv").write_text(text)
    trained = stockade.train(tmp_path / "train.csv", label="class", model="svm")
    np.testing.assert_allclose(scores(trained, text), trained.decision_function(frame), atol=1e-9)


def test_odd_cells_change_only_their_own_rows(detector, scores):
    odd = FRAME.astype({"rate": object})
    odd.loc[:4, "rate"] = ["Infinity", "-inf", "1e999", "7,5", "high"]
    plain = FRAME.copy()
    plain.loc[:4, "rate"] = [FRAME["rate"].max(), FRAME["rate"].min(), FRAME["rate"].max(), 7.5, np.nan]
    expected = detector.decision_function(plain)
    np.testing.assert_allclose(scores(detector, odd.to_csv(index=False)), expected, atol=1e-9)
    np.testing.assert_allclose(
        [detector.decision_function(row)[0] for row in odd.to_dict("records")], expected, atol=1e-9
    )


def test_a_scan_on_threads_keeps_the_order_and_the_scores(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 300)
    FRAME.to_csv(tmp_path / "new.csv", index=False)
    alone, threaded = (list(stockade.scan(detector, tmp_path / "new.csv", n_jobs=n_jobs)) for n_jobs in (1, 3))
    assert threaded == alone
    assert [verdict.source.rpartition(":")[2] for verdict in threaded] == [str(row) for row in range(1, 201)]


def test_infinity_in_training_is_the_columns_extreme():
    extreme = FRAME.copy()
    extreme.loc[:9, "rate"] = FRAME["rate"][10:].max()
    infinite = extreme.copy()
    infinite.loc[:9, "rate"] = np.inf
    first, second = (stockade.train(frame, label="class", model="svm") for frame in (extreme, infinite))
    np.testing.assert_array_equal(first.decision_function(FRAME), second.decision_function(FRAME))


@pytest.mark.parametrize(("column", "cell"), [("rate", ""), ("rate", "high"), ("protocol", "")])
def test_a_needed_column_without_any_usable_value_is_an_error(detector, scores, monkeypatch, column, cell):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 500)
    empty = FRAME.assign(**{column: cell})
    with pytest.raises(StockadeError, match=f"no usable value in the column '{column}'"):
        scores(detector, empty.to_csv(index=False))
    assert len(scores(detector, pd.concat([empty, FRAME[:1]]).to_csv(index=False))) == 201


def test_json_may_leave_out_a_field_that_was_often_blank(scores):
    frame = FRAME.assign(rate=FRAME["rate"].where(FRAME.index % 3 == 0))
    detector = stockade.train(frame, label="class", model="svm")
    lines = frame.drop(columns="rate").to_json(orient="records", lines=True)
    np.testing.assert_allclose(scores(detector, lines), detector.decision_function(frame.assign(rate=np.nan)))


def test_random_selection_takes_text_and_blanks():
    frame = FRAME.assign(rate=FRAME["rate"].where(FRAME.index % 3 == 0))
    rows, _ = RandomSelector(20, random_state=0).fit_resample(frame, frame["class"])
    pd.testing.assert_frame_equal(rows, frame.loc[rows.index])
    assert len(rows) == 20
