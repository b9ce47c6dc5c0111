import io
import warnings

import numpy as np
import pandas as pd
import pikepdf
import pytest
from pdf_files import attached, handwritten
from samples import message, multipart, pdf

import stockade
from stockade.core.errors import StockadeError
from stockade.formats.pdf.columns import ACTIVE_NAMES, PDF_COLUMNS
from stockade.kinds.pdf import attachments

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SCRIPTED = pdf(script=True)


def public_table():
    """Like the public one: malicious files are tiny, a fifth have no active content, and benign files are long."""
    random = np.random.default_rng(0)
    bad = np.arange(1200) % 2 == 0
    table = pd.DataFrame(0, index=range(len(bad)), columns=PDF_COLUMNS)
    for column in ("pdfsize", "pages", "pageno", "obj", "endobj", "xref Length"):
        table[column] = np.where(bad, random.integers(0, 9, len(bad)), random.integers(20, 400, len(bad)))
    for column in ("JS", "Javascript", "OpenAction"):
        table[column] = (bad & (np.arange(len(bad)) % 10 > 0)).astype(int)
    table["Acroform"] = (~bad & (random.random(len(bad)) < 0.3)).astype(int)
    return table.assign(text=np.where(bad, "No", "Yes"), header="%PDF-1.3", Class=np.where(bad, "Malicious", "Benign"))


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    path = tmp_path_factory.mktemp("pdf") / "model"
    threat = stockade.ThreatModel({"pdfsize": {"cost": 3}, "J*": {"cost": 2}}, direction="add")
    with warnings.catch_warnings(action="ignore"):
        stockade.train(public_table(), label="Class", threat=threat, output=path, n_jobs=1)
    return stockade.load(path)


def test_size_tells_rows_apart_but_is_no_evidence_against_a_file(detector):
    table = public_table()
    assert (detector.predict(table) == table["Class"].str.lower()).mean() > 0.98
    assert detector.predict([pdf(1), pdf(60), SCRIPTED]).tolist() == ["benign", "benign", "malicious"]
    assert len(set(detector.decision_function([SCRIPTED, pdf(60, script=True)]))) == 1
    (verdict,) = stockade.scan(detector, SCRIPTED, explain=True)
    assert {reason.feature for reason in verdict.explanation.reasons} <= set(ACTIVE_NAMES)


def test_one_senders_many_equal_forms_do_not_set_the_threshold():
    table = public_table()
    table["sender"] = [f"sender {row // 6}" for row in range(len(table))]
    forms = (table["Class"] == "Benign") & (table.index % 24 == 1)
    table.loc[forms, list(PDF_COLUMNS)] = table.loc[2, list(PDF_COLUMNS)].tolist()
    table.loc[forms, ["Acroform", "pages"]] = 7
    table.loc[forms, ["text", "header", "sender"]] = "Yes", "%PDF-1.3", "bank"
    detector = stockade.train(table, label="Class", group="sender", n_jobs=1)
    assert detector.predict([pdf(1), SCRIPTED]).tolist() == ["benign", "malicious"]


def test_an_audit_measures_the_model_that_a_scan_uses(detector):
    files = stockade.audit(detector, malicious=[SCRIPTED, pdf(60, script=True), pdf(2)], benign=[pdf(1)], n_jobs=1)
    assert (files.detection_rate, files.false_positive_rate) == (pytest.approx(2 / 3), 0)
    with pytest.warns(UserWarning, match=r"same rows that catches 80\.0% at 0\.0% false positives"):
        assert stockade.audit(detector, public_table()[:20], n_jobs=1).detection_rate == 1


@pytest.fixture(scope="module")
def lenient():
    """Its benign forms have scripts, so a form excuses a script, unless that runs when the file opens."""
    table = public_table()
    kind = table.index % 20
    table.loc[kind.isin([1, 3, 5]), ["JS", "Javascript", "Acroform"]] = 1
    table.loc[kind.isin([2, 4, 6]), "OpenAction"] = 0
    with warnings.catch_warnings(action="ignore"):
        return stockade.train(table, label="Class", n_jobs=1, random_state=0)


def with_page_script(**saving):
    document = pikepdf.open(io.BytesIO(pdf()))
    document.pages[0].A = pikepdf.Dictionary(S=pikepdf.Name.JavaScript, JS="1;")
    file = io.BytesIO()
    document.save(file, **saving)
    return file.getvalue()


def test_no_counts_that_could_be_added_get_a_proven_file_past(lenient, tmp_path):
    stockade.save(lenient, tmp_path / "model")
    for_files = stockade.load(tmp_path / "model").for_documents
    added = np.random.default_rng(0).choice([0, 0, 1, 2, 5, 10**9], (5000, len(ACTIVE_NAMES)))
    rows = pd.DataFrame(added, columns=list(ACTIVE_NAMES))
    rows[["JS", "Javascript"]] += 1
    assert (for_files.decision_function(rows) <= 0).any()
    rows["OpenAction"] += 1
    assert (for_files.decision_function(rows) > 0).all()


def test_one_benign_file_with_everything_does_not_silence_a_small_model():
    table = public_table()[:360][[*ACTIVE_NAMES, "Class"]]
    table.loc[1, list(ACTIVE_NAMES)] = 3
    trained = stockade.train(table, label="Class", n_jobs=1)
    audit = stockade.audit(trained, malicious=[SCRIPTED], benign=[pdf()], n_jobs=1)
    assert (audit.lower_bound.tolist(), audit.false_positive_rate) == ([np.inf], 0)


def test_an_audit_edits_the_files_themselves(lenient, tmp_path):
    excusable = with_page_script(encryption=pikepdf.Encryption(owner="x"))
    files = [SCRIPTED, excusable, pdf(2), multipart("mixed", attached(pdf()), attached(with_page_script()))]
    options = {"malicious": files, "benign": [pdf()], "n_jobs": 1}
    audit = stockade.audit(lenient, **options, evasions=tmp_path / "evaded", report=tmp_path / "report.html")
    assert audit.hardness.tolist() == audit.lower_bound.tolist() == [np.inf, 1, 0, 1]
    assert audit.evasion(1) == [("Acroform", 0, 1)]
    assert "Of the 3 files that are caught, 1 provably stay so whatever is added, and 2 passed" in repr(audit)
    assert "+1 form" in repr(audit)
    assert lenient.predict(tmp_path / "evaded").tolist() == ["benign", "benign"]
    for path, content in zip(sorted((tmp_path / "evaded").iterdir()), audit.evaded_rows(), strict=True):
        with pikepdf.open(path) as document, pikepdf.open(io.BytesIO(content)) as again:
            assert document.pages[0].A.JS == again.pages[0].A.JS == "1;"
            assert len(document.Root.AcroForm.Fields) == 1
    with pytest.raises(StockadeError, match="a new folder"):
        stockade.audit(lenient, **options, evasions=tmp_path / "evaded")
    audit.write_evasions(tmp_path / "evaded.csv")
    assert pd.read_csv(tmp_path / "evaded.csv")[["JS", "Acroform"]].to_numpy().tolist() == [[1, 1], [1, 1]]


def test_an_audit_of_files_keeps_to_the_threat_model(lenient):
    def audited(rules, **options):
        threat = stockade.ThreatModel(rules, **({"direction": "add"} | options))
        return stockade.audit(lenient, malicious=[with_page_script()], threat=threat, n_jobs=1)

    assert audited({"Acroform": {"cost": 4}}).hardness.tolist() == [4]
    assert audited({"Acroform": {"fixed": True}}).lower_bound.tolist() == [np.inf]
    assert "not the files themselves" in repr(audited({}, direction="both"))


def test_a_baseline_is_compared_at_the_threshold_for_files(detector, lenient):
    benign = [pdf(), pdf(2), pdf(60), with_page_script()]
    audit = stockade.audit(lenient, malicious=[SCRIPTED], benign=benign, baseline=detector, n_jobs=1)
    assert audit.false_positive_rate == audit.baseline.new.false_positive_rate == 0.25
    assert audit.baseline.new.detection_rate == audit.baseline.old.detection_rate == 1


def test_no_proof_rests_on_objects_that_saving_the_file_drops(lenient):
    unused = b"99 0 obj\n<</OpenAction<</S/JavaScript/JS(1;)>>>>\nendobj\n"
    files = [pdf() + unused, with_page_script() + b"99 0 obj\n<</OpenAction[]>>\nendobj\n", handwritten(unused)]
    audit = stockade.audit(lenient, malicious=files, n_jobs=1)
    assert audit.detection_rate == 1
    assert audit.hardness.tolist() == audit.lower_bound.tolist() == [0, 1, np.inf]
    assert lenient.predict(audit.evaded_rows()).tolist() == ["benign", "benign"]


def test_a_model_of_every_column_falls_to_real_padding_unless_a_script_decides():
    small = [pdf(1 + n % 2) for n in range(12)]
    trained = stockade.train(malicious=small, benign=[pdf(20 + n) for n in range(12)], model="hardened", n_jobs=1)
    audit = stockade.audit(trained, malicious=small[:2], n_jobs=1)
    assert audit.hardness.tolist() == audit.lower_bound.tolist() == [1, 1]
    assert trained.predict(audit.evaded_rows()).tolist() == ["benign", "benign"]
    scripted, plain = ([pdf(1 + n, script=script) for n in range(12)] for script in (True, False))
    trained = stockade.train(malicious=scripted, benign=plain, model="hardened", n_jobs=1)
    assert stockade.audit(trained, malicious=scripted[:1], n_jobs=1).lower_bound.tolist() == [np.inf]


def test_a_tables_escaped_names_teach_the_counts_that_files_give():
    table = public_table().astype({"launch": str})
    table.loc[table.index % 10 == 0, "launch"] = "1(1)"
    document = pikepdf.open(io.BytesIO(pdf()))
    document.Root.Action = pikepdf.Name.Launch
    file = io.BytesIO()
    document.save(file)
    trained = stockade.train(table, label="Class", n_jobs=1)
    assert trained.predict([file.getvalue(), pdf()]).tolist() == ["malicious", "benign"]


def test_a_model_trained_on_files_ignores_their_size_too():
    small = [pdf(1 + n % 2, script=n % 3 > 0) for n in range(30)]
    long = [pdf(20 + n) for n in range(30)]
    trained = stockade.train(malicious=small, benign=long, n_jobs=1)
    assert trained.predict([pdf(1), pdf(40, script=True)]).tolist() == ["benign", "malicious"]
    with pytest.raises(StockadeError, match="only 0 malicious files have"):
        stockade.train(malicious=[pdf(1)] * 9, benign=long, n_jobs=1)


def test_benign_files_join_the_rows_of_a_table(tmp_path):
    table = public_table()
    table.loc[table.index % 10 == 0, "AA"] = 1
    table.insert(0, "File name", [f"{n * 7919:064x}" for n in range(len(table))])
    table.assign(weight=2, site=table.index // 7).to_csv(tmp_path / "table.csv", index=False)
    options = {"label": "Class", "weight": "weight", "group": "site", "n_jobs": 1}
    (tmp_path / "mine").mkdir()
    for pages in range(1, 4):
        (tmp_path / "mine" / f"scripted{pages}.pdf").write_bytes(pdf(pages, script=True))
    document = pikepdf.open(io.BytesIO(pdf()))
    document.Root.AA = pikepdf.Dictionary()
    for number in range(400):
        document.docinfo.Title = "." * number
        document.save(tmp_path / "mine" / f"{number}.pdf")
    own = tmp_path / "mine" / "0.pdf"
    assert stockade.train(tmp_path / "table.csv", **options).predict(own) == ["malicious"]
    with pytest.warns(UserWarning, match="still flagged.* 3 of 403; the first is .*scripted1.pdf"):
        trained = stockade.train(tmp_path / "table.csv", benign=tmp_path / "mine", **options)
    assert trained.predict([own, SCRIPTED]).tolist() == ["benign", "malicious"]


def forms(content):
    yield b"To: x\n" + content
    yield message(content)
    yield b"From: a@example.org\n" + content
    yield multipart("mixed", attached(pdf())) + content
    yield multipart("mixed", attached(pdf()), attached(content))
    yield multipart("mixed", attached(b"Subject: x\n\n" + b" " * 2000 + content, "Content-Type: image/png"))
    yield multipart("mixed", attached(content, "Content-Type: text/plain"))
    yield multipart("mixed", attached(content, encoding="quoted-printable"))
    yield multipart(
        "mixed",
        "Content-Type: message/rfc822\n\n" + multipart("related", attached(content)).decode().replace("cut", "in"),
    )


@pytest.mark.parametrize("streams", [pikepdf.ObjectStreamMode.disable, pikepdf.ObjectStreamMode.generate])
def test_a_pdf_gets_its_own_verdict_however_it_is_wrapped(detector, streams):
    for script, verdict in ((True, "malicious"), (False, "benign")):
        wrapped = list(forms(pdf(script=script, object_stream_mode=streams)))
        assert detector.predict(wrapped).tolist() == [verdict] * len(wrapped)


def test_mail_about_pdfs_is_benign_and_a_locked_attachment_is_unreadable(detector):
    about = [message("It starts %PDF-1.4\n"), message("I see\n5 0 obj\n<< /Encrypt 2 0 R >>\nendobj\n")]
    assert detector.predict(about).tolist() == ["benign"] * 2
    locked = pdf(encryption=pikepdf.Encryption(user="x", owner="y"))
    unreadable = [multipart("mixed", attached(locked)), message(locked), multipart("mixed", attached(b"<html>"))]
    assert detector.predict(unreadable).tolist() == ["unreadable"] * 3


def test_no_file_stops_a_scan(detector, tmp_path, monkeypatch):
    files = {"a": b"x" * 9000 + SCRIPTED, "b.csv": b"a,b\n" * 3000 + SCRIPTED, "c.doc": bytes(range(256)), "d": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    verdicts = [verdict.verdict for verdict in stockade.scan(detector, *sorted(tmp_path.iterdir()), n_jobs=1)]
    assert verdicts == ["malicious", "malicious", "unreadable", "unreadable"]
    (tmp_path / "e.csv").write_text("a,b\n1,2\n")
    with pytest.raises(StockadeError, match="lacks the column"):
        detector.predict(tmp_path / "e.csv")
    monkeypatch.setattr(attachments, "parse_mail", lambda content: [][0])
    assert detector.predict([message(), SCRIPTED]).tolist() == ["unreadable", "malicious"]
