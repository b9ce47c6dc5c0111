"""Telling the tables among a scan's inputs from the messages and PDFs."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from stockade.kinds.sources import as_tables
from stockade.readers.documents import is_documents, is_pdf, looks_like_mail, require_paths
from stockade.readers.streams import peek


def separate_inputs(inputs: Iterable[object]) -> Iterator[object]:
    """A list of paths, documents or dataframes is several inputs. A list of rows is one table."""
    for given in inputs:
        items = given if isinstance(given, Iterator) else as_tables(given)
        for item in items:
            require_paths([item])
            yield item


def holds_rows(item: object) -> bool:
    """Whether one input is a table, in memory or in a file."""
    if not is_documents(item):
        return True
    if not isinstance(item, str | os.PathLike) or "\n" in os.fspath(item) or Path(item).is_dir():
        return False
    if os.fspath(item).lower().endswith((".pdf", ".eml")):
        return False
    head = peek(item)
    fields = b"\n" + head.lower()
    is_mail = looks_like_mail(head) and (b"\nfrom:" in fields or b"received:" in fields)
    return not (is_mail or is_pdf(head))
