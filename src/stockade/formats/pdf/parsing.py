"""A PDF's columns and links, read with qpdf. Nothing is rendered or run.

Only confined processes import this module: a few kilobytes can ask qpdf for gigabytes.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import pikepdf
from pikepdf import Array, Dictionary, Object, Pdf, Stream, String

from stockade.core.errors import Unreadable
from stockade.formats.pdf.columns import ACTIVE_NAMES, GENERAL, KEYWORDS, NAMES
from stockade.formats.pdf.syntax import (
    MAX_STREAM_BYTES,
    STRING,
    WrittenObjects,
    count_names,
    has_nested_objects,
    read_written,
)
from stockade.formats.sniffing import PDF_HEADER, opens_as_pdf

MAX_OBJECTS = 500_000
MAX_EMBEDDING_DEPTH = 8
MAX_LINKS = 10_000
TEXT_PAGES = 10
TEXT_STREAMS = 100  # of each page
TEXT_BYTES = 1 << 20  # of each stream
TEXT_CHARACTERS = 100

_INFO = ("/Title", "/Author", "/Subject", "/Keywords", "/Creator", "/Producer", "/CreationDate", "/ModDate", "/Trapped")
_EMPTY_METADATA_SIZE = 180  # the table measures a printed record, which is this long with every field empty
_SHOWN_TEXT = re.compile(STRING + rb"|<[0-9A-Fa-f]++>", re.DOTALL)
_VERSION = re.compile(rb"%PDF-\d\.\d")
DAMAGE = (pikepdf.PdfError, RuntimeError, TypeError, ValueError, LookupError, OverflowError)

pikepdf.settings.set_qpdf_limits(
    flate_max_memory=MAX_STREAM_BYTES,
    png_max_memory=MAX_STREAM_BYTES,
    run_length_max_memory=MAX_STREAM_BYTES,
    tiff_max_memory=MAX_STREAM_BYTES,
    doc_max_warnings=10_000,
)


@dataclass
class _PdfFacts:
    """What one file holds, with the active content and the links of the PDFs inside it."""

    general: dict[str, int | str]
    keywords: dict[str, int] = field(default_factory=dict)
    names: Counter[bytes] = field(default_factory=Counter)
    links: list[str] = field(default_factory=list)
    embedded: dict[tuple[int, int], Object] = field(default_factory=dict)  # streams, by object number


def read_files(contents: list[bytes]) -> Iterator[dict[str, object]]:
    """For each file, the fields of a `structure.PdfReading`."""
    return map(_answer, contents)


def _answer(content: bytes) -> dict[str, object]:
    try:
        found = _read(content, depth=0)
    except Unreadable as error:
        return {"problem": str(error)}
    row = [found.general[column] for column in GENERAL]
    row += [found.keywords[word] for word in KEYWORDS]
    row += [found.names[name] for name in NAMES.values()]
    return {"row": row, "links": list(dict.fromkeys(found.links))[:MAX_LINKS]}


def _read(content: bytes, depth: int) -> _PdfFacts:
    """Join what the parser finds with what is written in the file, then add the embedded PDFs."""
    written = read_written(content)
    try:
        found, files = _parse(content, written)
    except pikepdf.PasswordError:
        raise Unreadable("it needs a password") from None
    except Unreadable:
        raise
    except DAMAGE as error:
        # A viewer may still open it, so the written objects stand in if nothing can be hiding from them.
        if not written.keywords["obj"] or not written.is_complete or has_nested_objects(content, written):
            raise Unreadable(f"its structure cannot be read: {str(error).rpartition(': ')[2][:80]}") from None
        found = _PdfFacts(_general_without_parser(content, written.keywords["obj"], written.names[b"Page"]))
        files = []
    found.keywords = written.keywords
    found.names |= written.names
    for file in files:
        _add_embedded(found, file, depth + 1)
    return found


def _add_embedded(found: _PdfFacts, file: bytes, depth: int) -> None:
    if depth > MAX_EMBEDDING_DEPTH:
        raise Unreadable(f"it is over the limit of {MAX_EMBEDDING_DEPTH} PDFs inside one another")
    try:
        inner = _read(file, depth)
    except Unreadable as error:
        if PDF_HEADER in file:
            raise Unreadable(f"{error}, in an embedded PDF" if depth == 1 else str(error)) from None
        inner = _PdfFacts({}, names=read_written(file).names)  # text, perhaps, that only has a PDF's words in it
    found.links += inner.links
    found.names.update({name: inner.names[name] for name in ACTIVE_NAMES.values()})


def open_pdf(content: bytes) -> Pdf:
    """Open a file from its header on. Offsets count from there, and qpdf looks for it only near the start."""
    start = max(0, content.find(PDF_HEADER))
    return pikepdf.open(io.BytesIO(content[start:]), inherit_page_attributes=False)


def _parse(content: bytes, written: WrittenObjects) -> tuple[_PdfFacts, list[bytes]]:
    """What the listed objects hold, and the PDFs that are embedded in them."""
    with open_pdf(content) as pdf:
        n_objects = len(pdf.get_xref_table())
        if n_objects > MAX_OBJECTS:
            raise Unreadable(f"it is over the limit of {MAX_OBJECTS:,} objects")
        found = _walk(pdf)
        warnings = "\n".join(pdf.get_warnings())
        if "object stream" in warnings or "memory limit" in warnings:
            raise Unreadable(f"an object stream is damaged or over the limit of {MAX_STREAM_BYTES >> 20} MB")
        if "reconstruct" in warnings and _repair_may_hide_objects(pdf, content, written):
            raise Unreadable("it is damaged, and a viewer may repair it to show objects that cannot be looked into")
        found.general |= _general(pdf, len(content), n_objects)
        return found, list(filter(opens_as_pdf, map(_embedded_bytes, found.embedded.values())))


def _repair_may_hide_objects(pdf: Pdf, content: bytes, written: WrittenObjects) -> bool:
    """Whether the repaired file leaves out objects that the count of the written ones may have missed too.

    Viewers repair a file in different ways. So a harmless file that is put after another could hide that one from qpdf.
    """
    if has_nested_objects(content, written):
        return True
    entries = pdf.get_xref_table().values()
    n_plain = sum(entry.type == 1 for entry in entries)
    object_streams = {entry.obj_stream_number for entry in entries if entry.type == 2}
    reaches_all = n_plain >= written.keywords["obj"] and len(object_streams) >= written.n_object_streams
    return not (written.is_complete or reaches_all)


def _walk(pdf: Pdf) -> _PdfFacts:
    """Count the names in every object. Written out again, they have lost escapes, object streams and encryption."""
    found = _PdfFacts({})
    texts = []
    for item in (pdf.trailer, *pdf.objects):
        if not isinstance(item, Object):
            continue
        if isinstance(item, Stream):
            item = item.stream_dict
        text = item.unparse(True)
        texts.append(text)
        if b"/URI " in text or b"/EF " in text:
            _collect_targets(item, found)
    found.names = count_names(b"\n".join(texts))
    found.names |= Counter({b"EmbeddedFile": len(found.embedded)})  # an embedded file need not state its type
    found.general["images"] = sum(b"/Subtype /Image " in text for text in texts)
    return found


def _collect_targets(item: Object, found: _PdfFacts) -> None:
    """Note the links and the embedded files that this object names."""
    for dictionary in _dictionaries_in(item):
        link = dictionary.get("/URI")
        if isinstance(link, String):
            found.links.append(_text(link))
        files = dictionary.get("/EF")
        if isinstance(files, Dictionary):
            found.embedded |= {file.objgen: file for file in files.values() if isinstance(file, Stream)}


def _dictionaries_in(item: Object) -> Iterator[Object]:
    """The object's own dictionaries, at any depth, without following references."""
    pending = [item]
    while pending:
        item = pending.pop()
        if isinstance(item, Dictionary):
            yield item
            children = list(item.values())
        else:
            children = list(item) if isinstance(item, Array) else []
        pending += [child for child in children if isinstance(child, Array | Dictionary) and not child.is_indirect]


def _embedded_bytes(stream: Object) -> bytes:
    try:
        return stream.read_bytes(pikepdf.StreamDecodeLevel.specialized)
    except DAMAGE:
        raise Unreadable(f"an embedded file is damaged or over the limit of {MAX_STREAM_BYTES >> 20} MB") from None


def _text(value: object) -> str:
    if not isinstance(value, String):
        return ""
    try:
        return str(value)
    except UnicodeError:
        return bytes(value).decode(errors="replace")


def _general(pdf: Pdf, size: int, n_objects: int) -> dict[str, int | str]:
    info = pdf.trailer.get("/Info")
    fields = [_text(info.get(key)) for key in _INFO] if isinstance(info, Dictionary) else [""]
    return {
        "pdfsize": size // 1000,
        "metadata size": _EMPTY_METADATA_SIZE + sum(len(text.encode(errors="replace")) for text in fields),
        "pages": len(pdf.pages),
        "xref Length": n_objects + 1,
        "title characters": len(fields[0]),
        "isEncrypted": int(pdf.is_encrypted),
        "embedded files": len(pdf.attachments),
        "text": "Yes" if _has_text(pdf) else "No",
        "header": f"%PDF-{pdf.pdf_version}",
    }


def _general_without_parser(content: bytes, n_objects: int, n_pages: int) -> dict[str, int | str]:
    version = _VERSION.search(content)
    known: dict[str, int | str] = {
        "pdfsize": len(content) // 1000,
        "metadata size": _EMPTY_METADATA_SIZE,
        "pages": n_pages,
        "xref Length": n_objects + 1,
        "text": "No",
        "header": version[0].decode() if version else "%PDF-1.2",  # as qpdf assumes
    }
    return {column: known.get(column, 0) for column in GENERAL}


def _has_text(pdf: Pdf) -> bool:
    """Whether the first pages hold more than a line or so of strings."""
    characters = 0
    for drawing in _first_drawings(pdf):
        for string in _SHOWN_TEXT.finditer(drawing, 0, TEXT_BYTES):
            digits_each = 1 if string[0].startswith(b"(") else 4
            characters += max(0, len(string[0]) - 2) // digits_each
            if characters > TEXT_CHARACTERS:
                return True
    return False


def _first_drawings(pdf: Pdf) -> Iterator[bytes]:
    """The content streams of the first pages, until one is damaged or they have grown too long."""
    room = 4 * TEXT_BYTES
    for page in islice(pdf.pages, TEXT_PAGES):
        contents = page.obj.get("/Contents")
        streams = islice(contents, TEXT_STREAMS) if isinstance(contents, Array) else [contents]
        for stream in streams:
            if not isinstance(stream, Stream):
                continue
            try:
                drawing = stream.read_bytes()
            except DAMAGE:
                return
            yield drawing
            room -= len(drawing)
            if room <= 0:
                return
