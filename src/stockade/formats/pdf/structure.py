"""Reading PDFs in bounded time and memory: their columns for a PDF model, their links and scripts for a mail model."""

from collections.abc import Sequence
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.core.parallel.confined import Confined
from stockade.formats.pdf.columns import PDF_COLUMNS
from stockade.formats.sniffing import opens_as_pdf

MAX_MEMORY = 1 << 30
BASE_SECONDS = 2.0  # of processor time, for all the PDFs of one message together
SECONDS_PER_MEGABYTE = 2.0
MAX_SECONDS = 60.0
NOT_A_PDF = "it is not a PDF"

_SCRIPT_COLUMNS = (PDF_COLUMNS.index("JS"), PDF_COLUMNS.index("Javascript"))
_parse = Confined("stockade.formats.pdf.parsing", "read_files", MAX_MEMORY)


class PdfReading(NamedTuple):
    """What one PDF holds, the PDFs embedded in it included, or why that is not known."""

    row: Sequence[int | str] = ()  # in the order of `PDF_COLUMNS`
    links: Sequence[str] = ()  # as written, each once
    problem: str | None = None

    @property
    def has_scripts(self) -> bool:
        return bool(self.row) and any(self.row[column] for column in _SCRIPT_COLUMNS)


def seconds_for(files: Sequence[bytes]) -> float:
    """The processor time that the parser is allowed for these files together."""
    megabytes = sum(map(len, files)) / 1e6
    return min(BASE_SECONDS + SECONDS_PER_MEGABYTE * megabytes, MAX_SECONDS)


def read_pdfs(files: Sequence[bytes], max_seconds: float = MAX_SECONDS) -> list[PdfReading]:
    """A reading of each file. A bad file gives a `problem` and never an error.

    The files share their time, so give all the attachments of a message in one call.
    """
    if not files:
        return []
    seconds = min(seconds_for(files), max_seconds)
    readings = [PdfReading(**fields) for fields in _parse(files, seconds).values]
    problem = f"it cannot be read within the limits of {seconds:.0f} seconds and {MAX_MEMORY >> 30} GB"
    return readings + [PdfReading(problem=problem)] * (len(files) - len(readings))


def pdf_features(content: bytes) -> tuple[int | str, ...]:
    """One PDF's row, in the order of `PDF_COLUMNS`. Raises `Unreadable` with the cause."""
    if not opens_as_pdf(content):
        raise Unreadable(NOT_A_PDF)
    (reading,) = read_pdfs([content])
    if reading.problem:
        raise Unreadable(reading.problem)
    return tuple(reading.row)
