"""What an audit says, what it exports, and what its gate decides."""

import json
import mailbox
import pickle
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from lightgbm import LGBMClassifier
from samples import blobs, traffic, words
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import stockade
from stockade import StockadeError, ThreatModel, audit
from stockade.auditing.attacks import Attacker
from stockade.auditing.run import run_audit
from stockade.foreign.target import estimator_target
from stockade.report.result import AuditResult


@pytest.fixture(scope="module")
def detector():
    return stockade.train(traffic(0), label="class", model="svm", random_state=0)


@pytest.mark.parametrize("slip", ["threshold", "zero", "blank"])
def test_a_proof_that_real_edits_beat_is_dropped_for_the_whole_audit(slip):
    """The audit is handed parameters that differ from the real model in one way, as a misreading would."""
    X, y = blobs(0, 200, 12)
    X = 2 * X - 1
    model = LogisticRegression(C=100).fit(X, y)
    threat = ThreatModel(range=(-1, 1), max_change=None if slip == "zero" else 0.3)
    target = estimator_target(model, X, y, threat, None)
    assert run_audit(target, Attacker()).lower_bound.max() > 1
    if slip == "blank":
        target = replace(target, limits=target.limits._replace(blank=np.arange(12) == 3))
        target = replace(target, encoding=replace(target.encoding, apply=lambda rows: np.nan_to_num(rows, nan=0.0)))

    def flags(rows):
        scores = model.decision_function(np.nan_to_num(rows))
        return {"threshold": scores > 3, "zero": rows[:, 3] != 0, "blank": ~np.isnan(rows[:, 3])}[slip] & (scores > 0)

    result = AuditResult.of(run_audit(replace(target, flags=flags), Attacker()))
    assert result.n_refuted
    assert result.lower_bound.max() == 1
    assert "fault in Stockade" in repr(result)


@pytest.mark.parametrize("model", ["hardened", "tiered"])
def test_a_blank_does_not_undo_a_one_way_rule(model):
    random = np.random.default_rng(0)
    y = np.arange(300) % 2
    X = pd.DataFrame(1.0 * (y[:, None] * random.integers(1, 7, (300, 1)) == np.arange(1, 7)), columns=list("abcdef"))
    detector = stockade.train(X.assign(y=y), label="y", model=model, threat=ThreatModel(direction="add"), n_jobs=1)
    proven = audit(detector, X, y).lower_bound > 1
    blanked = X[y == 1].mask(X[y == 1] == 1)
    assert proven.any()
    assert (detector.decision_function(blanked)[proven] > 0).all()


@pytest.mark.parametrize("model", ["hardened", "svm", "arec"])
def test_a_one_way_rule_that_only_the_audit_states_allows_for_blanks(model):
    y = np.arange(300) % 2
    flags = y[:, None] * np.random.default_rng(0).integers(1, 7, (300, 1)) == np.arange(1, 7)
    X = pd.DataFrame(1.0 * flags, columns=list("abcdef"))
    detector = stockade.train(X.assign(y=y), label="y", model=model, random_state=0, n_jobs=1)
    passes_blanked = detector.decision_function(X[y == 1].mask(X[y == 1] == 1)) <= 0
    assert passes_blanked.any()
    result = audit(detector, X, y, ThreatModel(direction="add"))
    assert (result.strongest.hardness[passes_blanked] <= 1).all()
    assert (audit(detector, X, y, ThreatModel(direction="add", blank=False)).hardness[passes_blanked] > 1).any()


def test_guessed_ranges_are_named_beside_the_figure(detector):
    X, y = blobs(1)
    model = LogisticRegression().fit(X, y)
    assert "ranges of 6 columns come from these rows alone" in repr(audit(model, X, y)).split("\n\n")[0]
    assert "these rows alone" not in repr(audit(model, X, y, ThreatModel(range=(0, 1))))
    assert "these rows alone" not in repr(audit(detector, traffic(1, 40)))


def test_a_cost_is_not_called_a_count_and_a_bound_promises_no_evasion(cli, tmp_path):
    traffic(0).to_csv("rows.csv", index=False)
    ThreatModel(cost=2).write("dear.toml")
    cli("train", "rows.csv", "--label", "class", "--model", "svm", "-o", "plain")
    cli("train", "rows.csv", "--label", "class", "--model", "svm", "-o", "dear", "--threat", "dear.toml")
    plain = cli("scan", "plain", "rows.csv", "--explain")[1]
    assert "no guarantee against even one edit" in plain
    assert "one edit can change" not in plain
    dear = cli("scan", "dear", "rows.csv", "--explain")[1]
    assert "cost under 2 in all" in dear
    assert "no 1 edit" not in dear
    assert "after edits costing 2" in cli("audit", "dear", "rows.csv")[1]


@pytest.mark.parametrize("labels", [("normal", "attack"), ("legitimate", "fraud"), ("ham", "spam")])
def test_the_malicious_class_follows_the_labels(labels):
    X, y = words(0)
    named = np.array(labels)[y]
    expected = audit(LogisticRegression().fit(X, y), X, y).hardness.tolist()
    result = audit(LogisticRegression().fit(X, named), X, named)
    assert result.hardness.tolist() == expected
    assert f"malicious ({labels[1]!r})" in repr(result)
    assert audit(LogisticRegression().fit(X, y), X, named).hardness.tolist() == expected


def test_the_headline_and_the_gate_read_the_strongest_attack(mail, mail_model):
    result = audit(mail_model, malicious=mail[0][:20], benign=mail[1][:20])
    cheapest = np.min([found.hardness for found in (result, *result.variants.values())], axis=0)
    assert result.strongest.hardness.tolist() == cheapest.tolist()
    assert result.strongest.proven_median < result.proven_median
    assert f"{result.strongest.detection_after(10):.1%} of malicious messages after 10" in repr(result)
    bar = result.strongest.proven_median + 1
    assert audit(mail_model, malicious=mail[0][:20], min_hardness=bar).gate_failures


def test_evaded_mail_is_written_as_an_mbox_that_passes(mail, mail_model, tmp_path):
    result = audit(mail_model, malicious=mail[0][:8], evasions=tmp_path / "evaded")
    assert len(mailbox.mbox(tmp_path / "evaded")) == len(result.strongest.evaded) > 0
    assert set(stockade.load(mail_model).predict(tmp_path / "evaded")) == {"benign"}


@pytest.mark.parametrize("form", [pd.DataFrame, polars.from_pandas, pyarrow.table])
def test_a_detectors_evaded_rows_are_whole_rows_in_the_form_of_x(detector, form):
    rows = traffic(1, 60).assign(note="kept").set_axis(range(100, 160))
    X = form(rows if form is pd.DataFrame else rows.reset_index(drop=True))
    result = audit(detector, X)
    edited = result.evaded_rows()
    assert type(edited) is type(X)
    assert set(detector.predict(edited)) == {"benign"}
    before = rows.iloc[result.rows[result.evaded]]
    after = edited if form is pd.DataFrame else edited.to_pandas().set_axis(before.index)
    assert (before != after).sum(axis=1).tolist() == result.hardness[result.evaded].tolist()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, pd.DataFrame])
def test_an_estimators_evaded_rows_survive_pickling(form):
    X, y = words(1, 80)
    model = LogisticRegression().fit(form(X), y)
    result = pickle.loads(pickle.dumps(audit(model, form(X), y)))
    edited = result.evaded_rows()
    assert type(edited) is type(form(X))
    assert not model.predict(edited).any()
    changes = sparse.csr_matrix(edited).toarray() != X[result.rows[result.evaded]]
    assert changes.sum(axis=1).tolist() == result.hardness[result.evaded].tolist()
    assert audit(model, form(X), y, ThreatModel(fixed=True)).evaded_rows().shape == (0, 10)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_boosters_file_from_the_command_line(cli, name):
    rows = traffic(0).drop(columns="protocol")
    X = rows.drop(columns="class")
    model = LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1).fit(X, rows["class"] == "malicious")
    model.booster_.save_model("model.txt")
    family = np.where(rows["signed"], "smurf", "neptune")
    rows["class"] = np.where(rows["class"] == "benign", "normal", family)
    rows.assign(id=[f"flow {number}" for number in rows.index]).to_csv("rows.csv", index=False)
    options = ["model.txt", "rows.csv", "--label", "class", "--threshold", 0.6]
    status, output, _ = cli("audit", *options, "--evasions", name, "--json")
    record = json.loads(output)
    edited = pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)
    assert status == 0
    assert record["detection_rate"] == (model.predict_proba(X[rows["class"] != "normal"])[:, 1] >= 0.6).mean()
    assert {name: own["n_malicious"] for name, own in record["families"].items()} == (
        rows["class"].value_counts().drop("normal").to_dict()
    )
    assert list(edited) == [*rows, "id"]
    assert len(edited) == np.count_nonzero(record["hardness"])
    assert (model.predict_proba(edited[list(X)].astype(float))[:, 1] < 0.6).all()
    assert "also an input" in cli("audit", *options, "--evasions", "rows.csv")[2]


def test_a_baseline_fails_the_gate_only_on_a_real_regression():
    X, y = words(2, 1500, 40, 0.25)
    train = slice(0, 1000)
    test = slice(1000, None)
    old = LogisticRegression().fit(X[train], y[train])
    retrained = LogisticRegression().fit(X[20:1000], y[20:1000])
    weaker = LogisticRegression(solver="liblinear").fit(X[train] * (np.arange(40) < 8), y[train])
    same = audit(old, X[test], y[test], baseline=old)
    assert not same.baseline.difference.any()
    assert not audit(retrained, X[test], y[test], baseline=old).gate_failures
    assert not audit(old, X[test], y[test], baseline=weaker).gate_failures
    # A lower threshold makes the weaker model look the harder one, until the false positives are matched.
    worse = audit(weaker, X[test], y[test], baseline=old, threshold=0.1)
    assert worse.baseline.old.false_positive_rate == pytest.approx(worse.false_positive_rate, abs=0.005)
    assert "where the baseline catches" in worse.gate_failures[0]
    with pytest.raises(StockadeError, match="add benign"):
        audit(old, X[y == 1], y[y == 1], baseline=old)


def test_a_baseline_from_the_command_line(cli):
    traffic(0, 600).to_csv("train.csv", index=False)
    traffic(1, 600).to_csv("new.csv", index=False)
    cli("train", "train.csv", "--label", "class", "--model", "svm", "-o", "old")
    ignored = ["--ignore", "protocol", "--ignore", "bytes", "--ignore", "logins"]
    cli("train", "train.csv", "--label", "class", "--model", "svm", "-o", "worse", *ignored)
    assert cli("audit", "old", "new.csv", "--baseline", "old")[0] == 0
    status, output, messages = cli("audit", "worse", "new.csv", "--baseline", "old", "--report", "report.html")
    assert status == 1
    assert "a regression" in output
    assert "Gate failed" in messages


@pytest.mark.parametrize("is_bank", [False, True], ids=["forest", "bank"])
def test_a_slow_machine_gives_the_same_answer(is_bank, monkeypatch):
    X, y = words(3, 260, 80, 0.25)
    model = stockade.ARECClassifier(random_state=0) if is_bank else RandomForestClassifier(20, random_state=0)
    model.fit(X[:200], y[:200])
    options = {"time_limit": 0.001, "tries": (1,), "progress": False}
    usual = audit(model, X[200:], y[200:], **options)
    ticks = iter(range(0, 10**12, 1000))
    for clock in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(time, clock, lambda: next(ticks))
    slow = audit(model, X[200:], y[200:], **options)
    assert slow.lower_bound.tolist() == usual.lower_bound.tolist()
    assert slow.hardness.tolist() == usual.hardness.tolist()
    assert not (is_bank and usual.exact.all())  # so the budget did run out


def test_a_validity_function_rules_out_impossible_rows(detector):
    rows = traffic(1, 80)
    rows = rows[(rows["protocol"] != "tcp") | (rows["bytes"] >= 100)]

    def valid(X):
        return (X["protocol"] != "tcp") | (X["bytes"] >= 100)

    assert valid(audit(detector, rows, valid=valid).evaded_rows()).all()
    assert not valid(audit(detector, rows).evaded_rows()).all()
    with pytest.raises(StockadeError, match="True or False for each"):
        audit(detector, rows, valid=lambda X: True)
    with pytest.raises(StockadeError, match="before any edit"):
        audit(detector, rows, valid=lambda X: X["bytes"] < 100)
