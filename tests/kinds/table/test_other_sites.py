"""Blank columns, drift, and adapting a model to another site's rows."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest

import stockade
from stockade import StockadeError, ThreatModel
from stockade.api.adapt import adapt
from stockade.cli.main import run
from stockade.kinds.table.detector import DriftWatch

NAMES = ["bytes", "logins", "errors", "hosts", "ports", "files"]


def site_rows(seed, count, malicious_share=0.4, backup_share=0.0):
    """A site's backups are benign, and look like attacks in all but one column."""
    chance = np.random.default_rng(seed)
    sort = chance.choice(3, count, p=[1 - malicious_share - backup_share, malicious_share, backup_share])
    centres = np.array([[0, 0, 0, 0, 0, 0], [3, 3, 3, 3, 3, 3], [3, 3, 3, 3, 3, -6]])
    frame = pd.DataFrame((centres[sort] + chance.normal(size=(count, 6))).round(2), columns=NAMES)
    return frame.assign(protocol=chance.choice(["tcp", "udp"], count), label=np.where(sort == 1, "attack", "normal"))


TRAINING = site_rows(0, 600)
LOCAL = site_rows(1, 500, 0.04, 0.25)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    TRAINING.to_csv(folder / "training.csv", index=False)
    LOCAL.drop(columns="label").to_csv(folder / "local.csv", index=False)
    stockade.train(TRAINING, label="label", max_fpr=0.02, output=folder / "model", n_jobs=1)
    return folder


@pytest.fixture(scope="module")
def detector(folder):
    return stockade.load(folder / "model")


@pytest.fixture(scope="module")
def adapted(detector):
    asked = []

    def ask(rows):
        asked.extend(rows)
        return LOCAL["label"].to_numpy()[rows] == "attack"

    return adapt(detector, TRAINING, LOCAL.drop(columns="label"), ask, n_jobs=1), asked


def scanned(detector, rows):
    """The verdicts, and the notes as one text."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        verdicts = list(stockade.scan(detector, rows, n_jobs=1))
    return verdicts, " ".join(str(note.message) for note in heard)


def flagged_shares(detector, frame):
    flagged = np.array([verdict.verdict != "benign" for verdict in scanned(detector, frame)[0]])
    return [flagged[frame["label"] == label].mean() for label in ("normal", "attack")]


def test_a_file_with_a_blank_column_is_judged_by_the_rest(detector, tmp_path):
    frame = site_rows(2, 150).assign(logins=np.nan)
    frame.loc[3, "protocol"] = "sctp"
    frame.to_csv(tmp_path / "new.csv", index=False)
    verdicts, notes = scanned(detector, tmp_path / "new.csv")
    assert np.mean([verdict.verdict == "malicious" for verdict in verdicts] == (frame["label"] == "attack")) > 0.93
    assert "has blanks in a column that had none in training: 'logins'" in notes
    assert "categories that training lacked: 'sctp'" in notes


def test_a_row_that_lacks_most_columns_is_unreadable(detector):
    frame = site_rows(3, 2, 0)
    frame.loc[1, NAMES[:5]] = np.nan
    (whole, lacking), _ = scanned(detector, frame)
    assert (whole.verdict, lacking.verdict) == ("benign", "unreadable")
    assert "'bytes', 'logins'" in lacking.reason


def test_a_blank_undoes_no_one_way_rule_of_a_linear_model(tmp_path):
    threat = ThreatModel({"bytes": {"direction": "add"}})
    stockade.train(TRAINING[["bytes", "label"]], label="label", model="hardened", threat=threat, output=tmp_path / "m")
    recipe = stockade.load(tmp_path / "m").recipe
    assert recipe.fill[0] == TRAINING["bytes"].max() > recipe.typical[0]
    stockade.train(TRAINING[[*NAMES, "label"]], label="label", model="svm", threat=threat, output=tmp_path / "m")
    rows = site_rows(4, 150, 1).assign(bytes=np.nan)
    rows[NAMES[1:]] *= np.linspace(0, 0.6, 150)[:, None]
    verdicts, _ = scanned(tmp_path / "m", rows)
    typical, _ = scanned(tmp_path / "m", rows.assign(bytes=stockade.load(tmp_path / "m").recipe.typical[0]))
    worst, _ = scanned(tmp_path / "m", rows.assign(bytes=1e9))
    differ = [usual.verdict != highest.verdict for usual, highest in zip(typical, worst, strict=True)]
    assert any(differ)
    assert [verdict.reason == "it has no usable value in the column 'bytes'" for verdict in verdicts] == differ


@pytest.mark.parametrize("malicious_share", [0, 0.5, 1])
def test_a_scan_is_quiet_on_familiar_rows_in_any_mix(detector, malicious_share):
    assert scanned(detector, site_rows(5, 1000, malicious_share))[1] == ""


def test_a_scan_names_the_column_that_moved(detector):
    frame = site_rows(6, 400)
    frame["hosts"] -= 2
    assert "most in 'hosts'. " in scanned(detector, frame)[1]
    assert scanned(detector, frame[:100])[1] == ""


def test_a_servers_watch_forgets_old_rows(detector):
    watch = DriftWatch(detector, latest=True)
    moved = site_rows(7, 3000).assign(hosts=9.0)
    for frame, is_far in ((moved, True), (site_rows(8, 6000), False)):
        for start in range(0, len(frame), 150):
            watch.add(*detector.scan([frame[start : start + 150]], n_jobs=1))
        assert watch.drift().is_far == is_far


def test_thirty_labels_mend_another_sites_false_positives(detector, adapted):
    model, asked = adapted
    later = site_rows(9, 2000, 0.2, 0.2)
    assert flagged_shares(detector, later)[0] > 0.1
    false_positives, caught = flagged_shares(model, later)
    assert false_positives < 0.04
    assert caught > 0.95
    assert len(set(asked)) == len(asked) <= 30
    assert model.recipe.fpr == 0.02
    assert scanned(model, site_rows(10, 1000, 0.05, 0.25))[1] == ""
    np.testing.assert_array_equal(model.decision_function(later[:9].to_numpy()), model.decision_function(later[:9]))


def test_adapting_keeps_the_training_tables_weights_and_groups(tmp_path):
    """Rows that weigh nothing call ordinary traffic an attack, and would teach that if they were read."""
    kept = TRAINING.assign(weight=3.0, campaign=np.arange(len(TRAINING)) // 4)
    retracted = site_rows(2, 900, malicious_share=0).assign(label="attack", weight=0.0, campaign=-1)
    stockade.train(kept, label="label", weight="weight", group="campaign", output=tmp_path / "model", n_jobs=1)
    is_attack = LOCAL["label"].to_numpy() == "attack"
    plain, padded = (
        adapt(tmp_path / "model", training, LOCAL, is_attack.__getitem__, n_jobs=1)
        for training in (kept, pd.concat([kept, retracted]))
    )
    np.testing.assert_array_equal(padded.decision_function(LOCAL), plain.decision_function(LOCAL))
    assert (padded.recipe.weight_column, padded.recipe.group_column) == ("weight", "campaign")


def command(folder, output, *more):
    files = [folder / name for name in ("model", "training.csv", "local.csv")]
    return run(["adapt", *map(str, [*files, "-o", output, "--jobs", 1, *more])])


def test_answers_in_a_file_give_the_same_model(folder, adapted, tmp_path, capsys):
    answers = tmp_path / "answers.csv"
    separator = ","
    for n_open in (20, 10):
        assert command(folder, tmp_path / "out", "--answers", answers) == 0
        assert f"has {n_open} open questions" in capsys.readouterr().out
        assert not (tmp_path / "out").exists()
        sheet = pd.read_csv(answers, sep=separator, dtype=str, encoding="utf-8-sig")
        rows = sheet["question"].str.split().str[1].astype(int) - 1
        assert sheet["bytes"].astype(float).tolist() == LOCAL["bytes"][rows].tolist()
        sheet["answer"] = LOCAL["label"][rows].map({"attack": "Malicious ", "normal": "no"}).tolist()
        separator = ";"
        sheet.assign(remark="seen")[::-1].to_csv(answers, sep=separator, index=False, encoding="utf-8-sig")
    assert command(folder, tmp_path / "out", "--answers", answers) == 0
    saved = stockade.load(tmp_path / "out")
    np.testing.assert_allclose(saved.decision_function(LOCAL), adapted[0].decision_function(LOCAL))


def test_the_terminal_asks_until_an_answer_is_clear(folder, adapted, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("perhaps\ny\nnormal\n"))
    assert command(folder, tmp_path / "out") == 2
    shown = capsys.readouterr().err
    assert f"Question 1: {folder}/local.csv:{adapted[1][0] + 1}\n  bytes={LOCAL['bytes'][adapted[1][0]]}," in shown
    assert (shown.count("Question"), shown.count("[y/n]")) == (3, 4)
    assert "--answers" in shown


@pytest.mark.parametrize(
    ("local", "ask", "message"),
    [
        (LOCAL[:50], None, "under 100 distinct rows"),
        (LOCAL.drop(columns="files"), None, "lacks the column 'files'"),
        (LOCAL, lambda rows: ["normal"] * len(rows), "True or False"),
    ],
)
def test_what_adapt_refuses(detector, local, ask, message):
    with pytest.raises(StockadeError, match=message):
        adapt(detector, TRAINING, local, ask, n_jobs=1)
