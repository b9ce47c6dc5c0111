import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from samples import traffic

import stockade
from stockade import HardenedSVC, ThreatModel
from stockade.models.registry import model_names

TRAIN = "train", "train.csv", "--label", "class", "-o", "model"


@pytest.fixture(autouse=True)
def files(cli):
    traffic(0).to_csv("train.csv", index=False)
    traffic(1, 120).to_csv("test.csv", index=False)


def scanned(cli, *arguments):
    status, out, _ = cli("scan", "model", *arguments, "--json")
    assert status == 0
    return [json.loads(line) for line in out.splitlines()]


@pytest.mark.parametrize("model", ["hardened", "arec", "afs", "rse", "svm", "arec --kernel rbf", "svm --kernel rbf"])
def test_train_scan_and_audit_agree(cli, model):
    status, out, err = cli(*TRAIN, "--test", "test.csv", "--model", *model.split())
    assert status == 0
    assert "malicious is 'malicious'" in err
    test, lines = traffic(1, 120), scanned(cli, "test.csv")
    assert lines[4].keys() == {"source", "verdict", "score"}
    assert lines[4]["source"] == "test.csv:5"
    assert [line["score"] for line in lines] == stockade.load("model").decision_function(test).tolist()
    accuracy = np.mean([line["verdict"] for line in lines] == test["class"])
    record = json.loads(cli("audit", "model", "test.csv", "--json")[1])
    assert record["accuracy"] == accuracy > 0.8
    assert f"{accuracy:.1%}" in out
    assert record["hardness"] == [
        None if np.isinf(h) else h for h in stockade.audit(stockade.load("model"), test, test["class"]).hardness
    ]


def test_reported_evasions_pass_a_scan_in_the_users_units(cli):
    Path("threat.toml").write_text(
        '[default]\ndirection = "add"\n[features.protocol]\ncost = 2\n[features.signed]\nfixed = true\n'
    )
    cli(*TRAIN, "--threat", "threat.toml")
    record, rows = json.loads(cli("audit", "model", "test.csv", "--json")[1]), traffic(1, 120)
    evaded = [
        (row, edits, cost)
        for row, edits, cost in zip(record["rows"], record["evasions"], record["hardness"], strict=True)
        if edits
    ]
    assert evaded
    for row, edits, cost in evaded:
        assert cost == sum(2 if edit["feature"] == "protocol" else 1 for edit in edits)
        for feature, before, after in map(dict.values, edits):
            assert rows.loc[row, feature] == before
            assert feature == "protocol" or ((after is None or after > before) and feature != "signed")
            rows.loc[row, feature] = after
    rows.iloc[[row for row, *_ in evaded]].to_csv("evasions.csv", index=False)
    assert {line["verdict"] for line in scanned(cli, "evasions.csv")} == {"benign"}


def test_headerless_gzipped_tables_in_several_files(cli):
    cli(*TRAIN, "--holdout", "0")
    expected = [line["score"] for line in scanned(cli, "test.csv")]
    for name, part in {
        "a.csv.gz": traffic(0)[:150],
        "b.csv": traffic(0)[150:],
        "new.csv": traffic(1, 120).iloc[:, :-1],
    }.items():
        part.to_csv(name, header=False, index=False)
    assert cli("train", "a.csv.gz", "b.csv", "--label", "-1", "--holdout", "0", "-o", "model")[0] == 0
    assert [line["score"] for line in scanned(cli, "new.csv")] == expected
    assert "trained on 250 of these 250 rows" in cli("audit", "model", "b.csv")[1]


def test_identifiers_are_dropped_and_giveaways_flagged(cli):
    frame = traffic(0)
    frame.assign(hash=[f"{n:032x}" for n in range(10**9, 10**9 + 400)], leak=frame["class"].str[0]).to_csv(
        "train.csv", index=False
    )
    err = cli(*TRAIN)[2]
    assert "'hash' looks like an identifier" in err
    assert "'leak' gives the label away" in err
    cli(*TRAIN, "--ignore", "leak")
    assert len(scanned(cli, "test.csv")) == 120


def test_the_starter_threat_file_states_the_default(cli):
    cli(*TRAIN, "--write-threat", "threat.toml")
    text, columns = Path("threat.toml").read_text(), stockade.load("model").recipe.columns
    default = ThreatModel().resolve(columns)
    for version in (text, re.sub(r"^# (range|integer|fixed) =", r"\1 =", text, flags=re.M)):
        limits = ThreatModel.from_toml(version).resolve(columns)
        np.testing.assert_equal(tuple(limits._replace(stated=default.stated)), tuple(default))
    assert cli(*TRAIN, "--write-threat", "threat.toml")[0] == 2


def test_the_guarantee_in_an_explanation_is_the_audits(cli):
    cli(*TRAIN, "--model", "hardened")
    lines, record = scanned(cli, "test.csv", "--explain"), json.loads(cli("audit", "model", "test.csv", "--json")[1])
    assert [lines[row]["edits_needed"] or 0 for row in record["rows"]] == record["hardness"]
    assert all((reason["effect"] > 0) == (line["score"] > 0) for line in lines for reason in line["reasons"])
    assert re.search(
        r"\tmalicious\t.*protocol=\w+ \(\+.*\tno single edit can change this",
        cli("scan", "model", "test.csv", "--explain")[1],
    )


def test_the_gate(cli):
    cli(*TRAIN)
    audit = "audit", "model", "test.csv"
    assert cli(*audit, "--min-hardness", "1", "--min-detection", "50%", "--max-fpr", "0.5")[0] == 0
    for bar in (("--min-hardness", "5"), ("--min-detection", "1"), ("--max-fpr", "0")):
        status, _, err = cli(*audit, *bar)
        assert status == 1
        assert "Gate failed" in err
    traffic(1).query("`class` == 'malicious'").to_csv("test.csv", index=False)
    assert (cli(*audit)[0], cli(*audit, "--max-fpr", "0.5")[0]) == (0, 1)


def test_compare_holds_the_false_positive_rate(cli):
    status, out, _ = cli(
        "compare", "train.csv", "--label", "class", "--splits", "2", "--fpr", "5%", "--json", "--plot", "plot.png"
    )
    models = json.loads(out)["models"]
    assert (status, list(models)) == (0, model_names("table"))
    assert models["hardened"]["false_positive_rate"] == models["arec"]["false_positive_rate"]
    assert all(rate <= 0.05 for model in models.values() for rate in model["false_positive_rate"])
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert "±" in cli("compare", "train.csv", "--label", "class", "--splits", "1", "--models", "svm")[1]


def test_a_model_saved_from_python_scans_files(cli):
    frame = traffic(0).drop(columns="protocol")
    model = HardenedSVC(random_state=0).fit(frame.iloc[:, :-1], frame["class"])
    stockade.save(model, "model")
    assert [line["verdict"] for line in scanned(cli, "train.csv")] == model.predict(frame.iloc[:, :-1]).tolist()
    assert "trained on 400 of these 400" in cli("audit", "model", "train.csv", "--label", "class")[1]


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda frame: frame.assign(**{"class": "benign"}), TRAIN, "one class only"),
        (lambda frame: frame.assign(**{"class": np.arange(400) < 4}), TRAIN, "Too few malicious rows"),
        (lambda frame: frame.drop(columns="class"), TRAIN, "no column 'class'"),
        (None, (*TRAIN, "--model", "arec", "--n-voters", "4"), "odd number"),
        (None, (*TRAIN, "--search", "exact"), "does not apply"),
        (None, (*TRAIN, "--model", "hardened", "--max-fpr", "0.001"), "at least 1,000 benign"),
        (None, (*TRAIN, "--test", "absent.csv"), "absent.csv: No such file"),
        (None, (*TRAIN, "--model", "nope"), "invalid choice"),
        (None, (*TRAIN[:-1], "train.csv"), "also an input"),
        (None, (*TRAIN[:-1], "absent/model"), "folder is missing"),
        (lambda frame: frame.drop(columns="logins"), ("scan", "model", "train.csv"), "lacks the column 'logins'"),
        (None, ("scan", "short", "train.csv"), "cut short"),
        (lambda frame: frame[frame["class"] == "benign"], ("audit", "model", "train.csv"), "no malicious rows"),
    ],
)
def test_bad_input_gets_one_line_and_spares_the_old_model(cli, change, arguments, message):
    cli(*TRAIN, "--model", "svm")
    before = Path("model").read_bytes()
    Path("short").write_bytes(before[:-50])
    (change or (lambda frame: frame))(traffic(0)).to_csv("train.csv", index=False)
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert Path("model").read_bytes() == before


def test_the_terminal_is_never_handed_control_codes(cli):
    for name in ("train.csv", "\x1b[2J.csv"):
        traffic(0).rename(columns={"logins": "\x1b]0;x\x07"}).replace("udp", "\x9b31m").to_csv(name, index=False)
    shown = "".join(
        text
        for arguments in (TRAIN, ("scan", "model", "\x1b[2J.csv", "--explain"), ("scan", "model", "test.csv"))
        for text in cli(*arguments)[1:]
    )
    assert r"\x1b]0;x\x07" in shown
    assert not set(shown) & set("\x1b\x07\x9b")


def test_demo(cli):
    status, out, _ = cli("demo")
    rows = re.findall(r"^  (\S.*?) +((?:[\d.]+% *)+)$", out.partition("Generated")[0], re.M)
    shares = {name: [float(cell) for cell in re.findall(r"[\d.]+", cells)] for name, cells in rows}
    assert status == 0
    assert list(shares) == ["Stockade's default", "LightGBM"]
    ours, theirs = shares["Stockade's default"], shares["LightGBM"]
    assert max(ours[1], theirs[1]) <= 1  # false positives
    assert ours[4] > theirs[4] + 10  # caught after two edits
    assert "Generated mail" in out


@pytest.mark.parametrize("method", ["margin", "drop3", "random"])
def test_reduce_writes_the_kept_rows_unchanged(cli, method):
    traffic(0).to_csv("train.csv", index=False, sep=";", decimal=",", float_format="%.3f")
    assert cli("reduce", "train.csv", "--label", "class", "--method", method, "-o", "out.csv")[0] == 0
    (header, *rows), (first, *kept) = (Path(name).read_text().splitlines() for name in ("train.csv", "out.csv"))
    assert header == first
    assert set(kept) < set(rows)


def test_an_exported_formula_is_defused_and_still_means_the_same(cli):
    traffic(0).replace("udp", "=cmd|' /C calc'!A0").to_csv("train.csv", index=False)
    cli(*TRAIN)
    cli("reduce", "train.csv", "--label", "class", "--method", "random", "--keep", "100%", "-o", "out.csv.gz")
    assert ",'=cmd" in gzip.decompress(Path("out.csv.gz").read_bytes()).decode()
    assert [line["score"] for line in scanned(cli, "out.csv.gz")] == [
        line["score"] for line in scanned(cli, "train.csv")
    ]


@pytest.mark.parametrize(
    "arguments", ["--select margin", "--select eisa --keep 3 --model arec", "--select drop3 --model svm --tune"]
)
def test_selection_touches_training_rows_only(cli, arguments):
    status, out, err = cli(*TRAIN, "--test", "test.csv", *arguments.split())
    assert status == 0
    reserved = re.search(r"(\d+) benign rows were kept from --select", err)
    assert f"of {400 - (int(reserved[1]) if reserved else 0)} training rows" in err
    assert ("--tune chose C" in err) == ("--tune" in arguments)
    assert f"{(traffic(1, 120)['class'] == 'benign').sum()} benign" in out
    assert cli("audit", "model", "test.csv")[0] == 0
