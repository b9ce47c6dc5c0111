"""Dates, groups and weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import traffic

import stockade
from stockade import StockadeError
from stockade.api.measuring import at_false_positive_rate, audit_detector
from stockade.detector.sources import Sources
from stockade.formats.table.dates import dates_in, holds_dates
from stockade.formats.table.table import Table
from stockade.kinds.table.kind import TABLE
from stockade.models.training_set import TrainingSet
from stockade.report.comparison import FIGURES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAME = traffic(0, 400)
DAYS = pd.Series(pd.Timestamp("2025-11-20") + pd.to_timedelta(np.random.default_rng(0).integers(0, 90, 400), "D"))
PATTERNS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%d.%m.%y %H:%M",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%d %b %Y",
    "%m/%d/%Y %I:%M:%S %p",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S+02:00",
    "%Y-%m-%d %H:%M:%S UTC",
    "%a, %d %b %Y %H:%M:%S -0500",
    "%a %b %d %H:%M:%S %Y",
    "[%d/%b/%Y:%H:%M:%S +0000]",
    "%Y%m%d",
    "%Y%m%dT%H%M%S",
    "%Y年%m月%d日",
]
SPELLINGS = {pattern: DAYS.dt.strftime(pattern) for pattern in PATTERNS} | {
    "timestamps": DAYS,
    "zoned": DAYS.dt.tz_localize("UTC"),
    "dates": DAYS.dt.date,
    "unix": (DAYS - pd.Timestamp(0)).dt.total_seconds(),
    "spreadsheet": (DAYS - pd.Timestamp("1899-12-30")).dt.days,
}


def examples_of(frame, **options):
    return TABLE.read_examples(Sources.of({"tables": [frame], "label": "class", **options}))


def split(frame, by_date=False, seed=0, **options):
    parts = examples_of(frame, **options).hold_out(0.25, seed, by_date)
    return [frame.iloc[part.table.row - 1] for part in parts]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_date_is_recognised_and_put_in_order(spelling):
    table = Table.from_python({"date": SPELLINGS[spelling]})
    assert holds_dates(table, 0)
    np.testing.assert_array_equal(pd.Series(dates_in(table, 0)).rank(), DAYS.rank())


@pytest.mark.parametrize(
    "cells", [["1.2.10", "2.10.11"], ["10.1.20.25"], ["1/2"], ["may", "march"], [1.7e9], ["12:30"]]
)
def test_what_is_no_date(cells):
    assert not holds_dates(Table.from_python({"version": cells}), 0)


def test_an_unclear_order_of_day_and_month_is_refused_only_where_it_matters():
    with pytest.raises(StockadeError, match="day or the month first"):
        dates_in(Table.from_python({"day": ["01/02/2026", "02/01/2026"]}), 0)
    assert np.diff(dates_in(Table.from_python({"day": ["01/02/2026", "03/02/2026"]}), 0)) > 0


def test_a_split_by_date_cuts_at_one_moment():
    frame = FRAME.assign(seen=SPELLINGS["%d/%m/%Y"])
    train, test = split(frame, by_date=True)
    assert DAYS[train.index].max() < DAYS[test.index].min()
    assert 85 < len(test) < 115
    assert "seen" not in stockade.train(frame, label="class", model="svm").recipe.names


def test_several_columns_of_dates_need_the_users_word():
    frame = FRAME.assign(seen=DAYS, closed=DAYS[::-1].to_numpy())
    with pytest.raises(StockadeError, match="'seen', 'closed' hold dates"):
        split(frame, by_date=True)
    train, test = split(frame, by_date=True, date="closed")
    assert train["closed"].max() < test["closed"].min()


@pytest.mark.parametrize("by_date", [False, True])
@pytest.mark.parametrize("n_groups", [6, 60])
def test_a_group_stays_on_one_side(by_date, n_groups):
    frame = FRAME.assign(seen=DAYS, campaign=[f"c{day}" for day in DAYS.rank(method="first") * n_groups // 401])
    train, test = split(frame, by_date, group="campaign")
    assert set(train["campaign"]).isdisjoint(test["campaign"])
    assert 50 < len(test) < 150


def test_groups_that_cannot_be_split_are_refused():
    with pytest.raises(StockadeError, match="2 groups cannot be split"):
        split(FRAME.assign(campaign=FRAME["class"]), group="campaign")


@pytest.mark.parametrize("n_groups", [3, 40])
def test_groups_hold_in_the_inner_folds(n_groups, monkeypatch):
    dealt = []
    held_out_shares = TrainingSet.held_out_shares

    def recorded(rows, *arguments):
        dealt.append((rows.first_row, held_out_shares(rows, *arguments)))
        return dealt[-1][1]

    monkeypatch.setattr(TrainingSet, "held_out_shares", recorded)
    campaign = np.arange(400) % n_groups
    detector = stockade.train(FRAME.assign(campaign=campaign), label="class", group="campaign", model="hardened")
    assert dealt and "campaign" not in detector.recipe.names
    for origin, shares in dealt:
        assert all(set(campaign[origin[share > 0]]).isdisjoint(campaign[origin[share == 0]]) for share in shares)


def test_a_weight_counts_as_that_many_rows():
    frame = (FRAME.iloc[:, :4] > FRAME.iloc[:, :4].mean()).assign(**{"class": FRAME["class"]})
    counts = np.where(frame["class"] == "malicious", 5, np.arange(400) % 2)
    weighted = stockade.train(frame.assign(count=counts), label="class", weight="count", model="svm")
    repeated = stockade.train(frame.loc[frame.index.repeat(counts)], label="class", model="svm")
    plain = stockade.train(frame, label="class", model="svm")
    np.testing.assert_allclose(weighted.decision_function(frame), repeated.decision_function(frame), atol=1e-6)
    assert not np.allclose(weighted.decision_function(frame), plain.decision_function(frame), atol=1e-2)


def test_held_out_figures_count_a_weight_as_that_many_rows():
    counts = np.random.default_rng(0).choice([1, 2, 20], 400)
    frame = FRAME.assign(count=counts)
    detector = stockade.train(frame, label="class", weight="count", model="svm", holdout=0.3, random_state=0)
    examples = TABLE.read_examples(Sources([frame], label="class", weight="count"))
    _, held = examples.hold_out(0.3, 0)
    repeated = replace(held.take(np.repeat(np.arange(len(held)), held.weights.astype(int))), weights=None)
    expected = audit_detector(detector, repeated)
    for figure in (*FIGURES, "proven_median", "roc"):
        np.testing.assert_allclose(getattr(detector.held_out, figure), getattr(expected, figure))
    assert detector.held_out.strongest.detection_after(1) == pytest.approx(expected.detection_after(1))
    assert detector.held_out.accuracy != audit_detector(detector, replace(held, weights=None)).accuracy
    moved = [at_false_positive_rate(detector, own, 0.1).decision_function(FRAME) for own in (held, repeated)]
    np.testing.assert_allclose(*moved)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "protocol"}, "X:1 has the weight"),
        ({"group": "class"}, "another use"),
        ({"date": "nothing"}, "no column 'nothing' for --date"),
        ({"split": "date", "holdout": 0.2}, "Name it with --date"),
        ({"split": "date", "holdout": 0.2, "date": "protocol"}, "few dates"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(StockadeError, match=message):
        stockade.train(FRAME, label="class", **options)
