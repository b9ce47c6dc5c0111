"""What the scripts of an attached page are for, as far as their text shows. Nothing is run."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from stockade.formats.mail.html.page import Page
from stockade.formats.mail.mime.transfer import decode_base64

FEW_WORDS = 30  # a page with fewer has nothing of its own to show
MAX_CODE_CHARACTERS = 20_000  # outside long strings; more is a library, as in an exported chart

_EVENTS = "load|error|click|begin|end|repeat|toggle|pageshow|(?:mouse|pointer|focus|animation)[a-z]*+"
# Browsers' extensions leave empty script elements in what they save.
_SCRIPT = re.compile(
    rf"<(?:[\w.-]{{1,40}}:)?script\b[^<>]{{0,300}}?(?:href|src|(?<!/)>\s*+(?!</))|[\s\"'/]on(?:{_EVENTS})\s*+="
    r"|=\s*+[\"']?\s*+javascript:",
    re.IGNORECASE,
)
_DECODES = re.compile(r"\b(?:atob|unescape|decodeURI(?:Component)?|fromCharCode|eval)\b")
_REDIRECTS = re.compile(r"\blocation\s*+(?:=(?!=)|\[|\.\s*+(?:href\s*+=(?!=)|replace\b|assign\b))|\bwindow\.open\b")
_LONG_STRING = re.compile(r"""(?<=["'`])[^"'`]{200,}+""")
_BASE64_STRING = re.compile(r"""(?<=["'`])[A-Za-z0-9+/\r\n]{24,}+={0,2}(?=["'`])""")
_ESCAPED_STRING = re.compile(r"""(?<=["'`])%(?:3[Cc]|68)[^"`]{20,}+""")  # it starts with `<` or `h`
_PAGE_OR_ADDRESS = re.compile(r"\ufeff?\s*+(?:<[a-zA-Z!]|https?://)")


def has_script(html: str) -> bool:
    return _SCRIPT.search(html) is not None


def only_decodes_or_redirects(html: str, page: Page) -> bool:
    """Whether the page is a wrapping: it shows next to nothing, and unpacks another page or goes to one."""
    if len(page.visible.split(None, FEW_WORDS)) >= FEW_WORDS:
        return False
    if page.refreshes:
        return True
    code = _LONG_STRING.sub("", html)
    is_short_script = len(code) <= MAX_CODE_CHARACTERS and has_script(code)
    return is_short_script and bool(_DECODES.search(code) or _REDIRECTS.search(code))


def encoded_pages(html: str) -> Iterator[str]:
    """The pages and addresses that a script holds as strings, in base64 or with percent signs."""
    if not _DECODES.search(html):
        return
    texts = [decode_base64(string.encode()).content.decode(errors="replace") for string in _BASE64_STRING.findall(html)]
    texts += map(unquote, _ESCAPED_STRING.findall(html))
    yield from filter(_PAGE_OR_ADDRESS.match, texts)
