"""Signs that an attached file is meant to run, or to take a password. Nothing is run, and little is unpacked."""

import io
import re
from collections.abc import Iterator

from stockade.formats.mail.content import Content

PEEKED_BYTES = 256
MAX_ZIP_DEPTH = 2
MAX_ZIP_ENTRIES = 10_000
MAX_UNPACKED_FILES = 10  # of one archive
MAX_UNPACKED_BYTES = 32 << 20  # of one message
FEW_FILES = 10  # an archive with more may be source code, where scripts are ordinary

_PROGRAMS = frozenset("exe scr pif cpl msi msix msp appx hta lnk vbs vbe jse wsf wsh chm xll iso vhd vhdx scf".split())
_SCRIPTS = frozenset("js jar bat cmd ps1 reg dll".split())
_WITH_MACROS = frozenset("docm dotm xlsm xltm xlam pptm potm ppam ppsm".split())
_DOCUMENTS = frozenset("pdf doc docx xls xlsx ppt pptx rtf txt csv jpg jpeg png gif mp3 mp4 wav".split())
_DISGUISED = _PROGRAMS | _SCRIPTS | {"com", "htm", "html", "shtml", "svg", "url"}
_CONTAINERS = frozenset("zip doc docx xls xlsx xlsb ppt pptx".split())
_ENDINGS = re.compile(r"(?:\.(\w{1,5})[\s_]*)?\.(\w{1,5})[\s.]*$")
_OLE = b"\xd0\xcf\x11\xe0"
_OLE_MACROS = "_VBA_PROJECT".encode("utf-16-le")
_RIGHT_TO_LEFT = "\u202e"


def attachment_signs(content: Content) -> set[str]:
    """The names of the signs that a message's files show."""
    signs = set()
    if any(not part.shown and part.filename for part in content.password_forms):
        signs.add("login_form")
    if any(pdf.has_scripts for pdf in content.pdfs):
        signs.add("pdf_script")
    if any(pdf.problem for pdf in content.pdfs):
        signs.add("unreadable_pdf")
    inspector = _Inspector()
    for part in content.mail.attachments:
        signs.update(_name_signs(part.filename, scripts_count=True))
        if part.decoded(PEEKED_BYTES).content.startswith((b"MZ", b"PK", _OLE)):
            signs.update(inspector.signs(part.content(), depth=0))
    return signs


def _endings(filename: str) -> tuple[str, str]:
    """The last but one and the last. Windows ignores dots and spaces after them."""
    found = _ENDINGS.search(filename[-300:].lower())
    return (found[1] or "", found[2]) if found else ("", "")


def _name_signs(filename: str, scripts_count: bool) -> Iterator[str]:
    inner, ending = _endings(filename)
    if ending in _PROGRAMS or (scripts_count and ending in _SCRIPTS):
        yield "executable"
    if ending in _DISGUISED and (inner in _DOCUMENTS or _RIGHT_TO_LEFT in filename) and scripts_count:
        yield "double_ending"
    if ending in _WITH_MACROS or filename.lower().endswith("vbaproject.bin"):
        yield "macros"


class _Inspector:
    """Looks into the files of one message, within one allowance of unpacked bytes."""

    def __init__(self) -> None:
        self.room = MAX_UNPACKED_BYTES

    def signs(self, file: bytes, depth: int) -> Iterator[str]:
        if file.startswith(b"MZ") and b"PE\0\0" in file[:4096]:
            yield "executable"
        elif file.startswith(_OLE) and _OLE_MACROS in file:
            yield "macros"
        elif file.startswith(b"PK") and depth < MAX_ZIP_DEPTH:
            yield from self._zip_signs(file, depth)

    def _zip_signs(self, file: bytes, depth: int) -> Iterator[str]:
        """Names are readable even under a password. A damaged archive shows what it has shown so far."""
        import zipfile
        import zlib

        if file.count(b"PK\x01\x02") > MAX_ZIP_ENTRIES:
            yield "closed_archive"
            return
        try:
            archive = zipfile.ZipFile(io.BytesIO(file))
            entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
            for entry in entries:
                yield from _name_signs(entry.filename, scripts_count=len(entries) <= FEW_FILES)
            if any(entry.flag_bits & 1 for entry in entries):
                yield "closed_archive"
                return
            containers = [entry for entry in entries if _endings(entry.filename)[1] in _CONTAINERS]
            for entry in containers[:MAX_UNPACKED_FILES]:
                # Only these two methods stop unpacking at a given size.
                if entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and self.room > 0:
                    inner = archive.open(entry).read(self.room)
                    self.room -= len(inner)
                    yield from self.signs(inner, depth + 1)
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError, OverflowError):
            return
