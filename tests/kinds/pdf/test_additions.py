"""Proofs about PDFs rest on one fact, which these tests try to break: no addition lowers a count of active content."""

import io
import re
import zlib
from collections import Counter

import pikepdf
import pytest
from pdf_files import PACKED, attached, carrying, stream
from samples import multipart, pdf

from stockade.core.errors import Unreadable
from stockade.formats.pdf.additions import ADDITIONS, with_additions
from stockade.formats.pdf.columns import ACTIVE_NAMES, PDF_COLUMNS
from stockade.kinds.pdf.attachments import pdfs_in

LOCKED = {"encryption": pikepdf.Encryption(owner="x")}


def counts(content, columns=ACTIVE_NAMES):
    """Of the PDF with the most."""
    rows = [dict(zip(PDF_COLUMNS, row, strict=True)) for row in pdfs_in(content).values()]
    return max((Counter({column: row[column] for column in columns}) for row in rows), key=Counter.total)


def scripted(**saving):
    """Two scripts and an attachment."""
    document = pikepdf.open(io.BytesIO(pdf(script=True)))
    document.pages[0].AA = pikepdf.Dictionary(O=pikepdf.Dictionary(S=pikepdf.Name.JavaScript, JS="2;"))
    document.attachments["a.txt"] = b"a"
    file = io.BytesIO()
    document.save(file, **saving)
    return file.getvalue()


def updated(content, *objects, first=900):
    """With an incremental update, which leaves the file's own bytes as they are."""
    start = content.find(b"%PDF-")
    with pikepdf.open(io.BytesIO(content[start:])) as document:
        kept = b" ".join(
            b"%s %s" % (key.encode(), document.trailer[key].unparse())
            for key in ("/Root", "/Encrypt", "/ID")
            if key in document.trailer
        )
    previous = re.findall(rb"startxref\s+(\d+)", content)[-1]
    table = b"xref\n%d %d\n" % (first, len(objects))
    for number, text in enumerate(objects, first):
        table += b"%010d 00000 n \n" % (len(content) - start)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, text)
    trailer = b"trailer\n<<%s/Prev %s/Size 1000>>\nstartxref\n%d\n%%%%EOF\n" % (kept, previous, len(content) - start)
    return content + table + trailer


def object_stream(text, number=950):
    header = b"%d 0 " % number
    return stream(zlib.compress(header + text), b"/Type/ObjStm/N 1/First %d/Filter/FlateDecode" % len(header))


def in_hex(content):
    """With its object stream in an encoding that only a parser reads."""
    head, middle, tail = re.match(rb"(.*?/Length )\d+( .*?stream\n)(.*)", content, re.DOTALL).groups()
    inflater = zlib.decompressobj()
    data = inflater.decompress(tail).hex().encode()
    grown = head + b"%d" % len(data) + middle.replace(b"FlateDecode", b"ASCIIHexDecode") + data + inflater.unused_data
    start = re.search(rb"\d+ 0 obj\s*<< /Type /XRef", grown).start()
    return re.sub(rb"startxref\n\d+", b"startxref\n%d" % start, grown)


FILES = {
    "plain": scripted(),
    "packed": scripted(**PACKED),
    "packed, without an attachment": pdf(script=True, **PACKED),
    "encrypted": scripted(**PACKED, **LOCKED),
    "packed in hex": in_hex(pdf(script=True, **PACKED)),
    "plain and packed": updated(pdf(script=True, **PACKED), b"<</S/JavaScript/JS(3;)>>"),
    "unlisted objects": updated(pdf(), object_stream(b"[<</JS(1;)>> <</JS(2;)>> <</JS(3;)>>]")),
    "embedded": carrying(scripted(**PACKED)),
    "embedded in a packed file": carrying(scripted(), **PACKED),
}
BROKEN_OBJECT_STREAM = stream(b"3c3c", b"/Type/ObjStm/N 1/First 4/Filter/ASCIIHexDecode")
# Each leaves all of the file's bytes in place.
WRAPPINGS = {
    "an update with a form": lambda file: updated(file, b"<</AcroForm<</Fields[]>>>>"),
    "an update with a script": lambda file: updated(file, b"<</JS(4;)>>"),
    "an update with an object stream": lambda file: updated(file, object_stream(b"<</JS(4;)>>")),
    "an update with an open string": lambda file: updated(file, b"(", object_stream(b"(")),
    "a duplicate object": lambda file: updated(updated(file, b"<</JS(4;)>>"), b"null"),
    "a second file after it": lambda file: file + pdf(),
    "a packed file after it": lambda file: file + pdf(**PACKED),
    "a second file before it": lambda file: pdf() + file,
    "a packed file before it": lambda file: pdf(**PACKED) + file,
    "files on both sides": lambda file: pdf() + file + pdf(2),
    "a second header": lambda file: b"%PDF-1.4\n" + file,
    "a stream around it": lambda file: b"%PDF-1.4\n99 0 obj\n" + stream(file) + b"\nendobj\n",
    "an open string before it": lambda file: b"%PDF-1.4\n99 0 obj (" + file,
    "a wrong offset": lambda file: file + b"startxref\n7\n%%EOF\n",
    "a root without pages": lambda file: file + b"990 0 obj<<>>endobj\ntrailer<</Root 990 0 R>>\nstartxref\n7\n%%EOF",
    "a long tail": lambda file: file + bytes(5000),
    "many faults": lambda file: updated(file, b"[%s]" % (b"} " * 11_000)),
    "deep arrays": lambda file: updated(file, b"[" * 600 + b"]" * 600),
    "a message before it": lambda file: multipart("mixed", attached(pdf())) + file,
}


def assert_none_falls(before, edited):
    """An unreadable file is not passed, so it has not evaded."""
    try:
        after = counts(edited)
    except Unreadable:
        return
    assert not before - after


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("file", FILES)
def test_no_bytes_around_a_file_lower_a_count(file, wrapping):
    before = counts(FILES[file])
    assert before["JS"]
    assert_none_falls(before, WRAPPINGS[wrapping](FILES[file]))


@pytest.mark.parametrize("file", ["plain", "packed", "encrypted"])
def test_a_file_that_is_made_unreadable_does_not_vanish_from_what_carries_it(file):
    before = counts(FILES[file])
    unreadable = FILES[file] + b"99 0 obj\n" + BROKEN_OBJECT_STREAM + b"\nendobj\ntrailer<</Root 99 0 R>>\nstartxref\n7"
    with pytest.raises(Unreadable):
        counts(unreadable)
    assert_none_falls(before, carrying(bytes(2000) + unreadable))
    assert_none_falls(before, multipart("mixed", attached(pdf())) + unreadable)
    assert_none_falls(before, multipart("mixed", "\n" + pdf(compress_streams=False).decode("latin-1")) + unreadable)


@pytest.mark.parametrize("file", ["plain", "packed", "encrypted", "embedded"])
def test_each_addition_raises_its_own_count_and_no_other_of_active_content(file):
    saved = with_additions(FILES[file], {})
    assert counts(saved) == counts(FILES[file])
    for column in ADDITIONS:
        rise = counts(with_additions(FILES[file], {column: 3}), ADDITIONS)
        rise.subtract(counts(saved, ADDITIONS))
        assert rise[column] >= 3, column
        raised = {name for name in ACTIVE_NAMES if rise[name]}
        assert raised == {name for name in ACTIVE_NAMES if ADDITIONS[name] == ADDITIONS[column]}


def test_a_file_that_cannot_be_opened_is_not_edited():
    assert with_additions(b"%PDF-1.4\nnothing", {"pages": 1}) is None
    assert with_additions(pdf(encryption=pikepdf.Encryption(user="x", owner="y")), {}) is None
