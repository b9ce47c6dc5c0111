"""Links, with the host that a browser would go to."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, islice, starmap
from operator import methodcaller
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from stockade.formats.mail.mime.headers import is_utf8, raw_text
from stockade.formats.mail.mime.transfer import decode_base64

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

MAX_URL_CHARACTERS = 2000
MAX_HOST_CHARACTERS = 300
MAX_WRAPPED = 6  # addresses inside one link
MAX_ESCAPINGS = 4  # of one of them

# Two patterns, since one that starts with a fixed text is searched for many times faster.
_AUTHORITY = r"""(?P<authority>(?>[^\s/\\?#<>"@]{0,300}+@){0,5}+[^\s/\\?#<>"')\]]{1,300})"""
_PATH = rf"""(?=(?P<path>[^\s<>"]{{0,{MAX_URL_CHARACTERS}}}))"""
_URL = re.compile(
    rf":(?:(?<=[Tt][Tt][Pp]:)|(?<=[Tt][Tt][Pp](?P<secure>[Ss]):))(?:[/\\]++|(?=[\w-]{{1,63}}\.\w)){_AUTHORITY}{_PATH}"
)
_BARE_URL = re.compile(rf"(?P<authority>www\.(?<![/\w.]www\.)[^\s/\\?#<>\"')\]]{{1,300}}){_PATH}(?P<secure>)")
_LINK_PIECES = methodcaller("group", "secure", "authority", "path")
_PLAIN_HOST = r"(?>[a-z0-9-]{1,63}+\.){1,10}+[a-z]{2,24}+"
_PLAIN_AUTHORITY = re.compile(_PLAIN_HOST)
_PLAIN_URL = re.compile(rf"https?://({_PLAIN_HOST})(?=[/?#]|\Z)")
_WRITTEN_AUTHORITY = re.compile(r"[a-z]*:[/\\]*+([^/\\?#]*)")
_HOST_START = re.compile(r"(?:.*@)?[\w.-]*", re.DOTALL)
_SCHEME = re.compile(r"[a-z][a-z0-9+-]*+:(?!\d+(?:/|$))", re.IGNORECASE)
_SCHEMELESS = re.compile(r"(?:[\w-]{1,63}\.){1,20}(?:[^\W\d_]{2,24}|xn--[\w-]+|(?<=\d\.)\d{1,3})\.?(?=[:/?#]|\Z)")
_WEB_SCHEMES = ("http:", "https:")
_FILE_ENDINGS = frozenset(
    "htm html shtml php asp aspx jsp cgi cfm pl gif jpg jpeg png css js pdf doc txt xml exe".split()
)
_IGNORED_BY_BROWSERS = dict.fromkeys(map(ord, "\t\n\r"))
_SPACE_AND_CONTROLS = "".join(map(chr, range(33)))
_NUMERIC_HOST = re.compile(r"(?:(?:0x[0-9a-f]*|\d+)(?:\.|$)){1,4}$|\[")
# How a wrapped address starts: with any or none of its signs escaped, as Proofpoint escapes them, or in base64.
_WRAPPED = re.compile(
    r"(?:http|HTTP|Http|%68%74%74%70)(?>[sS]|%73)?+"
    r"(?:(?::(?=[/\\%])|%(?:25){0,3}3[Aa])[^&]*+|(?P<dashed>-3A__[^&]*+))|aHR0c(?P<base64>[DH][\w+-]{6,}+)",
    re.ASCII,
)
_STILL_ESCAPED = re.compile(r"[A-Za-z]*+:?[/\\]*+%")  # before its host
_URL_SAFE = str.maketrans("-_", "+/")
_DASHED = str.maketrans("-_", "%/")
_ADDRESS = re.compile(r"@([\w.-]+)")


class Link(NamedTuple):
    """A web address in a message."""

    host: str
    text: str  # its label
    disguised: bool  # by a user name, a port or escapes
    url: str


def links_in(text: str) -> Iterator[Link]:
    """The links that a client would make of plain text."""
    matches = chain(_URL.finditer(text), _BARE_URL.finditer(text))
    return filter(None, starmap(_link_in_text, map(_LINK_PIECES, matches)))


@lru_cache(maxsize=1 << 12)
def _link_in_text(secure: str | None, authority: str, path: str) -> Link | None:
    """The link with these pieces. It is remembered, since lists and signatures repeat their links in every message."""
    host, disguised = _host_in_text(authority)
    return Link(host, "", disguised, f"{'https' if secure else 'http'}://{authority}{path}") if host else None


@lru_cache(maxsize=1 << 12)
def _host_in_text(authority: str) -> tuple[str, bool]:
    """The host, and whether it is disguised. Where a sentence's punctuation makes it invalid, it ends before that."""
    authority = authority.rstrip(".,;!:").lower()
    if _PLAIN_AUTHORITY.fullmatch(authority):
        return authority, False
    host = _browsers_host(f"http://{authority}")[0] or _browsers_host(f"http://{_HOST_START.findall(authority)[0]}")[0]
    return host, _is_disguised(authority)


def link_to(address: str, label: str = "", base: str = "") -> Link | None:
    """Where an `href` leads. One that names no scheme, but starts like a host, is taken for one, as clients do."""
    if plain := _PLAIN_URL.match(address):
        return Link(plain[1], label, False, address[:MAX_URL_CHARACTERS])
    written = address.translate(_IGNORED_BY_BROWSERS).strip(_SPACE_AND_CONTROLS)
    scheme = _SCHEME.match(written)
    if not scheme and not base:
        named = _SCHEMELESS.match(written)
        if named and named[0].rpartition(".")[2].lower() not in _FILE_ENDINGS:
            written = f"http://{written}"
        elif written[:2].replace("\\", "/") == "//":
            written = f"http:{written}"
    host = ""
    url = ""
    if written[:6].lower().startswith(_WEB_SCHEMES):
        host, url = _browsers_host(written)
    elif base and not scheme:
        host, url = _browsers_host(written, base[:MAX_URL_CHARACTERS])
    if host:
        authority = _WRITTEN_AUTHORITY.match(written.lower())
        return Link(host, label, _is_disguised(authority[1] if authority else ""), url[:MAX_URL_CHARACTERS])
    inner = next(links_in(address), None)  # as in a script, or in an address that only a lenient client would open
    return inner._replace(text=label) if inner else None


@lru_cache(maxsize=1 << 12)
def wrapped_in(url: str) -> tuple[str, ...]:
    """The addresses inside another, to which a redirector or a gateway's link checker leads, and those inside them."""
    rest = url[len("http:") :]
    if not ("ttp" in rest or "TTP" in rest or "%68" in rest or "aHR0c" in rest):  # faster than `_WRAPPED`
        return ()
    addresses: list[str] = []
    pending = [url]
    while pending and len(addresses) < MAX_WRAPPED:
        for found in islice(_WRAPPED.finditer(pending.pop(), len("http:")), MAX_WRAPPED - len(addresses)):
            addresses.append(_unwrapped(found))
            pending.append(addresses[-1])
    return tuple(addresses)


def _unwrapped(found: re.Match[str]) -> str:
    if found["base64"]:
        return decode_base64(found[0].translate(_URL_SAFE).encode()).content.decode(errors="replace")
    address = unquote(found[0].translate(_DASHED) if found["dashed"] else found[0])
    for _ in range(MAX_ESCAPINGS - 1):
        if _STILL_ESCAPED.match(address):
            address = unquote(address)
    return address


def is_script(address: str) -> bool:
    return (
        ":" in address
        and address.translate(_IGNORED_BY_BROWSERS).lstrip(_SPACE_AND_CONTROLS)[:11].lower() == "javascript:"
    )


def _browsers_host(address: str, base: str = "") -> tuple[str, str]:
    """The host and the whole URL by the WHATWG's rules. Both are empty unless it is a web address."""
    from ada_url import URL

    try:
        url = URL(address, base or None)
    except ValueError:
        return "", ""
    href = url.href
    return (url.hostname.rstrip(".,;!")[-MAX_HOST_CHARACTERS:], href) if href.startswith(_WEB_SCHEMES) else ("", "")


def _is_disguised(authority: str) -> bool:
    return "@" in authority or "%" in authority or authority.partition(":")[2].isdigit()


@cache
def _suffixes() -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_encoded_idn=False)  # it would encode them by IDNA 2003


@lru_cache(maxsize=1 << 12)
def is_address(host: str) -> bool:
    return bool(_NUMERIC_HOST.match(host))


@lru_cache(maxsize=1 << 14)
def domain_of(host: str) -> str:
    """The part of a host that someone registered, in the host's own spelling."""
    if is_address(host):
        return host
    if "xn--" in host and (domain := _suffixes().privatesuffix(unicode_host(host))):
        return ".".join(host.rstrip(".").split(".")[-1 - domain.count(".") :])
    return _suffixes().privatesuffix(host) or host


def ascii_host(host: str) -> str:
    """A host as DNS has it, by IDNA 2008: `faß.de` is `xn--fa-hia.de`. An invalid one is only put in lower case."""
    if host.isascii() or len(host) > MAX_HOST_CHARACTERS:
        return host.lower()
    from ada_url import idna_to_ascii

    return idna_to_ascii(host.encode(errors="replace")).decode() or host.lower()


def unicode_host(host: str) -> str:
    """A host as a reader sees it: the reverse of `ascii_host`. A label that is not valid stays as it is."""
    if "xn--" not in host or not host.isascii() or len(host) > MAX_HOST_CHARACTERS:
        return host
    from ada_url import idna_to_unicode

    return idna_to_unicode(host)


def address_host(header: str) -> str:
    """The host of the last address in a field, raw or decoded, as `ascii_host` spells it."""
    hosts = _ADDRESS.findall(raw_text(header) if not header.isascii() and is_utf8(header) else header)
    return ascii_host(hosts[-1]).strip(".") if hosts else ""
