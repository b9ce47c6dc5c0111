import numpy as np
import pytest
from scipy import sparse

from stockade import ARECClassifier, HardenedSVC, StockadeError, ThreatModel
from stockade.core.threats.columns import Columns
from stockade.core.threats.model import SETTINGS

X = np.array([[0, 0.2, 5, 1], [1, 0.7, 9, 1]])
COLUMNS = Columns.seen_in(X, ["flag", "Rate", "count[0]", "count_b"])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_default_ranges(form):
    mixed, unit = Columns.seen_in(form(X)), Columns.seen_in(form(X[:, :2]))
    assert (mixed.lower.tolist(), mixed.upper.tolist()) == ([0, 0.2, 5, 0], [1, 0.7, 9, 1])
    assert mixed.integer.tolist() == [True, False, False, True]
    assert (unit.lower.tolist(), unit.upper.tolist()) == ([0, 0], [1, 1])


def test_names_beat_patterns_which_beat_the_default():
    rules = {
        "count[0]": {"cost": 5, "range": (0.5, 3.5), "integer": True},
        "COUNT*": {"cost": 2, "direction": "remove"},
        "rate": {"fixed": True},
    }
    limits = ThreatModel(rules | {0: {"direction": "both"}}, direction="add").resolve(COLUMNS)
    assert limits.cost.tolist() == [1, 1, 5, 2]
    assert limits.rises.tolist() == [True, False, False, False]
    assert limits.falls.tolist() == [True, False, True, True]
    assert (limits.lower[2], limits.upper[2]) == (1, 3)


def test_steps_blanks_and_groups():
    rules = {"count*": {"group": "counts", "max_change": "25%"}, "count_b": {"cost": 3}, "rate": {"blank": True}}
    threat = ThreatModel(rules, max_change=0.1)
    limits = threat.resolve(COLUMNS)
    low, high = limits.reach(np.array([1, 0.25, 8, np.nan]))
    assert low.tolist() == pytest.approx([1, 0.2, 6, 0])
    assert high.tolist() == pytest.approx([1, 0.35, 9, 1])
    assert limits.blank.tolist() == [False, True, False, False]
    assert limits.cost_of(np.array([[1, 1, 0, 0], [0, 0, 1, 0], [1, 0, 1, 1]], bool)).tolist() == [2, 3, 4]
    assert ThreatModel.from_toml(threat.to_toml()) == threat


@pytest.mark.parametrize("learner", [HardenedSVC, ARECClassifier])
def test_training_leans_on_what_the_attacker_can_hardly_move(learner):
    """Both halves of the columns tell the same. The rules make the first half the safer one."""
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = np.clip(0.35 + 0.3 * y[:, None] + random.normal(0, 0.15, (400, 8)), 0, 1)
    short_steps = ThreatModel({column: {"max_change": 0.05} for column in range(4)})
    one_group = ThreatModel({column: {"group": "together"} for column in range(4, 8)})
    for threat in (short_steps, one_group):
        weights = np.abs(learner(threat=threat, random_state=0, n_jobs=1).fit(X, y).scorer_.weights).mean(axis=0)
        assert weights[:4].sum() > 1.5 * weights[4:].sum()


def test_a_file_round_trips(tmp_path):
    threat = ThreatModel({'odd "name".x\n': {"range": (0, 2), "integer": True}, "b*": {"fixed": True}}, cost=2)
    threat.write(tmp_path / "threat.toml")
    assert ThreatModel.read(tmp_path / "threat.toml") == threat != ThreatModel()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[features.size]\ncost = 1", "'size' matches no feature"),
        ("[features.flag]\nrange = [3, 1]", "'flag'.*reversed"),
        ("[features.flag]\nrange = [0, inf]", "'flag'.*finite"),
        ("[features.flag]\ncost = -1", "'flag'.*above zero"),
        ("[features.flag]\ncost = nan", "'flag'.*above zero"),
        ("[features.flag]\nfixed = 'no'", "'flag'.*true or false"),
        ("[features.flag]\nfixd = true", "'flag'.*'fixd'"),
        ("[default]\ndirection = 'up'", "'default'.*'add'"),
        ("[features.flag]\nmax_change = 0", "'flag'.*above zero"),
        ("[features.flag]\nmax_change = '20'", "'flag'.*20%"),
        ("[features.flag]\ngroup = [3]", "'flag'.*use a name"),
        ("[features.flag]\nblank = 1", "'flag'.*true or false"),
        ("[features]\nflag = 1", "'flag' must be a table"),
        ("direction = 'add'", r"under \[default\]"),
        ("a = [" * 5000, "not valid TOML"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_entry_is_named(text, message):
    with pytest.raises(StockadeError, match=message):
        ThreatModel.from_toml(text).resolve(COLUMNS)


def test_random_files_are_accepted_or_refused_cleanly():
    random, outcomes = np.random.default_rng(0), set()
    heads = [
        "[default]",
        "[features]",
        "[features.flag]",
        '[features."*"]',
        "[[features]]",
        "[features.flag.x]",
        '[features."[z-a"]',
        "[features.3]",
    ]
    values = [
        "1",
        "-1",
        "1e999",
        "9" * 400,
        "true",
        "'add'",
        "[0, 1]",
        "[0.2, 0.4]",
        "[1]",
        "[[0], [1]]",
        "{}",
        "['a', 'b']",
        "1979-05-27",
        "'20%'",
    ]
    for _ in range(3000):
        lines = [
            random.choice(heads),
            *(f"{random.choice(SETTINGS)} = {random.choice(values)}" for _ in range(2)),
        ]
        try:
            limits = ThreatModel.from_toml("\n".join(lines)).resolve(COLUMNS)
            assert (limits.cost > 0).all()
            assert (limits.lower <= limits.upper).all()
            outcomes.add("accepted")
        except StockadeError:
            outcomes.add("refused")
    assert outcomes == {"accepted", "refused"}
