"""Counts from a PDF's parsed structure, named as in the PDFMalware2022 table. Nothing is rendered or run."""

import io
import logging
import re
from collections import Counter
from functools import cache
from itertools import islice
from typing import Any

from stockade.core.errors import Unreadable
from stockade.readers.documents import is_pdf

MAX_STREAM_BYTES = 64 << 20  # once decompressed
MAX_OBJECTS = 500_000
MAX_STRUCTURE_BYTES = 128 << 20
TEXT_PAGES, TEXT_CHARACTERS = 10, 100

_SYNTAX = ("obj", "endobj", "stream", "endstream", "xref", "trailer", "startxref")
_NAMES = {
    "pageno": b"Page",
    "encrypt": b"Encrypt",
    "ObjStm": b"ObjStm",
    "JS": b"JS",
    "Javascript": b"JavaScript",
    "AA": b"AA",
    "OpenAction": b"OpenAction",
    "Acroform": b"AcroForm",
    "JBIG2Decode": b"JBIG2Decode",
    "RichMedia": b"RichMedia",
    "launch": b"Launch",
    "EmbeddedFile": b"EmbeddedFile",
    "XFA": b"XFA",
    "Colors": b"Colors",
}
_GENERAL = (
    "pdfsize",
    "metadata size",
    "pages",
    "xref Length",
    "title characters",
    "isEncrypted",
    "embedded files",
    "images",
    "text",
    "header",
)
PDF_COLUMNS = (*_GENERAL, *_SYNTAX, *_NAMES)

_INFO = ("/Title", "/Author", "/Subject", "/Keywords", "/Creator", "/Producer", "/CreationDate", "/ModDate", "/Trapped")
_EMPTY_METADATA_SIZE = 180  # the table measures a printed record, which is this long with every field empty
_NAME = re.compile(rb"/(" + b"|".join(_NAMES.values()) + rb")(?![A-Za-z0-9#])")
_SYNTAX_WORDS = [re.compile(rb"%s(?<![A-Za-z/]%s)(?![A-Za-z0-9])" % (word.encode(), word.encode())) for word in _SYNTAX]
_STRING = re.compile(rb"\((?:[^\\()]++|\\.)*+\)", re.DOTALL)
_SHOWN_TEXT = re.compile(rb"\((?:[^\\()]++|\\.)*+\)|<[0-9A-Fa-f]++>", re.DOTALL)


@cache
def _pikepdf() -> Any:
    import pikepdf

    names = ("flate_max_memory", "png_max_memory", "run_length_max_memory", "tiff_max_memory")
    limits: dict[str, Any] = dict.fromkeys(names, MAX_STREAM_BYTES)
    pikepdf.settings.set_qpdf_limits(**limits, max_stream_filters=4, doc_max_warnings=10_000)
    logging.getLogger("pikepdf").addHandler(logging.NullHandler())
    return pikepdf


def pdf_features(content: bytes) -> tuple[Any, ...]:
    """In the order of `PDF_COLUMNS`."""
    if not is_pdf(content):
        raise Unreadable("it is not a PDF")
    pikepdf = _pikepdf()
    try:
        with pikepdf.open(io.BytesIO(content), inherit_page_attributes=False) as pdf:
            return _counts(pdf, content)
    except pikepdf.PasswordError:
        raise Unreadable("it needs a password") from None
    except Unreadable:
        raise
    except (pikepdf.PdfError, RuntimeError, TypeError, ValueError, LookupError, OverflowError) as error:
        raise Unreadable(f"its structure cannot be read: {str(error).rpartition(': ')[2][:80]}") from None


def _counts(pdf: Any, content: bytes) -> tuple[Any, ...]:
    pikepdf = _pikepdf()
    if (n_objects := len(pdf.get_xref_table())) > MAX_OBJECTS:
        raise Unreadable(f"it is over the limit of {MAX_OBJECTS:,} objects")
    names, images, size = Counter[bytes](), 0, 0
    for item in (pdf.trailer, *pdf.objects):
        if isinstance(item, pikepdf.Object):
            # Written out again, names have lost their escapes, and objects their object streams.
            text = (item.stream_dict if isinstance(item, pikepdf.Stream) else item).unparse(True)
            names.update(_NAME.findall(_STRING.sub(b"", text)))
            images, size = images + (b"/Subtype /Image " in text), size + len(text)
            if size > MAX_STRUCTURE_BYTES:
                raise Unreadable(f"its objects are over the limit of {MAX_STRUCTURE_BYTES >> 20} MB")
    if any("object stream" in warning or "memory limit" in warning for warning in pdf.get_warnings()):
        raise Unreadable(f"an object stream is damaged or over the limit of {MAX_STREAM_BYTES >> 20} MB")
    names |= Counter(_NAME.findall(content))  # what only an older revision or a laxer reader would reach
    info = pdf.trailer.get("/Info")
    fields = [
        str(value)
        if isinstance(info, pikepdf.Dictionary) and isinstance(value := info.get(key), pikepdf.String)
        else ""
        for key in _INFO
    ]
    general = (
        len(content) // 1000,
        _EMPTY_METADATA_SIZE + sum(len(field.encode(errors="replace")) for field in fields),
        len(pdf.pages),
        n_objects + 1,
        len(fields[0]),
        int(pdf.is_encrypted),
        len(pdf.attachments),
        images,
        "Yes" if _has_text(pdf) else "No",
        f"%PDF-{pdf.pdf_version}",
    )
    return *general, *(len(word.findall(content)) for word in _SYNTAX_WORDS), *(names[name] for name in _NAMES.values())


def _has_text(pdf: Any) -> bool:
    """Whether the first pages hold more than a line or so of strings."""
    pikepdf, characters, room = _pikepdf(), 0, MAX_STREAM_BYTES
    for page in islice(pdf.pages, TEXT_PAGES):
        contents = page.obj.get("/Contents")
        for stream in islice(contents, 100) if isinstance(contents, pikepdf.Array) else [contents]:
            if isinstance(stream, pikepdf.Stream) and room > 0:
                try:
                    drawing = stream.read_bytes()
                except (pikepdf.PdfError, RuntimeError):
                    return False
                room -= len(drawing)
                strings = _SHOWN_TEXT.findall(drawing, 0, 1 << 20)
                characters += sum((len(text) - 2) // (1 if text[:1] == b"(" else 4) for text in strings)
                if characters > TEXT_CHARACTERS:
                    return True
    return False
