import email
import email.policy
import io
import random
import zipfile

import pytest
from samples import message, pdf
from site_mail import RELAY, cloned, received

import stockade
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.kinds.mail.trust.senders import KnownSenders

PROGRAM = b"MZ" + bytes(100) + b"PE\0\0"
OLD_DOCUMENT = b"\xd0\xcf\x11\xe0" + bytes(500)
LOGIN = b'<form action="https://x.example"><input type="password"></form>'
FAILED = "Authentication-Results: mx.corp.example; dmarc=fail header.from=ledgerly.example\n"


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def carrying(content, name, file):
    mail = email.message_from_bytes(content, policy=email.policy.default)
    mail.add_attachment(file, "application", "octet-stream", filename=name)
    return mail.as_bytes()


def signs_in(content):
    return {token.removeprefix("sign:") for token in mail_tokens(content).shown if token.startswith("sign:")}


@pytest.fixture(scope="module")
def receipts(later):
    return [own for own in later[1] if b"service@ledgerly" in own or b"service@bookwharf" in own]


@pytest.mark.parametrize(
    ("name", "file", "signs"),
    [
        ("setup.EXE. ", b"x", {"executable"}),
        ("photo.jpg", PROGRAM, {"executable"}),
        ("bill.pdf   .exe", b"x", {"executable", "double_ending"}),
        ("bill.pdf.html", b"<p>x", {"double_ending"}),
        ("bill.zip", zipped({"a/bill.js": "x"}), {"executable"}),
        ("bill.dat", zipped({"inner.zip": zipped({"bill.doc.scr": "x"})}), {"executable", "double_ending"}),
        ("plan.xlsm", b"x", {"macros"}),
        ("plan.docx", zipped({"word/vbaProject.bin": "x"}), {"macros"}),
        ("plan.doc", OLD_DOCUMENT + "_VBA_PROJECT".encode("utf-16-le"), {"macros"}),
        ("plan.zip", zipped({"plan.docx": zipped({"word/vbaProject.bin": "x"})}), {"macros"}),
        ("sign-in.html", LOGIN, {"login_form"}),
        ("bill.pdf", pdf(script=True), {"pdf_script"}),
        ("bill.pdf", pdf(), set()),
        ("plan.doc", OLD_DOCUMENT, set()),
        ("plan.v2.docx", zipped({"word/document.xml": "x"}), set()),
        ("report.csv.zip", zipped({"report.csv": "x"}), set()),
        ("source.zip", zipped({f"lib{number}.js": "x" for number in range(30)}), set()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_attachments_that_training_never_showed(name, file, signs, tiered, later):
    content = carrying(next(own for own in later[1] if b"pat@corp" in own), name, file)
    assert signs_in(content) == signs
    assert (tiered.decision_function(content)[0] > 0) == bool(signs - {"pdf_script"})


def test_a_damaged_archive_is_no_error():
    archive = zipped({"inner.zip": zipped({"a.txt": "x" * 99}), "b.docx": "y" * 99})
    generator = random.Random(0)
    for _ in range(300):
        damaged = bytearray(archive)
        for place in generator.sample(range(2, len(archive)), 4):
            damaged[place] = generator.randrange(256)
        assert signs_in(carrying(message(), "a.zip", bytes(damaged))) <= {"closed_archive"}


@pytest.mark.parametrize(
    ("sender", "signs"),
    [
        ("Ledgerly <news@mail.ledgerly.example>", []),
        ("Pat Example <pat@corp.example>", []),
        ("Support <help@other.example>", []),
        ("Pat <pat@freemail.example>", []),
        ('"Pat Example (CEO)" <boss@freemail.example>', ["trusted_name"]),
        ('"Example, P\u0430t" <boss@freemail.example>', ["trusted_name"]),
        ("The Ledgerly Team <a@other.example>", ["trusted_name"]),
        ('"service@ledgerly.example" <a@other.example>', ["known_name"]),
        ("a@1edger1y.example", ["lookalike_domain"]),
        ("a@ledgrely.example", ["lookalike_domain"]),
        ("a@xn--ldgerly-7gg.example", ["lookalike_domain"]),
        ("a@ledgerly.test", ["similar_domain"]),
        ("a@ledgerly.example.other.test", ["similar_domain"]),
        ("Ledgerly Rewards <a@ledgerly-pay.example>", ["known_name", "similar_domain"]),
    ],
)
def test_senders_that_pretend_to_be_known(sender, signs, tiered):
    assert tiered.recipe.site.senders.signs(mail_tokens(message(From=sender)).envelope) == signs


def test_a_service_may_write_under_its_users_names():
    senders = [
        "Pat Example <pat@example.com>",
        *(f"{name} <notify@tracker.example>" for name in ("Al Bo", "Cy Do", "Ed Fu")),
    ]
    known = KnownSenders.learn([mail_tokens(message(From=sender)).envelope for sender in senders])
    for mailbox, signs in {"notify@tracker.example": [], "notify@other.example": ["trusted_name"]}.items():
        assert known.signs(mail_tokens(message(From=f"Pat Example <{mailbox}>")).envelope) == signs


def test_a_persons_second_address_is_a_weak_sign_and_a_services_is_a_strong_one():
    def envelope(sender, **fields):
        return mail_tokens(message(From=sender, **fields)).envelope

    posted = {"List_Post": "<mailto:dev@lists.example>", "Return_Path": "<bounce@lists.example>"}
    senders = ["Al Bo <al@home.example>", "Corner Shop <orders@mailer.example>", "Pat Example <pat@example.com>"]
    known = KnownSenders.learn([*map(envelope, senders * 3), envelope("Cy <cy@x.example>", **posted)])
    assert known.signs(envelope("Al Bo <al@work.example>")) == ["known_name"]
    assert known.signs(envelope("Corner Shop <orders@work.example>")) == ["trusted_name"]
    assert known.signs(envelope("Pat Example <pat@home.example>", **posted)) == ["known_name"]


def test_cloned_receipts_are_caught_and_the_originals_pass(tiered, receipts):
    assert len(receipts) > 20
    assert (tiered.decision_function(receipts) <= 0).all()
    assert (tiered.decision_function([own for receipt in receipts for own in cloned(receipt)]) > 0).all()


def test_only_the_sites_own_dmarc_failure_counts(tiered, receipts):
    receipt = next(own for own in receipts if b"ledgerly" in own and RELAY.encode() not in own)
    above = FAILED.encode() + receipt
    below = receipt.replace(b"\nDate:", f"\n{FAILED}Date:".encode())
    forged_pass = above.replace(b"\nDate:", f"\n{FAILED.replace('fail', 'pass')}Date:".encode())
    by_relay = received(RELAY).encode() + above
    verdicts = tiered.predict([above, forged_pass, by_relay, below]).tolist()
    assert verdicts == ["malicious", "malicious", "malicious", "benign"]
    assert tiered.for_site(authserv_id="other.example").predict(above) == "benign"


def test_a_sign_that_the_sites_own_mail_shows_no_longer_flags_alone(site, later):
    with_macros = [carrying(own, "plan.xlsm", b"x") for own in site[1][:20]]
    detector = stockade.train(malicious=site[0], benign=with_macros + site[1][20:], n_jobs=1)
    note = next(own for own in later[1] if b"pat@corp" in own)
    assert detector.predict([carrying(note, "plan.xlsm", b"x"), carrying(note, "a.exe", b"x")]).tolist() == [
        "benign",
        "malicious",
    ]
