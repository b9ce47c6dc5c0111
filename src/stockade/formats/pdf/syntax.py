"""A PDF as it is written, from its first byte to its last.

A parser sees only the objects that the newest cross-reference table lists. An older revision, or a viewer that repairs
a damaged file, reaches others. This pass sees those too, and leaves out stream data, strings and comments.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from stockade.formats.pdf.columns import KEYWORDS, NAMES
from stockade.formats.sniffing import PDF_HEADER

MAX_STREAM_BYTES = 64 << 20  # once decompressed
_DICTIONARY_REACH = 4096  # how far before a stream its own dictionary is looked for
_STRING_DEPTH = 8

_END_OF_WORD = rb"(?![^\s\0()<>\[\]{}/%])"
_NAME = re.compile(rb"/(" + b"|".join(NAMES.values()) + rb")" + _END_OF_WORD)
_ESCAPED_LETTER = re.compile(rb"#(3[0-9]|[46][1-9A-Fa-f]|[57][0-9Aa])")
_KEYWORDS = {
    word: re.compile(rb"%s(?<![A-Za-z/]%s)(?![A-Za-z0-9])" % (word.encode(), word.encode())) for word in KEYWORDS
}
_OBJECT = re.compile(rb"obj(?:(?<=[\d\r\n]obj)|(?<=[\d\s\0][\s\0]obj))(?![A-Za-z])")
_OBJECT_NUMBER = re.compile(rb"(?<!\d)(\d{1,10}+)\s++\d{1,5}+\s*+obj")
_FIRST = re.compile(rb"/First\s+(\d{1,10}+)(?!\s+\d+\s+R)")
_NUMBER_AND_OFFSET = re.compile(rb"(\d{1,10}+)\s++(\d{1,10}+)")
_STREAM = re.compile(rb"stream(?<=[>\s\0]stream)[ \t]{0,16}(?:\r\n|\r|\n)")
_END_OF_STREAM = re.compile(rb"\s{0,4}endstream")
_LENGTH = re.compile(rb"/Length\s+(\d{1,10}+)(?!\s+\d+\s+R)")


def _string_pattern() -> bytes:
    """A literal string. One that is never closed matches too: a failed match would be tried again at every bracket."""
    pattern = rb"\((?>[^\\()]++|\\.)*+\)?"
    for _ in range(_STRING_DEPTH):
        pattern = rb"\((?>[^\\()]++|\\.|" + pattern + rb")*+\)?"
    return pattern


STRING = _string_pattern()
_STRING_OR_COMMENT = re.compile(STRING + rb"|%[^\r\n]*+", re.DOTALL)


class WrittenObjects(NamedTuple):
    """The keywords and names in all the objects that a file spells out."""

    keywords: dict[str, int]
    names: Counter[bytes]
    n_object_streams: int
    is_complete: bool  # False if there is somewhere that only a parser could look


def count_names(structure: bytes) -> Counter[bytes]:
    """How often each name of interest stands in these objects."""
    return Counter(_NAME.findall(_bare(structure)))


def read_written(content: bytes) -> WrittenObjects:
    """Count keywords and names in every object of the file, whether or not anything refers to it."""
    pieces = []
    packed_objects: list[tuple[bytes, bytes]] = []
    n_object_streams = 0
    is_complete = True
    header = max(0, content.find(PDF_HEADER))
    for objects, data in chain(_split_at_streams(content[:header]), _split_at_streams(content[header:])):
        # Each object is taken alone, so that a stray bracket cannot turn the rest of the file into a string.
        bare = b" endobj ".join(map(_bare, objects.split(b"endobj")))
        pieces.append(bare)
        if data and b"/First" in (dictionary := bare.rpartition(b"endobj")[2]):
            n_object_streams += 1
            packed = _inflated(data)
            is_complete &= packed is not None and b"/Predictor" not in bare
            packed_objects += _unpacked(packed or b"", dictionary)
    structure = b"\n".join(pieces)
    keywords = {word: len(pattern.findall(structure)) for word, pattern in _KEYWORDS.items()}
    is_complete &= b"/EF" not in structure and b"/Encrypt" not in structure
    is_complete &= not any(b"/EF" in text for _, text in packed_objects)
    names = Counter(_NAME.findall(structure))
    if packed_objects:
        _, *numbered = _OBJECT_NUMBER.split(structure)
        names |= _names_by_number([*packed_objects, *zip(numbered[::2], numbered[1::2], strict=True)])
    return WrittenObjects(keywords, names, n_object_streams, is_complete)


def has_nested_objects(content: bytes, written: WrittenObjects) -> bool:
    """Whether an object starts inside a stream, a string or a comment, where a cross-reference could still point."""
    return len(_OBJECT.findall(content)) > written.keywords["obj"]


def _unpacked(packed: bytes, dictionary: bytes) -> list[tuple[bytes, bytes]]:
    """The number and the bare text of each object in an object stream. What its index leaves out has no number."""
    stated = _FIRST.search(dictionary)
    first = int(stated[1]) if stated else 0
    numbers = {0: b""} | {
        first + int(offset): number for number, offset in _NUMBER_AND_OFFSET.findall(packed, 0, first)
    }
    spans = pairwise([*sorted(numbers), len(packed)])
    return [(numbers[start], _bare(packed[start:end])) for start, end in spans]


def _names_by_number(objects: Iterable[tuple[bytes, bytes]]) -> Counter[bytes]:
    """How often each name stands in these numbered objects. Of an object's versions, the one with the most counts.

    Saving a form repeats its objects, which should not add up. And no further version can lower a count.
    """
    most = defaultdict[bytes, Counter[bytes]](Counter)
    for number, text in objects:
        if names := _NAME.findall(text):
            most[number] |= Counter(names)
    return Counter(chain.from_iterable(names.elements() for names in most.values()))


def _bare(objects: bytes) -> bytes:
    """The objects without strings and comments, and with `/J#53` spelled `/JS`."""
    objects = _STRING_OR_COMMENT.sub(b" ", objects)
    if b"#" in objects:
        return _ESCAPED_LETTER.sub(lambda escape: bytes([int(escape[1], 16)]), objects)
    return objects


def _split_at_streams(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each stretch of objects, with the data of the stream that ends it."""
    memory = memoryview(content)
    start = 0
    searched = 0
    while keyword := _STREAM.search(content, searched):
        before = content[max(searched, keyword.start() - _DICTIONARY_REACH) : keyword.start()]
        searched = keyword.end()
        if b">>" not in before:
            continue
        end = _end_of_data(content, keyword.end(), before.rpartition(b"endobj")[2])
        yield content[start : keyword.end()], memory[keyword.end() : end]
        start = searched = end
    yield content[start:], memory[:0]


def _end_of_data(content: bytes, start: int, dictionary: bytes) -> int:
    """Where a stream ends: at its stated length if that is right, or else at the first keyword that could end it."""
    length = _LENGTH.search(dictionary)
    if length and _END_OF_STREAM.match(content, start + int(length[1])):
        return start + int(length[1])
    end_of_object = content.find(b"endobj", start)
    end_of_object = len(content) if end_of_object < 0 else end_of_object
    end_of_stream = content.find(b"endstream", start, end_of_object)
    return end_of_object if end_of_stream < 0 else end_of_stream


def _inflated(data: memoryview) -> bytes | None:
    """The data decompressed. None if it is too long, or was written in another way."""
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, MAX_STREAM_BYTES)
    except zlib.error:
        return None
    return None if inflater.unconsumed_tail else inflated
