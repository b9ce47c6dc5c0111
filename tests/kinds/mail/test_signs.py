import email
import email.policy
import random

import pytest
from mail_forms import zipped
from samples import message, pdf

from stockade.kinds.mail.features.tokens import mail_tokens

PROGRAM = b"MZ" + bytes(100) + b"PE\0\0"
OLD_DOCUMENT = b"\xd0\xcf\x11\xe0" + bytes(500)
LOGIN = b'<form action="https://x.example"><input type="password"></form>'


def carrying(content, name, file):
    mail = email.message_from_bytes(content, policy=email.policy.default)
    mail.add_attachment(file, "application", "octet-stream", filename=name)
    return mail.as_bytes()


def signs_in(content):
    return mail_tokens(content).envelope.carried


@pytest.mark.parametrize(
    ("name", "file", "signs"),
    [
        ("setup.EXE. ", b"x", {"executable"}),
        ("photo.jpg", PROGRAM, {"executable"}),
        ("bill.pdf   .exe", b"x", {"executable", "double_ending"}),
        ("bill.pdf.html", b"<p>x", {"double_ending"}),
        ("bill.zip", zipped({"a/bill.js": "x"}), {"script"}),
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
        ("source.zip", zipped({f"app/lib/{number}.js": "x" for number in range(30)}), {"source_code"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_attachments_that_training_never_showed(name, file, signs, tiered, later):
    content = carrying(next(own for own in later[1] if b"pat@corp" in own), name, file)
    assert signs_in(content) == signs
    assert (tiered.decision_function(content)[0] > 0) == bool(signs - {"pdf_script", "source_code"})


def test_a_damaged_archive_is_no_error():
    archive = zipped({"inner.zip": zipped({"a.txt": "x" * 99}), "b.docx": "y" * 99})
    generator = random.Random(0)
    for _ in range(300):
        damaged = bytearray(archive)
        for place in generator.sample(range(2, len(archive)), 4):
            damaged[place] = generator.randrange(256)
        assert signs_in(carrying(message(), "a.zip", bytes(damaged))) <= {"closed_archive"}
