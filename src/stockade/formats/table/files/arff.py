"""Weka's ARFF files. The library reads a narrower form than Weka does, so the text is brought to that form first."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import BinaryIO

from stockade.formats.table.columns import text_column
from stockade.formats.table.decoding import utf8_chunks
from stockade.formats.table.table import Table

_QUOTED = r"""'(?>[^'\\\n]|\\.)*+'|"(?>[^"\\\n]|\\.)*+\""""
_BEFORE_COMMENT = re.compile(rf"(?>(?<![^\s,{{])(?:{_QUOTED})|[^%]|(?<=\S)%)*+")
_VALUE = re.compile(rf"{_QUOTED}|[^\s,]++")
_KEYWORD = re.compile(r"^(@\w++)\s++")
_UNKNOWN_TYPE = re.compile(rf"^(@attribute (?:{_QUOTED}|\S++)\s++)(?:(integer)\b|date\b).*", re.I)
_WEIGHT = re.compile(r",[ \t]*+\{[ \t]*+[\d.eE+-]++[ \t]*+\}$")


def arff_file(file: BinaryIO, source: str, expected: Collection[str]) -> Iterator[Table]:
    """An integer is any number, a date is text, and a row's weight is left out."""
    import arff

    lines = [_without_comment(line) for line in b"".join(utf8_chunks(file)).decode().split("\n")]
    try:
        relation = arff.loads("\n".join(map(_narrowed, lines)))
    except arff.ArffException as error:
        raise ValueError(str(error)) from None
    names = [name for name, _ in relation["attributes"]]
    cells = [text_column([row[position] for row in relation["data"]]) for position in range(len(names))]
    has_weights = any(line.endswith("}") and _WEIGHT.search(line) for line in lines)
    notes = [f"In {source}, the weights in braces are not used; give them as a column, with --weight."]
    yield replace(Table.of(names, cells, source), notes=tuple(notes) if has_weights else ())


def _without_comment(line: str) -> str:
    kept = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (kept[0] if kept else line).strip()


def _narrowed(line: str) -> str:
    if line.startswith("@"):
        spaced = _KEYWORD.sub(r"\1 ", line)
        return _UNKNOWN_TYPE.sub(lambda match: match[1] + ("numeric" if match[2] else "string"), spaced)
    row = _WEIGHT.sub("", line) if line.endswith("}") else line
    if row.startswith("{") or ("," in row and "\t" not in row):
        return row
    return ",".join(_VALUE.findall(row))
