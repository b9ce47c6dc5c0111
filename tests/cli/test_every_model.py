"""Every command, with each of its options, against every model of the registry. It works, or refuses in one line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stockade
from stockade.cli.main import build_parser
from stockade.models.registry import ESTIMATORS, model_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE_MODELS = model_names("table")
SAVED = [f"{name}.stockade" for name in TABLE_MODELS] + [f"{name}.estimator" for name in ESTIMATORS]
QUICK = "--jobs 1 --time-limit 0 --query-budget 5"
# For each command that takes a model file: lines of options that must work, and lines that some models may refuse.
MUST_WORK = {
    "scan": ["few.csv", "few.csv --json --explain --header --jobs 1", "few.csv --explain"],
    "audit": [
        f"few.csv --label class --positive 1 --negative 0 --ignore id --header --json --evasions e.csv {QUICK}",
        f"few.csv --label class --threat threat.toml --threshold 0.1 --attack greedy {QUICK}",
        f"few.csv --label class --attack query --min-hardness 0 --min-detection 0 --max-fpr 1 {QUICK}",
        f"few.csv --label class --baseline MODEL {QUICK}",
    ],
}
MAY_REFUSE = {
    "scan": ["few.csv --config settings.toml --learn reports --user ann"],
    "audit": [
        f"few.csv --label class --attack gradient --gradient minimal {QUICK}",
        "--malicious a.eml --benign a.eml",
    ],
    "export": ["-o model.onnx"],
    "harden": ["few.csv --label class -o hardened.stockade"],
    "adapt": ["rows.csv few.csv --label class --answers answers.csv -o adapted.stockade"],
    "retrain": ["--config settings.toml"],
}
# A report takes a second to draw, so one test has it for all. A cluster has tests of its own.
ELSEWHERE = {"-h", "--help", "--no-header", "--scheduler", "--report"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every_model")
    random = np.random.default_rng(0)
    y = np.arange(120) % 2
    X = pd.DataFrame({name: random.poisson(1 + 5 * y) for name in "abcd"})
    rows = X.assign(kind=np.where(random.random(120) < 0.2 + 0.6 * y, "ftp", "dns"), **{"class": y})
    rows.to_csv(folder / "rows.csv", index=False)
    rows[:10].assign(id=range(10)).to_csv(folder / "few.csv", index=False)
    (folder / "threat.toml").write_text('[features.a]\ndirection = "add"\ncost = 2\n')
    (folder / "settings.toml").write_text("")
    (folder / "a.eml").write_text("From: a@example.org\nSubject: hello\n\nHello.\n")
    for name in TABLE_MODELS:
        stockade.train(rows, label="class", model=name, random_state=0, n_jobs=1, output=folder / f"{name}.stockade")
    for name in ESTIMATORS:
        stockade.save(ESTIMATORS[name](random_state=0).fit(X, y), folder / f"{name}.estimator")
    return folder


@pytest.fixture
def run(cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda command, model, line: cli(command, model, *line.replace("MODEL", model).split())


@pytest.mark.parametrize("model", SAVED)
def test_commands_on_a_saved_model(model, run):
    for command, lines in MUST_WORK.items():
        for line in lines:
            status, output, messages = run(command, model, line)
            assert status == 0, (command, line, messages)
            if command == "scan" and "--json" in line:
                verdicts = list(map(json.loads, output.splitlines()))
                assert len(verdicts) == 10
                assert any(verdict["reasons"] for verdict in verdicts)
    for command, lines in MAY_REFUSE.items():
        for line in lines:
            status, _, messages = run(command, model, line)
            assert status in (0, 2), (command, line, messages)
            assert not status or "; " in messages.splitlines()[-1], (command, line, messages)
            assert "fault in Stockade" not in messages and "Traceback" not in messages


@pytest.mark.parametrize("model", TABLE_MODELS)
def test_a_report_can_be_put_into_words(model, folder):
    result = stockade.audit(folder / f"{model}.stockade", folder / "few.csv", time_limit=0, progress=False, n_jobs=1)
    assert "malicious rows" in result._repr_html_()


@pytest.mark.parametrize("command", MUST_WORK)
def test_no_option_is_left_out(command):
    parser = build_parser().parse_args([command, "model", "rows"]).command
    options = {option for action in parser._actions for option in action.option_strings}
    tried = {word for line in MUST_WORK[command] + MAY_REFUSE[command] for word in line.split()}
    assert options - tried <= ELSEWHERE


@pytest.mark.parametrize("name", model_names("mail"))
def test_commands_on_a_model_of_mail(name, mail, cli):
    spam, ham = mail
    stockade.train(malicious=spam[:15], benign=ham[:15], model=name, random_state=0, n_jobs=1, output="model")
    Path("spam.eml").write_bytes(spam[0])
    Path("settings.toml").write_text("")
    for line in [
        "scan model spam.eml --explain --json --jobs 1",
        "scan model spam.eml --explain --config settings.toml --user ann",
        "audit model --malicious spam.eml --json --evasions evasions.mbox --jobs 1",
    ]:
        status, output, messages = cli(*line.split())
        assert (status, "spam.eml" in output) == (0, True), (line, messages)
    for line in ["export model -o model.onnx", "harden model spam.eml --label 0 -o other"]:
        status, _, messages = cli(*line.split())
        assert (status, "; " in messages) == (2, True), (line, messages)
