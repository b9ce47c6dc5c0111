"""Bytes as text, in each charset that a mail client might take them to be in."""

import codecs
import re
from encodings import normalize_encoding
from encodings.aliases import aliases
from functools import lru_cache

import webencodings

UTF8 = "utf-8"
WESTERN = "cp1252"

# Browsers refuse these, or never knew them, and mail clients still read them.
_MAIL_ONLY = {
    "utf-7": "utf-7",
    "unicode-1-1-utf-7": "utf-7",
    "unicode-2-0-utf-7": "utf-7",
    "x-unicode-2-0-utf-7": "utf-7",
    "csunicode11utf7": "utf-7",
    "hz-gb-2312": "hz",
    "iso-2022-kr": "iso2022_kr",
    "csiso2022kr": "iso2022_kr",
    "iso-2022-cn": "iso-2022-cn",
    "iso-2022-cn-ext": "iso-2022-cn",
    "ucs-4": "utf-32",
    "iso-10646-ucs-4": "utf-32",
    "utf-32le": "utf-32-le",
    "utf-32be": "utf-32-be",
}
# Clients read the wider charset that grew out of each of these.
_WIDER = {"gbk": "gb18030", "gb2312": "gb18030", "iso2022_jp": "iso2022_jp_ext"}
_CHARSET_CODECS = frozenset(name for name in aliases.values() if not name.endswith(("_codec", "rot_13", "mbcs")))
_MARKED = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_MARKS = tuple(mark for mark, _ in _MARKED)
_UNMARKED = {"utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_OTHER_BYTE_ORDER = {
    "utf-16-le": "utf-16-be",
    "utf-16-be": "utf-16-le",
    "utf-32-le": "utf-32-be",
    "utf-32-be": "utf-32-le",
}
_META_CHARSET = re.compile(rb"""<meta[\s/][^<>]{0,300}?charset\s*+=[\s"']*+([\w.:-]{1,40})""", re.IGNORECASE)
_ASCII_WORDS = re.compile(rb"[A-Za-z]{2}[ -@\n][A-Za-z]{2}|[a-z]{6}")
_BEYOND_EUROPE = re.compile("[^\x00-\u052f\u1e00-\u2bff]")
_GB2312_DESIGNATION = b"\x1b$)A"


@lru_cache(maxsize=256)
def codec_of(charset: str) -> str | None:
    """The name of Python's codec for a charset's label. None for a made-up one."""
    if charset in _MAIL_ONLY:
        return _MAIL_ONLY[charset]
    known = webencodings.lookup(charset)
    if known and known.name not in ("replacement", "x-user-defined"):
        name = codecs.lookup(known.codec_info.name).name
        return _WIDER.get(name, name)
    # Looked up in the table, because `codecs.lookup` remembers every name that it is asked for.
    name = re.sub(r"^(?:x_)?(?:windows|ibm|cp)_?0*(?=\d{3})", "cp", normalize_encoding(charset))
    name = aliases.get(name, name)
    return _UNMARKED.get(codecs.lookup(name).name, codecs.lookup(name).name) if name in _CHARSET_CODECS else None


def decode(content: bytes, codec: str) -> str:
    if codec == "iso-2022-cn":  # Python has no such codec, and HZ is the same characters between other shifts
        shifted = content.replace(_GB2312_DESIGNATION, b"").replace(b"\x0e", b"~{").replace(b"\x0f", b"~}")
        return shifted.decode("hz", "replace")
    text = content.decode(codec, "replace")
    return text.encode(errors="replace").decode() if codec == "utf-7" else text  # which can spell a lone surrogate


def encode(text: str, codec: str) -> bytes | None:
    """The text as bytes, or None if the codec cannot hold the text."""
    try:
        return text.encode(codec)
    except (UnicodeError, LookupError):
        return None


@lru_cache(maxsize=256)
def _keeps_ascii(codec: str) -> bool:
    """Whether every ASCII byte stands for itself, whatever comes before it."""
    sample = b"Az 09 +AHY- ~{AA~}"
    return not codec.startswith(("iso2022", "iso-2022")) and decode(sample, codec) == sample.decode()


@lru_cache(maxsize=256)
def _is_ebcdic(codec: str) -> bool:
    return decode(b"\x81", codec) == "a"


def likeliest_codec(content: bytes, charset: str, is_html: bool = False) -> str:
    """The codec that most clients choose: by a byte-order mark, the header's label or a page's, or else UTF-8."""
    if content.startswith(_MARKS):
        return next(codec for mark, codec in _MARKED if content.startswith(mark))
    codec = codec_of(charset) if charset else None
    if codec is None and is_html:
        codec = _page_codec(content)
    return UTF8 if codec is None or _is_ebcdic(codec) else codec


def _page_codec(content: bytes) -> str | None:
    found = _META_CHARSET.search(content)
    codec = codec_of(found[1].decode().lower()) if found else None
    return None if codec in _OTHER_BYTE_ORDER else codec  # the label itself was just read as ASCII


def texts_of(content: bytes, charsets: tuple[str, ...], is_html: bool = False) -> list[str]:
    """The likeliest text, and then each other one that some client might show."""
    codec = likeliest_codec(content, charsets[0] if charsets else "", is_html)
    may_be_utf7 = is_html and b"+A" in content
    if len(charsets) < 2 and content.isascii() and _keeps_ascii(codec) and not may_be_utf7:
        return [content.decode()]
    text = decode(content, codec)
    others = [codec_of(charset) for charset in charsets]
    if not content.isascii():
        others.append(_page_codec(content) if is_html else None)
        if codec == UTF8 and "\ufffd" in text and not (charsets and codec_of(charsets[0])):
            others.append(WESTERN)
        if codec == WESTERN and "\ufffd" not in decode(content, UTF8):
            others.append(UTF8)
    elif is_html:
        others.append(_page_codec(content))
    if not _keeps_ascii(codec):
        others += _doubts(content, codec, text)
    texts = [text]
    for other in dict.fromkeys(others):
        if other and other != codec and (reading := decode(content, other).removeprefix("\ufeff")) not in texts:
            texts.append(reading)
    return texts


def _doubts(content: bytes, codec: str, text: str) -> list[str | None]:
    """What else to try, when a codec that can swallow plain words gave something other than European text."""
    if not _BEYOND_EUROPE.search(text) or (codec.startswith("iso2022_jp") and "\ufffd" not in text):
        return []
    return [UTF8 if _ASCII_WORDS.search(content) else None, _OTHER_BYTE_ORDER.get(codec) if b"\0" in content else None]
