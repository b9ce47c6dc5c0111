import csv
import email
import email.policy
import io
import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from samples import HAM, SPAM, mbox, message, multipart, pdf, traffic
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import stockade
from stockade import ThreatModel
from stockade.api.generated_mail import generated_mail
from stockade.core.parallel import processes
from stockade.detector.sources import Sources
from stockade.kinds.mail.evasion.editor import edited_message
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.kinds.mail.kind import MAIL

TRAIN = "train", "--malicious", "Junk", "--benign", "Inbox", "-o", "model"
TEXT = "winner prize lottery claim bonus casino café"
SHAPES = {
    "text": message(TEXT),
    "html": message(f"<html><body bgcolor=black text=white><p>{TEXT}</p>", "text/html; charset=utf-8"),
    "alternative": multipart(
        "alternative", f"\n{TEXT}", f"Content-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n<p>{TEXT}"
    ),
    "attachment only": message("AAAA", "image/png", Content_Transfer_Encoding="base64", Subject="winner prize"),
}


@pytest.fixture
def detector(mail):
    return stockade.train(malicious=mail[0], benign=mail[1], model="capped")


@pytest.fixture
def boxes(cli, mail):
    Path("Junk").write_bytes(mbox(mail[0]))
    Path("Inbox").mkdir()
    for number, content in enumerate(mail[1]):
        Path(f"Inbox/{number:03}.eml").write_bytes(content)


def test_padding_beats_a_plain_svm_but_not_the_capped_model(detector, mail):
    test = {"malicious": generated_mail(60, spam=True, seed=5), "benign": generated_mail(200, spam=False, seed=6)}
    capped, plain = (
        stockade.audit(model, **test)
        for model in (detector, stockade.train(malicious=mail[0], benign=mail[1], model="svm"))
    )
    assert capped.detection_after(25) > 0.7 > 0.1 > plain.detection_after(25)
    assert capped.false_positive_rate <= 0.01
    assert (capped.exact | capped.unresolved).all()  # the attack runs out of known words, and the proof does not
    assert (capped.variants["rewording"].hardness <= capped.hardness).all()


@pytest.mark.parametrize("kind", ["tiered", "capped", "svm", "hardened", "arec"])
def test_hidden_text_earns_no_credit_but_still_counts_against(kind, mail):
    model = stockade.train(malicious=mail[0], benign=mail[1], model=kind, random_state=0)

    def score(hidden):
        content = message(f"<p>winner prize</p><p hidden>x {hidden}</p>", "text/html")
        return (
            model.scorer.member_scores(model.recipe.encode_samples([mail_tokens(content)])).mean()
            if kind == "arec"
            else model.decision_function(content)[0]
        )

    assert score("") <= score(HAM.decode().partition("\n\n")[2])
    assert score("") < score("lottery casino jackpot pills")


@pytest.mark.parametrize("shape", SHAPES)
def test_every_edit_lands_in_a_valid_message(shape):
    added = ["agenda", "会议", "subject:budget", "name:carol", "mailer:mutt", "header:list-id"]
    before = mail_tokens(SHAPES[shape])
    removed = sorted(before.shown & {"winner", "cafe", "subject:prize"})
    edited = edited_message(SHAPES[shape], added, removed)
    after = mail_tokens(edited)
    assert set(added) <= after.shown
    assert {token for token in before.shown - after.shown if not token.startswith(("has:", "form:"))} == set(removed)
    assert not set(removed) & after.hidden
    parsed = email.message_from_bytes(edited, policy=email.policy.strict)
    assert "agenda" in parsed.get_body(("html", "plain")).get_content()


def test_the_audit_against_trying_every_edit_on_the_real_message(detector):
    adds, removals = ["agenda", "budget", "meeting", "review"], ["winner", "prize", "lottery", "casino", "bonus"]
    threat = ThreatModel({token: {"fixed": False} for token in adds + removals}, fixed=True)
    spam = [message(" ".join(removals[:count] + ["claim"] * (count % 2) + ["the", "and"])) for count in range(1, 6)]
    detector = detector.with_threshold(detector.decision_function(spam[1])[0] - 0.03)  # these few words flag nothing

    def passes(content, edits):
        edited = edited_message(content, [e for e in edits if e in adds], [e for e in edits if e in removals])
        return detector.decision_function(edited)[0] <= 0

    truth = [
        next(
            (
                size
                for size in range(10)
                if any(passes(content, edits) for edits in combinations(adds + removals, size))
            ),
            np.inf,
        )
        for content in spam
    ]
    result = stockade.audit(detector, spam, ["spam"] * 5, threat)
    assert result.hardness.tolist() == result.lower_bound.tolist() == truth
    assert max(truth) > 1
    assert all(passes(spam[row], [edit.feature for edit in result.evasion(row)]) for row in range(5))


def test_copies_and_later_mail_stay_out_of_training(mail):
    copies = [content.replace(b"you@", b"other@") for content in mail[0]]
    data = MAIL.read_examples(Sources(malicious=mail[0] + copies, benign=mail[1]))
    for by_date in (False, True):
        train, test = data.hold_out(0.3, 0, by_date)
        assert not np.intersect1d(train.fingerprints(), test.fingerprints()).size
    assert train.dates[train.malicious].max() < test.dates[test.malicious].min()


@pytest.mark.parametrize(
    "options",
    ["", "--split date", "--model arec", "--model hardened --select random --keep 200", "--model svm --kernel rbf"],
)
def test_train_scan_and_audit_from_the_command_line(cli, boxes, options):
    assert cli(*TRAIN, *options.split())[0] == 0
    Path("new").mkdir()
    for name, content in {"a": SPAM, "b": b"", "c": pdf(), "d": HAM}.items():
        Path("new", name).write_bytes(content)
    lines = [json.loads(line) for line in cli("scan", "model", "new", "--json", "--explain")[1].splitlines()]
    assert [line["verdict"] for line in lines] == ["malicious", "unreadable", "unreadable", "benign"]
    assert "empty" in lines[1]["reason"]
    status, out, _ = cli(
        "audit", "model", "--malicious", "new/a", "--benign", "new/b", "new/d", "--json", "--report", "report.html"
    )
    assert (status, json.loads(out)["false_positive_rate"]) == (0, 0.5)
    assert "reworded" in Path("report.html").read_text()


def test_processes_give_the_same_verdicts(detector, mail, monkeypatch):
    monkeypatch.setattr(processes, "SOLO_SECONDS", 0)
    assert list(stockade.scan(detector, *mail, n_jobs=2)) == list(stockade.scan(detector, *mail, n_jobs=1))


def test_the_phishing_recipe_keeps_the_nine_most_informative_features(cli):
    Path("Junk").write_bytes(mbox(message(f"verify your account {'x' * n} at http://10.0.0.{n}/\n") for n in range(30)))
    Path("Inbox").write_bytes(mbox(message(f"lunch {'y' * n} at http://example.org/\n") for n in range(30)))
    assert cli(*TRAIN, "--recipe", "phishing")[0] == 0
    model = stockade.load("model")
    assert len(model.recipe.columns.names) == 9
    assert {"ip_link", "verify_words", "foreign_link"} <= set(model.recipe.columns.names)
    assert model.predict("Junk").tolist() == ["malicious"] * 30
    assert cli("compare", *TRAIN[1:-2], "--recipe", "phishing", "--splits", "1", "--models", "svm")[0] == 0


def test_a_table_of_pdf_features_trains_a_model_for_files_and_attachments(cli):
    for folder, script in {"Junk": True, "Inbox": False}.items():
        Path(folder).mkdir()
        for pages in range(1, 15):
            Path(folder, f"{pages}.pdf").write_bytes(pdf(pages, script))
    assert "may only rise" in cli(*TRAIN)[1]
    assert cli("features", *TRAIN[1:-2], "-o", "table.csv")[0] == 0
    assert cli("train", "table.csv", "--label", "class", "-o", "model")[0] == 0
    carrier = email.message.EmailMessage()
    carrier["From"] = "ann@example.org"
    for content in (pdf(), pdf(script=True)):
        carrier.add_attachment(content, "application", "octet-stream", filename="scan.bin")
    Path("mail.eml").write_bytes(carrier.as_bytes())
    Path("plain.eml").write_bytes(HAM)
    out = cli("scan", "model", "Junk/3.pdf", "Inbox/3.pdf", "mail.eml", "plain.eml", "table.csv")[1]
    assert [line.split("\t")[1] for line in out.splitlines()[:5]] == [
        "malicious",
        "benign",
        "malicious",
        "benign",
        "malicious",
    ]
    assert cli("audit", "model", *TRAIN[1:-2])[0] == 0


def test_exported_features_are_the_transformers(cli, boxes, mail):
    header, *rows = csv.reader(io.StringIO(cli("features", *TRAIN[1:-2], "--words", "30")[1]))
    transformer = stockade.MailFeatures(30).fit(mail[0] + mail[1], [1] * 150 + [0] * 250)
    assert [name.removeprefix("word:") for name in header[1:-1]] == transformer.get_feature_names_out().tolist()
    np.testing.assert_array_equal(
        np.array(rows)[:, 1:-1].astype(int), transformer.transform(["Junk", "Inbox"]).toarray()
    )
    assert cli("features", "Junk", "--recipe", "phishing")[1].splitlines()[0].endswith("brand_words")


def test_transformers_work_in_pipelines(mail):
    frame = traffic(0)
    cases = [
        (stockade.MailFeatures(), mail[0] + mail[1], [1] * 150 + [0] * 250),
        (stockade.PhishingFeatures(), [message("http://10.0.0.1"), HAM] * 6, [1, 0] * 6),
        (stockade.PdfFeatures(), [pdf(script=True), pdf()] * 6, [1, 0] * 6),
        (stockade.TableFeatures(), frame.drop(columns="class"), frame["class"]),
    ]
    for transformer, X, y in cases:
        assert cross_val_score(make_pipeline(transformer, SVC(kernel="linear")), X, y, cv=2).min() > 0.85


@pytest.mark.filterwarnings("ignore:A threshold")
def test_compare_on_mail(mail):
    result = stockade.compare(malicious=mail[0], benign=mail[1], models=["svm", "capped"], n_splits=1)
    assert result.figure("capped", "mean_over_detected") > 3 * result.figure("svm", "mean_over_detected")
    assert "capped" in repr(result)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (("train", "--malicious", "Junk", "-o", "model"), "both classes"),
        ((*TRAIN[:2], "absent", *TRAIN[3:]), "absent: No such file"),
        ((*TRAIN, "--max-fpr", "0.001"), "at least 1,000 benign"),
        ((*TRAIN, "--kernel", "rbf"), "does not apply"),
        ((*TRAIN[:-1], "Junk"), "also an input"),
        ((*TRAIN[:-1], "Inbox/000.eml"), "also an input"),
    ],
)
def test_bad_input(cli, boxes, arguments, text):
    status, _, err = cli(*arguments)
    assert status == 2
    assert text in err.splitlines()[-1]
