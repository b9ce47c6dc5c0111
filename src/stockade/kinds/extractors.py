"""Recipes that turn each document into a row of a table, which is then treated like any other table."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from stockade.core.text import fold_text
from stockade.kinds.mail.phishing import PHISHING_COLUMNS, phishing_features
from stockade.kinds.mail.reading.mime import parse_mail
from stockade.kinds.pdf.structure import PDF_COLUMNS, pdf_features
from stockade.kinds.table.reading.table import Table
from stockade.readers.documents import is_pdf


class Extractor(NamedTuple):
    columns: tuple[str, ...]
    row: Callable[[bytes], tuple[Any, ...]]
    unit: str
    direction: str  # of the default threat model
    n_kept: int | None  # the most informative columns, if not all


EXTRACTORS = {
    "pdf": Extractor(PDF_COLUMNS, pdf_features, "file", "add", None),
    "phishing": Extractor(PHISHING_COLUMNS, phishing_features, "message", "both", 9),
}


def recipe_behind(names: Iterable[str]) -> str:
    """The extractor that can supply these columns, if they are plainly its own; otherwise "table"."""
    wanted = set(map(fold_text, names))
    for recipe, extractor in EXTRACTORS.items():
        if len(wanted) >= 9 and wanted <= set(map(fold_text, extractor.columns)):
            return recipe
    return "table"


def rows_of(recipe: str, content: bytes) -> list[tuple[Any, ...]]:
    """The document's row. Given a message, the PDF recipe gives one for each attached PDF."""
    if recipe != "pdf" or is_pdf(content):
        return [EXTRACTORS[recipe].row(content)]
    mail = parse_mail(content)
    if not mail.headers:
        return [pdf_features(content)]
    files = [(part, part.content()) for part in mail.parts]
    return [
        pdf_features(file[max(0, file.find(b"%PDF-", 0, 1024)) :])
        for part, file in files
        if _is_attached_pdf(part, file)
    ]


def _is_attached_pdf(part: Any, file: bytes) -> bool:
    claimed = part.media_type == "application/pdf" or part.filename.lower().endswith(".pdf")
    return claimed or (b"%PDF-" in file[:1024] and not (part.shown and part.media_type.startswith("text/")))


def extracted_table(recipe: str, rows: Sequence[tuple[Any, ...]], sources: Sequence[str] = ()) -> Table:
    names = EXTRACTORS[recipe].columns
    table = Table.from_python({name: [row[position] for row in rows] for position, name in enumerate(names)})
    return table.named(sources) if sources else table
