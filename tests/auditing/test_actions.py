"""Groups that overlap, free columns, mimicry, and threat models from real edits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import stockade
from stockade import StockadeError, ThreatModel, audit

QUICK = {"progress": False, "n_jobs": 1}
NAMES = ["size", "overlay", "sections", "checksum", "imports"]
ONES = pd.DataFrame(np.ones((3, 5), int), columns=NAMES)
ACTIONS = {
    "size": {"group": ["append", "section"]},
    "overlay": {"group": "append"},
    "sections": {"group": "section", "cost": 2},
    "checksum": {"cost": 0},
}


def counting(rows, needed, weights=1.0):
    """A linear model that flags a row whose weighted sum reaches `needed`."""
    model = LogisticRegression().fit(rows, np.arange(len(rows)) % 2)
    model.coef_ = np.broadcast_to(weights, (1, rows.shape[1])).astype(float)
    model.intercept_ = np.array([0.5 - needed])
    return model


@pytest.mark.parametrize(
    ("needed", "cost", "groups"),
    [(5, 0, []), (3, 1, ["append"]), (2, 2, ["append"]), (1, 4, ["append", "section"])],
)
def test_hardness_is_the_cheapest_set_of_actions(needed, cost, groups):
    model = counting(ONES, needed)
    result = audit(model, ONES, [1, 1, 1], ThreatModel(ACTIONS), **QUICK)
    assert result.hardness.tolist() == result.lower_bound.tolist() == [cost] * 3
    assert result.detection_rate == 1
    assert result.groups_of(0) == result.to_dict()["groups"][0] == groups
    assert len(result.evaded_rows()) == 3
    assert not model.predict(result.evaded_rows()).any()
    assert all(f"{name} (100.0%)" in repr(result) for name in groups)


@pytest.mark.filterwarnings("ignore:Column 'free' gives the label away")
def test_training_puts_no_trust_in_a_free_column():
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    rows = pd.DataFrame({name: random.poisson(1 + 4 * y) for name in "abcdef"}).assign(free=y, label=y)
    threat = ThreatModel({"free": {"cost": 0}, "a": {"group": ["g", "h"]}, "b": {"group": "g"}, "c": {"group": "h"}})
    detector = stockade.train(rows, label="label", threat=threat, max_fpr=0.05, random_state=0, n_jobs=1)
    result = audit(detector, rows, **QUICK)
    assert result.proven_after(0) > 0.8
    flagged = rows[y == 1][:20]
    bounds = [verdict.explanation.edits_needed or 0 for verdict in stockade.scan(detector, flagged, explain=True)]
    assert (bounds <= result.hardness[:20]).all()
    assert "1 change for free" in result.threat


def test_text_and_mail_refuse_free_and_shared_features(mail_model, mail):
    with pytest.raises(StockadeError, match="is free or in several groups"):
        audit(mail_model, malicious=mail[0][:2], threat=ThreatModel(cost=0))
    with pytest.raises(StockadeError, match="is free or in several groups"):
        audit(lambda texts: [1.0] * len(texts), ["buy now"], [1], ThreatModel({"text": {"group": ["a", "b"]}}))


def test_mimicry_copies_only_what_the_rules_allow():
    rows = pd.DataFrame(np.repeat([[1] * 5, [0] * 5], 30, axis=0), columns=NAMES)
    y = rows["size"]
    model = counting(rows, 3)
    found = audit(model, rows, y, ThreatModel(ACTIONS), **QUICK).mimicry
    assert found.by_group == {"append": 0, "section": 0}
    assert found.by_share[0.1] == 1 and found.by_share[1] == 0
    assert 0.1 < found.by_share[1 / 3] < 0.6  # of the three edits, `imports` is too little
    only_rising = audit(model, rows, y, ThreatModel(ACTIONS, direction="add"), **QUICK).mimicry
    assert {*only_rising.by_share.values(), *only_rising.by_group.values()} == {1}
    assert audit(model, rows[:30], y[:30], **QUICK).mimicry is None


def test_columns_that_move_together_are_pointed_out():
    random = np.random.default_rng(0)
    y = np.arange(300) % 2
    rows = pd.DataFrame(random.normal(size=(300, 5)) + 4 * y[:, None], columns=NAMES)
    rows["overlay"] = np.exp(rows["size"] / 3)
    rows["sections"] = -rows["size"] + random.normal(size=300) / 10
    result = audit(counting(rows, 2.5, [1, 0, 0, 0, 0]), rows, y, **QUICK)
    assert list(result.mimicry.by_correlated) == [("size", "overlay", "sections")]
    assert result.mimicry.by_correlated["size", "overlay", "sections"] < 0.1
    assert "correlated columns together" in repr(result)
    assert "'size', 'overlay', 'sections'" in repr(result)


BEFORE = pd.DataFrame(
    {"size": [10, 20], "entropy": [5.0, 6.0], "packer": ["no", "upx"], "stamp": [1, 2], "imports": 3, "sha": ["a", "b"]}
)
EDITS = {
    "append": (BEFORE, BEFORE.assign(size=[15, 90], entropy=[4.5, 6.0], sha=["c", "d"])),
    "pack": (BEFORE, BEFORE.assign(size=[11, 20], entropy=[7.0, 7.5], packer="upx", stamp=[1, None]).iloc[:, ::-1]),
}
SHOWN = {
    "size": {"group": ["append", "pack"], "direction": "add"},
    "entropy": {"group": ["append", "pack"], "direction": "both"},
    "packer": {"group": "pack"},
    "stamp": {"group": "pack", "blank": True},
}


def test_real_edits_give_groups_and_directions_and_only_suggest_the_rest(tmp_path):
    threat = ThreatModel.from_edits(EDITS, ignore="sha")
    assert threat.features == SHOWN
    threat.write(tmp_path / "threat.toml")
    assert ThreatModel.read(tmp_path / "threat.toml") == threat
    settings = (tmp_path / "threat.toml").read_text().split("\n\n", 1)[1]
    accepted = ThreatModel.from_toml(settings.replace("# ", "")).features
    assert accepted["imports"] == {"fixed": True}
    assert accepted["size"]["max_change"] == 70


def test_the_command_reads_files(cli):
    arguments = []
    for name, (before, after) in EDITS.items():
        before.to_csv("before.csv", index=False)
        after.to_csv(f"{name}.csv", index=False, sep=";")
        arguments += ["--edit", name, "before.csv", f"{name}.csv"]
    assert cli("threat", *arguments, "--ignore", "sha", "-o", "threat.toml")[0] == 0
    assert ThreatModel.read("threat.toml").features == SHOWN


@pytest.mark.parametrize(
    ("after", "message"), [(BEFORE[:1], "2 rows before and 1 after"), (BEFORE.drop(columns="stamp"), "'stamp'")]
)
def test_tables_that_do_not_match_are_refused(after, message):
    with pytest.raises(StockadeError, match=message):
        ThreatModel.from_edits({"append": (BEFORE, after)})
