"""The text and links of Office and RTF files, and of QR codes. Only the confined process imports this."""

import html
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from stockade.formats.mail.files.types import FileType, file_type
from stockade.formats.mail.links import links_in

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_XML_BYTES = 16 << 20  # of each member that is searched for links or text
MAX_PIXELS = 50_000_000
MAX_PDF_PAGES = 2  # that are searched for pictures
MAX_PDF_PICTURES = 10  # of each page
ENOUGH_PIXELS = (1600, 1600)  # a larger photograph is decoded at a fraction of its size, down to this

# The member, or the stream, by which each format is known.
_ZIPPED_FORMATS = {"word/": "docx", "xl/": "xlsx", "ppt/": "pptx"}
_COMPOUND_FORMATS = {"WordDocument": "doc", "Workbook": "xls", "PowerPoint Document": "ppt"}
_OPEN_DOCUMENT = "content.xml"

_RELATIONSHIP = re.compile(r"<Relationship\s[^<>]*+>")
_TARGET = re.compile(r"""\bTarget\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
_HREF = re.compile(r'\bhref="([^"]*+)"')
_OPEN_DOCUMENT_GAP = re.compile(r"</?text:(?:p|h|s|tab|line-break)\b[^<>]*+>")
_XML_TAG = re.compile(r"<[^<>]*+>")
# A link can also be an instruction: a field of Word, which may be cut into runs, or a formula of a spreadsheet.
_XML_INSTRUCTION = re.compile(
    r"[<:](?:instrText|(?P<formula>f))(?:\s[^<>]{0,300}+)?>(?P<text>[^<]*+)"
    r"""|:(?:instr|formula)\s*+=\s*+(?P<attribute>"[^"]*+"|'[^']*+')|fldCharType"""
)
_JOINED_STRINGS = re.compile(r'"\s*+&\s*+"')
_BINARY_FIELD = re.compile(r"\x13\s*+(?i:HYPERLINK|INCLUDE)[^\x13-\x15]*+")
_BINARY_STRING = re.compile(r"\x17(?P<length>.)\x01?(?=(?P<text>(?i:http|www\.).{1,255}))", re.DOTALL)  # in a formula
_RTF_FIELD = re.compile(r"\\fldinst(?>[^\\]++|\\(?!fld|field))*+")
_RTF_MARKUP = re.compile(r"\\'(?P<code>[0-9a-fA-F]{2})|\\(?P<sign>[\\{}])|\\[a-z]++-?\d*+ ?|[{}\r\n]")
# The library passes over the groups that these words open: headers, footers, notes and text boxes.
_RTF_ASIDE = re.compile(r"(?:\\\*\s*+)?\\(?:(?:header|footer)[lrf]?|footnote|shp|shpinst|shptxt)(?![a-z])")
# The library takes a microsecond for each character, and most of a large file is the digits of its pictures.
_RTF_PICTURE_DATA = re.compile(r"(?<=\s)(?>[0-9a-fA-F]{64,}+\s*+)++(?=\})")


class DocumentText(NamedTuple):
    text: str
    addresses: list[str]


def is_office_zip(names: list[str]) -> bool:
    return "[Content_Types].xml" in names or ("mimetype" in names and _OPEN_DOCUMENT in names)


def read_document(content: bytes) -> DocumentText:
    """For a zip that `is_office_zip`, a compound file or RTF. A damaged one raises whatever its library does."""
    match file_type(content):
        case FileType.RTF:
            return _rtf(content)
        case FileType.ZIP:
            return _zipped(content)
    formats = [name for stream, name in _COMPOUND_FORMATS.items() if f"{stream}\0".encode("utf-16-le") in content]
    text, addresses = _office(content, formats)
    return DocumentText(text, addresses + _addresses_in(_binary_instructions(content)))


def _office(content: bytes, formats: list[str]) -> DocumentText:
    """Under the first format that fits: a document with a workbook embedded in it has the marks of both."""
    from office_oxide import Document, OfficeOxideError

    for name in formats:
        try:
            document = Document.from_bytes(content, name)  # type: ignore[arg-type]
        except OfficeOxideError:
            continue
        return DocumentText(document.plain_text(), list(map(html.unescape, _HREF.findall(document.to_html()))))
    return DocumentText("", [])


def _zipped(content: bytes) -> DocumentText:
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = archive.namelist()

    def xml(name: str) -> str:
        return archive.open(name).read(MAX_XML_BYTES).decode(errors="replace")

    if _OPEN_DOCUMENT in names and "[Content_Types].xml" not in names:
        body = "\n".join(xml(name) for name in (_OPEN_DOCUMENT, "styles.xml") if name in names)  # headers are styles
        text = _XML_TAG.sub("", _OPEN_DOCUMENT_GAP.sub("\n", body))
        addresses = [*map(html.unescape, _HREF.findall(body)), *_addresses_in(_xml_instructions(body))]
        return DocumentText(html.unescape(text), addresses)
    formats = [name for folder, name in _ZIPPED_FORMATS.items() if any(member.startswith(folder) for member in names)]
    text, addresses = _office(content, formats or list(_ZIPPED_FORMATS.values()))
    # The library's links leave out those on pictures and shapes, and templates that are fetched on opening.
    for name in names:
        for relationship in _RELATIONSHIP.findall(xml(name)) if name.endswith(".rels") else ():
            if "External" in relationship and (target := _TARGET.search(relationship)):
                addresses.append(html.unescape(target[1] or target[2] or ""))
        if name.endswith(".xml"):
            addresses += _addresses_in(_xml_instructions(xml(name)))
        elif name.endswith(".bin") and "worksheets/" in name:
            addresses += _addresses_in(_binary_instructions(archive.open(name).read(MAX_XML_BYTES)))
    return DocumentText(text, addresses)


def _addresses_in(instructions: str) -> list[str]:
    return [link.url for link in links_in(_JOINED_STRINGS.sub("", instructions))]


def _xml_instructions(xml: str) -> str:
    """Its fields and formulas, one to a line."""
    pieces = []
    for found in _XML_INSTRUCTION.finditer(xml):
        if found["text"] is not None and not found["formula"]:
            pieces.append(found["text"])
        else:
            pieces += ["\n", found["text"] or (found["attribute"] or "")[1:-1], "\n"]
    return html.unescape("".join(pieces))


def _binary_instructions(content: bytes) -> str:
    """The same for the binary formats. Without its NULs, an address is the same in both of their encodings."""
    text = content.replace(b"\0", b"").decode("latin-1")
    strings = [found["text"][: ord(found["length"])] for found in _BINARY_STRING.finditer(text)]
    return "\n".join(_BINARY_FIELD.findall(text) + strings)


def _rtf_instructions(source: str) -> str:
    """The same for RTF."""

    def letter(markup: re.Match[str]) -> str:
        return chr(int(markup["code"], 16)) if markup["code"] else markup["sign"] or ""

    return "\n".join(_RTF_MARKUP.sub(letter, field) for field in _RTF_FIELD.findall(source))


def _rtf(content: bytes) -> DocumentText:
    from striprtf.striprtf import rtf_to_text

    source = _RTF_PICTURE_DATA.sub("", content.decode("cp1252", "replace"))
    source = _RTF_ASIDE.sub(r"\\par", source)
    # The library's own search for links takes quadratic time, so it is given none to find.
    text = rtf_to_text(re.sub("(?i)hyperlink ", "hyperlink{} ", source), errors="replace")
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return DocumentText(text, _addresses_in(_rtf_instructions(source)))


def qr_texts(content: bytes) -> Iterator[str]:
    """What each QR code says, in an image or in the pictures on a PDF's first pages."""
    from PIL import Image
    from zxingcpp import BarcodeFormat, BarcodeFormats, read_barcodes

    for picture in _pdf_pictures(content) if file_type(content) is FileType.PDF else [_picture(content)]:
        picture.draft("L", ENOUGH_PIXELS)
        if picture.width * picture.height > MAX_PIXELS:
            continue
        if picture.has_transparency_data:  # a code may be black on transparent black
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        yield from (code.text for code in read_barcodes(picture.convert("L"), BarcodeFormats(BarcodeFormat.QRCode)))


def _picture(content: bytes) -> "Image":
    """Of an animation, the first frame. Pillow knows other formats, for some of which it would run a program."""
    from PIL import Image

    return Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF"])


def _pdf_pictures(content: bytes) -> "Iterator[Image]":
    import pikepdf

    with pikepdf.open(io.BytesIO(content)) as pdf:
        for page in islice(pdf.pages, MAX_PDF_PAGES):
            for stream in islice(page.get_images().values(), MAX_PDF_PICTURES):
                picture = pikepdf.PdfImage(stream)  # type: ignore[arg-type]
                if "/JBIG2Decode" not in picture.filters:  # pikepdf would run a program for it
                    yield picture.as_pil_image()
