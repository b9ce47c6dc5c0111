"""Python and the command line are one product, and every kind of input takes the same route through it."""

import email.message
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars
import pyarrow
import pytest
from lightgbm import LGBMClassifier
from samples import HAM, SPAM, mbox, pdf, traffic

import stockade
from stockade import StockadeError, ThreatModel
from stockade.cli.main import build_parser
from stockade.cli.options import keywords
from stockade.core.parallel import processes
from stockade.models.registry import ESTIMATORS
from stockade.server.judge import Judge

MAILBOXES = "--malicious", "Junk", "--benign", "Inbox"


def carrying(*files):
    carrier = email.message.EmailMessage()
    carrier["From"] = "ann@example.org"
    carrier.set_content("Attached.")
    for content in files:
        carrier.add_attachment(content, "application", "pdf", filename="a.pdf")
    return carrier.as_bytes()


@pytest.fixture(scope="module")
def pdfs():
    return {
        "malicious": [pdf(pages, script=True) for pages in range(1, 15)],
        "benign": [pdf(pages) for pages in range(1, 15)],
    }


@pytest.fixture(scope="module")
def pdf_detector(pdfs):
    return stockade.train(**pdfs, model="svm")


@pytest.fixture(scope="module")
def table_detector():
    return stockade.train(traffic(0), label="class", model="svm")


@pytest.fixture
def files(cli, mail):
    Path("Junk").write_bytes(mbox(mail[0]))
    Path("Inbox").write_bytes(mbox(mail[1]))
    traffic(0).to_csv("table.csv", index=False)


@pytest.mark.parametrize("command", ["train", "scan", "audit", "compare"])
def test_every_option_is_a_keyword(command):
    required = {"train": ["-o", "model"], "scan": ["model", "input"], "audit": ["model"], "compare": []}
    options = build_parser().parse_args([command, *required[command]])
    for name in vars(options):
        setattr(options, name, "given")
    accepted = set(inspect.signature(getattr(stockade, command)).parameters)
    if command == "train":
        accepted |= {name for estimator in ESTIMATORS.values() for name in estimator().get_params()}
    assert len(keywords(options)) >= 4
    assert set(keywords(options)) <= accepted


def test_both_train_the_same_model_and_report_the_same(cli, files):
    arguments = "--model svm --tune --select random --keep 100 --ignore logins --seed 3 --jobs 1 --holdout 25%"
    out = cli("train", "table.csv", "--label", "class", "--negative", "benign", *arguments.split(), "-o", "model")[1]
    with pytest.warns(UserWarning, match="--tune chose|--select"):
        detector = stockade.train(
            "table.csv",
            label="class",
            negative="benign",
            model="svm",
            tune=True,
            select="random",
            keep=100,
            ignore="logins",
            random_state=3,
            n_jobs=1,
            holdout=0.25,
        )
    assert list(stockade.scan(detector, "table.csv")) == list(stockade.scan("model", "table.csv"))
    assert str(detector.held_out) in out
    record = json.loads(cli("audit", "model", "table.csv", "--json", "--min-detection", "100%")[1])
    result = stockade.audit("model", "table.csv", min_detection=1)
    assert result.gate_failures
    assert record == json.loads(json.dumps(result.to_dict()))


FORMS = {
    "polars": lambda frame: polars.DataFrame(frame.to_dict("list")),
    "arrow": lambda frame: pyarrow.table(frame.to_dict("list")),
    "columns": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_function_takes_every_form_of_table(form, table_detector):
    frame = traffic(0)
    table = FORMS[form](frame)
    expected = table_detector.decision_function(frame)
    trained = stockade.train(table, label="class", model="svm")
    np.testing.assert_allclose([verdict.score for verdict in stockade.scan(trained, table)], expected)
    hardness = stockade.audit(table_detector, frame, frame["class"]).hardness
    np.testing.assert_array_equal(stockade.audit(table_detector, table).hardness, hardness)
    figures = [
        stockade.compare(given, label="class", models="svm", n_splits=1).figure("svm", "accuracy")
        for given in (frame, table)
    ]
    assert figures[0] == figures[1]


def test_a_dict_is_one_row(table_detector):
    frame = traffic(0)
    row = frame[frame["class"] == "malicious"].head(1)
    (verdict,) = stockade.scan(table_detector, row.to_dict("records")[0])
    assert verdict.score == pytest.approx(table_detector.decision_function(row)[0])
    assert len(stockade.audit(table_detector, row.to_dict("records")[0]).hardness) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", *MAILBOXES, "--ignore", "subject"),
        ("train", *MAILBOXES, "--label", "class"),
        ("train", *MAILBOXES, "--positive", "spam"),
        ("train", *MAILBOXES, "--no-header"),
        ("train", "table.csv", "--label", "class", "--recipe", "mail"),
        ("train", "table.csv", "--label", "class", "--recipe", "pdf"),
        ("train", "table.csv", "--label", "class", "--words", "9"),
        ("train", "table.csv", "--label", "class", "--keep", "9"),
        ("train", "table.csv", "--label", "class", "--model", "capped"),
        ("train", "table.csv", "--label", "class", "--test", "table.csv", "--holdout", "0.3"),
        ("train", *MAILBOXES, "--split", "date", "--holdout", "0"),
        ("compare", *MAILBOXES, "--split", "date", "--splits", "3"),
        ("scan", "MODEL", "Junk", "--header"),
        ("audit", "MODEL", *MAILBOXES, "--ignore", "subject"),
        ("audit", "MODEL", *MAILBOXES, "--gradient", "minimal"),
    ],
    ids=" ".join,
)
def test_an_option_that_cannot_apply_is_refused(cli, files, mail_model, arguments):
    arguments = [mail_model if word == "MODEL" else word for word in arguments]
    status, _, err = cli(*arguments, *(["-o", "model"] if arguments[0] == "train" else []))
    assert status == 2
    assert err.splitlines()[-1].startswith("Error: ")
    assert not Path("model").exists()


def test_ignore_drops_a_pdf_feature(pdfs):
    detector = stockade.train(**pdfs, model="svm", ignore=["JS", "Javascript"])
    assert "OpenAction" in detector.recipe.columns.names
    assert not {"JS", "Javascript"} & set(detector.recipe.columns.names)


def test_a_mail_audit_honours_jobs_and_refuses_a_surrogate(mail, mail_model, monkeypatch):
    asked = []
    monkeypatch.setattr(processes, "SOLO_SECONDS", 0)
    monkeypatch.setattr(processes, "_local", lambda *arguments: asked.append(arguments[-1]) or ())
    stockade.audit(mail_model, malicious=mail[0][:30], n_jobs=1)
    assert not asked
    stockade.audit(mail_model, malicious=mail[0][:30], n_jobs=3)
    assert set(asked) == {3}
    with pytest.raises(StockadeError, match="surrogate"):
        stockade.audit(mail_model, malicious=mail[0][:30], surrogate=stockade.load(mail_model))


@pytest.mark.filterwarnings("ignore:With nothing", "ignore:Unreadable")
def test_an_audit_reads_attachments_as_a_scan_does(pdf_detector):
    malicious = [carrying(pdf(3), pdf(3, script=True)), pdf(2, script=True)]
    benign = [carrying(pdf(2)), carrying(pdf(2), pdf(4)), HAM, pdf(5), b"%PDF-1.4\n"]
    assert pdf_detector.predict(malicious + benign).tolist() == ["malicious"] * 2 + ["benign"] * 4 + ["unreadable"]
    result = stockade.audit(pdf_detector, malicious=malicious, benign=benign)
    assert (result.detection_rate, result.n_benign, result.false_positive_rate) == (1, 5, 1 / 5)
    assert result.accuracy == pytest.approx(6 / 7)


def test_no_threshold_makes_a_pdf_model_flag_mail_without_a_pdf(pdf_detector, tmp_path):
    stockade.save(pdf_detector, tmp_path / "model")
    (tmp_path / "settings").write_text("threshold = 4")
    judge = Judge.load(tmp_path / "model", tmp_path / "settings")
    assert [judge(content).spam for content in (HAM, SPAM, carrying(pdf(script=True)))] == [False, False, True]


@pytest.mark.parametrize("data", [MAILBOXES, ("table.csv", "--label", "class")], ids=["mail", "table"])
@pytest.mark.parametrize("own_threat", [False, True])
def test_the_unedited_starter_file_changes_no_audit(cli, files, data, own_threat):
    ThreatModel({"winner" if data == MAILBOXES else "bytes": {"cost": 2}}, direction="add").write("own.toml")
    threat = ["--threat", "own.toml"] if own_threat else []
    assert cli("train", *data, *threat, "--model", "svm", "-o", "model", "--write-threat", "starter.toml")[0] == 0
    plain = cli("audit", "model", *data, "--json")
    assert plain[0] == 0
    assert cli("audit", "model", *data, "--json", "--threat", "starter.toml")[1] == plain[1]


def test_sorting_a_table_makes_no_column_an_identifier():
    frame = traffic(0)
    frame["bytes"] = np.random.default_rng(0).lognormal(12, 2, len(frame)).astype(int)
    frame["row"] = 10 * np.arange(len(frame))
    with pytest.warns(UserWarning, match="'row' looks like an identifier"):
        detector = stockade.train(frame.sort_values("bytes"), label="class", model="svm")
    assert "bytes" in detector.recipe.columns.names


def test_options_may_stand_between_files(cli, files, mail_model):
    assert (
        cli("scan", mail_model, "Junk", "--json", "Inbox")[1] == cli("scan", mail_model, "Junk", "Inbox", "--json")[1]
    )


def test_the_lightgbm_model_is_lightgbm_as_it_comes(tmp_path):
    frame = traffic(0).drop(columns="protocol")
    X = frame.drop(columns="class").astype(float)
    X.iloc[::7, 0] = np.nan
    stockade.train(X.assign(y=frame["class"]), label="y", model="lightgbm", output=tmp_path / "model")
    theirs = LGBMClassifier(verbose=-1, n_jobs=1).fit(X.to_numpy(), frame["class"] == "malicious")
    expected = theirs.booster_.predict(X.to_numpy(), raw_score=True)
    np.testing.assert_allclose(stockade.load(tmp_path / "model").decision_function(X), expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", ["lightgbm", "svm"])
def test_any_model_trains_scans_and_is_attacked_on_mail(mail, model):
    detector = stockade.train(malicious=mail[0], benign=mail[1], model=model)
    (verdict,) = stockade.scan(detector, mail[0][0], explain=True)
    assert verdict.verdict == "malicious"
    assert verdict.explanation.reasons
    evasions = stockade.audit(detector, malicious=mail[0][:5]).evaded_rows()
    assert detector.predict(evasions).tolist() == ["benign"] * 5


def test_a_system_without_openmp_is_told_what_to_install(files):
    Path("broken").mkdir()
    Path("broken/lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    command = [sys.executable, "-m", "stockade", "train", "table.csv", "--label", "class", "-o", "model"]
    environment = os.environ | {"PYTHONPATH": "broken"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 2
    assert "install OpenMP" in result.stderr.splitlines()[-1]
    assert subprocess.run([*command, "--model", "hardened"], env=environment, capture_output=True).returncode == 0
