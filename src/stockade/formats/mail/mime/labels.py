"""What a part's `Content-*` fields say that it is, under each way in which clients read them."""

import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.mail.mime.charsets import decode, likeliest_codec
from stockade.formats.mail.mime.headers import MAX_FIELD_CHARACTERS, MIME_FIELDS, SPACES, Field, header_text
from stockade.formats.mail.mime.transfer import BASE64, ENCODED, QUOTED_PRINTABLE

PLAIN = "text/plain"
MAX_READINGS = 32  # of one field, and of one part
MAX_CHARSETS = 4

_REMEMBERED_CHARACTERS = 300
_TOKEN = r"[!#-'*+\-.0-9^-~]++"
_MEDIA_TYPE = re.compile(rf"(?<![!#-'*+\-.0-9^-~])({_TOKEN})\s*+/\s*+({_TOKEN})")
_PARAMETER = re.compile(r'(?<=[;\s])([^\s;="]++)\s*+=\s*+(?:"((?>[^"\\]++|\\.?)*+)"?|([^;]*+))', re.DOTALL)
_COMMENT_PIECE = re.compile(r'\\.?|[()"]|[^\\()"]++', re.DOTALL)
_QUOTED_PAIR = re.compile(r"\\(.)")
_CHARSET = re.compile(r"[\w.:-]{1,40}", re.ASCII)
_ENCODING_HINTS = {"64": BASE64, "quoted": QUOTED_PRINTABLE, "uue": "x-uuencode"}
_PARAMETERS_READ = frozenset("boundary charset name filename format delsp start x-spam-type".split())


class PartLabel(NamedTuple):
    """One reading of a part's `Content-*` fields. Within a tuple, the likeliest value comes first."""

    media_type: str = PLAIN
    encoding: str = ""
    charsets: tuple[str, ...] = ()
    boundaries: tuple[str, ...] = ()
    filename: str = ""
    attached: bool = False
    joins_lines: bool = False  # format=flowed with delsp=yes
    start: str = ""  # the Content-ID of the part that a multipart/related shows
    filtered: bool = False  # a message that SpamAssassin says it has wrapped


class PartLabels(NamedTuple):
    """Every reading of a part's `Content-*` fields, the likeliest first."""

    readings: tuple[PartLabel, ...]
    disputed: bool  # a field is repeated with another value, so no reading is the usual one


def labels_of(fields: list[Field], default_type: str) -> PartLabels:
    mime_fields = tuple([field for field in fields if field[0] in MIME_FIELDS])
    if len(mime_fields) <= len(MIME_FIELDS) and sum([len(value) for _, value in mime_fields]) < _REMEMBERED_CHARACTERS:
        return _remembered_labels(mime_fields, default_type)
    return _labels(mime_fields, default_type)


def _labels(fields: tuple[Field, ...], default_type: str) -> PartLabels:
    values: dict[str, dict[str, None]] = {name: {} for name in MIME_FIELDS}
    for name, value in fields:
        values[name][value.replace("\r", "").replace("\n", "")] = None
    types = [label for value in values["content-type"] or [default_type] for label in _typed(value)]
    encodings = {name: None for value in values["content-transfer-encoding"] or [""] for name in _encodings(value)}
    dispositions = list(values["content-disposition"])
    attached = any(_without_comments(value).lstrip(' \t"').lower().startswith("attachment") for value in dispositions)
    filenames = [name for value in dispositions for name in _filenames(value, "filename")]
    filenames += [name for value in values["content-type"] for name in _filenames(value, "name")]
    by_ending = {name.rpartition(".")[2].lower(): name for name in reversed(filenames[1:]) if "." in name}
    if filenames:
        by_ending.pop(filenames[0].rpartition(".")[2].lower(), None)
    names = [filenames[0] if filenames else "", *by_ending.values()]
    if len(types) * len(encodings) * len(names) > MAX_READINGS:
        raise Unreadable(f"a part is over the limit of {MAX_READINGS} readings of its header")
    readings = dict.fromkeys(
        label._replace(encoding=encoding, filename=name, attached=attached)
        for label, encoding, name in product(types, encodings, names)
    )
    disputed = len(values["content-type"]) > 1 or len(values["content-transfer-encoding"]) > 1
    return PartLabels(tuple(readings), disputed)


_remembered_labels = lru_cache(maxsize=1024)(_labels)


def _typed(value: str) -> list[PartLabel]:
    """The readings of one Content-Type. RFC 2045 has one that is malformed read as plain text."""
    written = _without_comments(value).partition(";")[0].strip().lower()
    found = _MEDIA_TYPE.search(written)
    parameters = _parameters(value)
    charsets = [name[0].lower() for charset in parameters.get("charset", ()) if (name := _CHARSET.search(charset))]
    if len(set(charsets)) > MAX_CHARSETS:
        raise Unreadable(f"a part is over the limit of {MAX_CHARSETS} charsets")
    flags = {name: parameters.get(name, [""])[0].lower() for name in ("format", "delsp", "x-spam-type")}
    label = PartLabel(
        f"{found[1]}/{found[2]}"[:200] if found else PLAIN,
        charsets=tuple(dict.fromkeys(charsets)),
        boundaries=_boundaries(parameters.get("boundary", [])),
        joins_lines="flowed" in flags["format"] and "yes" in flags["delsp"],
        start=parameters.get("start", [""])[0].strip("<> "),
        filtered=flags["x-spam-type"] == "original",
    )
    if found and found[0] != written:
        return [label, label._replace(media_type=PLAIN)]
    return [label]


def _boundaries(values: list[str]) -> tuple[str, ...]:
    """Each boundary that the values may mean. Clients differ on trailing spaces, single quotes and encoded words."""
    if any(len(value) > MAX_FIELD_CHARACTERS for value in values):
        raise Unreadable(f"a MIME boundary is over the limit of {MAX_FIELD_CHARACTERS:,} characters")
    forms = [value.rstrip() for value in values]
    forms += [value.strip("' \t<>") for value in values]
    forms += [header_text(value) for value in values if "=?" in value]
    return tuple(dict.fromkeys(forms))


def _encodings(value: str) -> list[str]:
    """Each encoding that a value may mean. Some clients decode under `base64;` or `"base64"`, and others do not."""
    name = _without_comments(value).strip().lower()
    if name in ENCODED:
        return [name]
    hinted = [encoding for hint, encoding in _ENCODING_HINTS.items() if hint in name]
    return [*hinted, ""] if hinted else [name[:200]]


def _filenames(value: str, parameter: str) -> list[str]:
    """Each file name that a field may give. Brackets in one are seldom a comment, so it is first read with them."""
    if "name" not in value.lower():
        return []
    names = _parameters(value, comments_first=False).get(parameter, [])
    return [header_text(name[-MAX_FIELD_CHARACTERS:]).strip() for name in names if name.strip()]


def _parameters(value: str, comments_first: bool = True) -> dict[str, list[str]]:
    """Every value that some client might take for each parameter, whether or not it knows about comments."""
    forms = dict.fromkeys((_without_comments(value), value) if comments_first else (value, _without_comments(value)))
    parameters: dict[str, list[str]] = {}
    for form in forms:
        sections = []
        for name, quoted, bare in _PARAMETER.findall(form):
            name = name.lower()
            if name.partition("*")[0] not in _PARAMETERS_READ:
                continue
            text = _QUOTED_PAIR.sub(r"\1", quoted) if "\\" in quoted else quoted or bare.strip(SPACES)
            if "*" in name:
                sections.append((name, text))
                continue
            parameters.setdefault(name, []).append(text)
            if name == "boundary" and "\\" in quoted:
                parameters[name].append(quoted)
            if name == "boundary" and bare:
                parameters[name].append(re.split(r'[\s(,"]', text, maxsplit=1)[0] or text)
        for name, text in _joined_sections(sections):
            parameters.setdefault(name, []).insert(0 if name.endswith("name") else len(parameters[name]), text)
    if any(len(values) > MAX_READINGS for values in parameters.values()):
        raise Unreadable(f"a part is over the limit of {MAX_READINGS} readings of its header")
    return parameters


def _joined_sections(sections: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """RFC 2231's continued and encoded parameters, as raw values: UTF-8 bytes, one to a character."""
    if not sections:
        return []
    from email.utils import decode_params, quote, unquote

    joined = []
    # The standard library cannot sort `name*` among `name*0`, so the two forms are given to it apart.
    for numbered in (True, False):
        quoted = [(name, f'"{quote(text)}"') for name, text in sections if name.rstrip("*")[-1].isdigit() == numbered]
        for name, value in decode_params([("", ""), *(section for section in quoted if len(section[0]) < 30)])[1:]:
            if isinstance(value, tuple):
                content = unquote(value[2]).encode("latin-1", "replace")
                text = decode(content, likeliest_codec(content, (value[0] or "").lower()[:40]))
                joined.append((name, text.encode(errors="replace").decode("latin-1")))
            else:
                joined.append((name, unquote(value)))
    return joined


def _without_comments(value: str) -> str:
    if "(" not in value:
        return value
    kept = []
    depth = 0
    quoted = False
    for piece in _COMMENT_PIECE.findall(value):
        if piece == "(" and not quoted:
            depth += 1
        elif depth:
            depth -= piece == ")"
        else:
            quoted ^= piece == '"'
            kept.append(piece)
    return "".join(kept)
