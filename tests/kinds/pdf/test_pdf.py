import io
import re
import shutil
import subprocess
import zlib

import numpy as np
import pikepdf
import pytest
from pdf_files import PACKED, carrying, handwritten, stream
from samples import pdf

from stockade.core.errors import Unreadable
from stockade.formats.pdf import structure
from stockade.formats.pdf.columns import ACTIVE_NAMES, PDF_COLUMNS
from stockade.formats.pdf.structure import pdf_features, read_pdfs


def counts(content):
    return dict(zip(PDF_COLUMNS, pdf_features(content), strict=True))


def test_a_plain_file():
    found = counts(pdf(3))
    expected = {
        "pages": 3,
        "pageno": 3,
        "obj": 8,
        "endobj": 8,
        "stream": 3,
        "endstream": 3,
        "xref": 1,
        "trailer": 1,
        "startxref": 1,
    }
    assert (
        found | expected | {"metadata size": 180, "xref Length": 9, "text": "Yes", "JS": 0, "header": "%PDF-1.3"}
        == found
    )


@pytest.mark.parametrize(
    "content",
    [
        pdf(script=True, **PACKED),
        pdf(script=True).replace(b"/JavaScript", b"/J#61vaScript"),
        pdf(script=True, encryption=pikepdf.Encryption(owner="x"), **PACKED),
    ],
    ids=["object stream", "escaped name", "encrypted"],
)
def test_scripts_are_seen_where_a_byte_scan_misses_them(content):
    found = counts(content)
    assert b"/JavaScript" not in content
    assert (found["Javascript"], found["JS"], found["OpenAction"], found["text"]) == (1, 1, 1, "No")


def test_counts_agree_with_mupdf(tmp_path):
    if not shutil.which("mutool"):
        pytest.skip("mutool is not installed, so PDF counts were not checked against MuPDF")
    for content in (pdf(4, script=True, **PACKED), pdf(2)):
        (tmp_path / "a.pdf").write_bytes(content)
        objects = subprocess.run(["mutool", "show", tmp_path / "a.pdf", "grep"], capture_output=True, check=True).stdout
        found = counts(content)
        for column, name in {
            "pageno": b"Page",
            "Javascript": b"JavaScript",
            "JS": b"JS",
            "OpenAction": b"OpenAction",
            "ObjStm": b"ObjStm",
        }.items():
            assert found[column] == len(re.findall(rb"/%s\b" % name, objects))


def bomb():
    """A script inside an object stream that expands past the limit."""
    content = pdf(script=True, **PACKED)
    head, packed, tail = re.match(rb"(.*?/Length )\d+( .*?stream\n)(.*)", content, re.DOTALL).groups()
    inflater = zlib.decompressobj()
    stream = zlib.compress(inflater.decompress(tail) + b" " * (70 << 20), 1)
    grown = head + b"%d" % len(stream) + packed + stream + inflater.unused_data
    start = re.search(rb"\d+ 0 obj\s*<< /Type /XRef", grown).start()
    return re.sub(rb"startxref\n\d+", b"startxref\n%d" % start, grown)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: pdf(encryption=pikepdf.Encryption(user="x", owner="y")), "password"),
        (lambda: b"%PDF-1.4\nnothing", "cannot be read"),
        (bomb, "cannot be read|limit"),
        (lambda: b"PK", "not a PDF"),
    ],
)
def test_unreadable_files(make, reason):
    with pytest.raises(Unreadable, match=reason):
        pdf_features(make())


def test_mutated_files_give_counts_or_a_reason():
    random, outcomes = np.random.default_rng(0), set()
    for seed in (pdf(2, script=True), pdf(2, script=True, **PACKED)):
        for _ in range(300):
            mutant = io.BytesIO(seed).getbuffer()
            for place in random.integers(len(seed), size=3):
                mutant[place] = random.integers(256)
            try:
                outcomes.add(len(pdf_features(bytes(mutant))))
            except Unreadable:
                outcomes.add("unreadable")
    assert outcomes == {len(PDF_COLUMNS), "unreadable"}


def one_page(contents, *others):
    tree = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Kids[3 0 R]/Count 1>>"]
    return handwritten(*tree, b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]/Contents 4 0 R>>", contents, *others)


def active(content):
    return {column: count for column, count in counts(content).items() if column in ACTIVE_NAMES and count}


SCRIPT = {"JS": 1, "Javascript": 1, "OpenAction": 1}


@pytest.mark.parametrize(
    "prefix", [b"To: x\n", b"Notice: a fault\n", b"\xef\xbb\xbf", b"GIF89a(" + bytes(5000)], ids=range(4)
)
@pytest.mark.parametrize("saving", [{}, PACKED], ids=["plain", "packed"])
def test_nothing_before_the_header_changes_the_counts(prefix, saving):
    content = pdf(2, script=True, **saving)
    assert counts(prefix + content) | {"pdfsize": 0} == counts(content) | {"pdfsize": 0}


@pytest.mark.parametrize(
    "content",
    [
        pdf(script=True)[9:],
        handwritten(b"<</Type/Catalog/OpenAction 2 0 R>>", b"<</S/JavaScript/J#53(1;)>>"),
        handwritten(b"(", b"<</OpenAction<</S/JavaScript/JS(1;)>>>>"),
        handwritten(
            stream(zlib.compress(b"2 0 <</OpenAction<</S/JavaScript/JS(1;)>>>>"), b"/N 1/First 4/Filter/FlateDecode")
        ),
        pdf(script=True, **PACKED) + pdf(),
    ],
    ids=["no header", "no page tree", "stray bracket", "unlisted object stream", "replaced by a later file"],
)
def test_a_script_is_counted_in_a_damaged_file(content):
    assert active(content) == SCRIPT


@pytest.mark.parametrize(
    "hiding",
    [
        stream(b"\n2 0 obj<</JS(1;)>>endobj"),
        stream(b"3c3c", b"/N 1/First 4/Filter/ASCIIHexDecode"),
        b"<</EF<</F 1 0 R>>>>",
    ],
    ids=["inside a stream", "object stream", "embedded file"],
)
def test_a_damaged_file_with_somewhere_to_hide_is_unreadable(hiding):
    with pytest.raises(Unreadable, match="cannot be read"):
        pdf_features(handwritten(hiding))


@pytest.mark.parametrize(
    "content",
    [
        one_page(stream(b"BT (HTML/CSS/JS and /JavaScript, endstream endobj /AA) Tj ET")),
        one_page(stream(b""), stream(b"\xff/AA\0/JS\xfe obj ", b"/Subtype/Image/Width 9")),
        one_page(stream(b""), b"<</Title(One (nested) /JS \\) /AA)>> % /Launch"),
        one_page(stream(b""), b"<</BaseFont/AA+Serif/JS_1 0>>"),
    ],
    ids=["page text", "pixels", "string and comment", "longer names"],
)
def test_only_the_structure_is_counted(content):
    found = counts(content)
    assert active(content) == {}
    assert found["obj"] == found["endobj"] == found["xref Length"] - 1


@pytest.mark.parametrize("as_annotation", [False, True])
@pytest.mark.parametrize(
    "saving", [{"compress_streams": False}, PACKED | {"encryption": pikepdf.Encryption(owner="x")}]
)
def test_embedded_pdfs_are_looked_into(as_annotation, saving):
    once = carrying(b"To: x\n" + pdf(script=True), as_annotation, **saving)
    assert active(once) == SCRIPT | {"EmbeddedFile": 1}
    assert active(carrying(once, as_annotation, **saving)) == SCRIPT | {"EmbeddedFile": 2}
    assert counts(once)["pageno"] == 1


def test_an_embedded_pdf_that_cannot_be_read_is_named():
    with pytest.raises(Unreadable, match="password, in an embedded PDF"):
        pdf_features(carrying(pdf(encryption=pikepdf.Encryption(user="x", owner="y"))))


def test_links_and_scripts_for_mail():
    links = b"<</Annots[<</A<</S/URI/URI(https://a.example/\\170)>>>> <</A<</URI 6 0 R>>>>]>>"
    linking = one_page(stream(b""), links, b"<%s>" % b"https://b.example/".hex().encode())
    plain, embedded, scripted, broken = read_pdfs([linking, carrying(linking), pdf(script=True), b"%PDF-"])
    assert sorted(plain.links) == sorted(embedded.links) == ["https://a.example/x", "https://b.example/"]
    assert [own.has_scripts for own in (plain, scripted, broken)] == [False, True, False]
    assert broken.problem


@pytest.mark.parametrize("unit", [b"(", b"(\\", b"<0", b">>stream\n", b"1 0 obj", b"endobj(", b"/#", b"%"])
def test_a_repeated_piece_is_read_within_the_limits(unit):
    repeated = unit * (400_000 // len(unit))
    drawn = one_page(stream(zlib.compress(repeated), b"/Filter/FlateDecode"))
    for reading in read_pdfs([drawn, pdf() + repeated]):
        assert "within the limits" not in (reading.problem or "")


def test_a_file_that_asks_for_too_much_is_unreadable_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(structure, "BASE_SECONDS", 0.3)
    document = pikepdf.open(io.BytesIO(pdf()))
    squeezed = zlib.compress(zlib.compress(bytes(30 << 20), 1))
    for number in range(200):
        document.attachments[str(number)] = b""
        document.attachments[str(number)].obj.EF.F.write(squeezed, filter=[pikepdf.Name.FlateDecode] * 2)
    file = io.BytesIO()
    document.save(file, compress_streams=False, stream_decode_level=pikepdf.StreamDecodeLevel.none)
    with pytest.raises(Unreadable, match="within the limits"):
        pdf_features(file.getvalue())
    assert active(pdf(script=True)) == SCRIPT
