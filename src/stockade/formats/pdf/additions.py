"""Adding harmless content to a PDF, in bounded time and memory, so that an audit can scan it again."""

import base64
import json
from collections.abc import Mapping

from stockade.core.parallel.confined import Confined
from stockade.formats.pdf.columns import NAMES
from stockade.formats.pdf.structure import MAX_MEMORY, seconds_for

MAX_ADDED = 10_000  # of each thing

# What is added to raise each column. A name is added in an object that nothing uses, so no viewer acts on it.
ADDITIONS = {column: f"/{name.decode()}" for column, name in NAMES.items()} | {
    "Acroform": "form",
    "EmbeddedFile": "attachment",
    "embedded files": "attachment",
    "pages": "page",
    "pageno": "page",
    "obj": "object",
    "endobj": "object",
    "xref Length": "object",
    "stream": "stream",
    "endstream": "stream",
    "images": "image",
    "pdfsize": "kilobyte",
    "metadata size": "title character",
    "title characters": "title character",
}

_edit = Confined("stockade.formats.pdf.editing", "edit_file", MAX_MEMORY)


def with_additions(content: bytes, rises: Mapping[str, int]) -> bytes | None:
    """The file, saved again with enough added to raise these columns by these amounts. None if that cannot be done.

    Saving drops old revisions and the objects that nothing refers to, even where nothing is added.
    """
    amounts: dict[str, int] = {}
    for column, rise in rises.items():
        addition = ADDITIONS[column]
        amounts[addition] = max(rise, amounts.get(addition, 0))
    if any(amount > MAX_ADDED for amount in amounts.values()):
        return None
    edited = _edit([content, json.dumps(amounts).encode()], seconds_for([content])).values
    return base64.b64decode(edited[0]) if edited else None
