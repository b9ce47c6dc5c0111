import io
import re
import shutil
import subprocess
import zlib

import numpy as np
import pikepdf
import pytest
from samples import pdf

from stockade.core.errors import Unreadable
from stockade.kinds.pdf.structure import PDF_COLUMNS, pdf_features

PACKED = {"object_stream_mode": pikepdf.ObjectStreamMode.generate}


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
