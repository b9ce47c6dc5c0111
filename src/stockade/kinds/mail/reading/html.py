"""The text of an HTML part, split into what a reader sees and what is hidden, and its links."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from stockade.core.errors import Unreadable
from stockade.kinds.mail.reading.styles import PAGE, Look, declarations, restyled

MAX_TAGS = 40_000  # the parser is quadratic in nesting: this bounds it at about a second
MAX_RULE_VISITS = 2_000_000  # style rules times tags
MAX_STYLED_DEPTH = 100
MAX_ATTRIBUTES = 1000

_TOO_DEEP = ">".join("*" * MAX_STYLED_DEPTH)
_VALUE = re.compile(r"""=\s*+(?:"[^"]*+"|'[^']*+'|[^\s>]*+)""")
_TAG = re.compile(rf"</?[A-Za-z](?:[^>=]++|{_VALUE.pattern})*+")
_INLINE = frozenset(
    "a abbr b bdi bdo big cite code del em font i ins kbd mark nobr q s samp small span strike strong sub sup tt u "
    "var wbr".split()
)
_BLOCKS = frozenset(
    "address article aside blockquote br button center dd div dl dt footer form h1 h2 h3 h4 h5 h6 header hr img input "
    "li main nav ol option p pre section table td th tr ul".split()
)
_UNRENDERED = frozenset(
    "title template noframes noembed datalist iframe object video audio canvas desc metadata".split()
)
_STYLING = frozenset("style color text bgcolor hidden".split())
_NOTED = frozenset("script form iframe img input meta embed object".split())


class Page(NamedTuple):
    visible: str
    hidden: str
    links: list[tuple[str, str]]  # address and text
    tags: set[str]  # those of `_NOTED` that occur
    cloaks: bool  # whether any text is hidden by styling


def read_html(html: str) -> Page:
    n_tags = html.count("<")
    if n_tags > MAX_TAGS:
        raise Unreadable(f"its HTML is over the limit of {MAX_TAGS:,} tags")
    if len(html) > 50_000 and _has_crowded_tag(html):
        raise Unreadable(f"an HTML tag is over the limit of {MAX_ATTRIBUTES:,} attributes")
    tree = LexborHTMLParser(html)
    sheet = _sheet_styles(tree, n_tags)
    visible, hidden, links, tags, cloaks = list[str](), list[str](), list[tuple[str, str]](), set(), False
    stack: list[tuple[Any, Look]] = []
    node: Any = tree.root
    look = PAGE if sheet is not None else PAGE._replace(unseen=True, faded=True)
    while node is not None or stack:
        if node is None:
            node, look = stack.pop()
            if node.tag in _BLOCKS and not look.gone:
                visible.append(" ")
            node = node.next
            continue
        tag = node.tag
        if tag == "-text":
            if look.unseen:
                hidden.append(node.text_content)
                cloaks = cloaks or (not look.unrendered and not hidden[-1].isspace())
                if not look.gone and hidden[-1].isspace():
                    visible.append(" ")
            else:
                visible.append(node.text_content)
        elif tag and tag[0] not in "-_!#":
            attributes, inner = node.attributes, look
            if tag in _NOTED:
                tags.add(tag)
                if tag == "input" and (attributes.get("type") or "").lower() == "password":
                    tags.add("password")
            from_sheet = sheet.get(node.mem_id, "") if sheet else ""
            if from_sheet or tag in _UNRENDERED or not _STYLING.isdisjoint(attributes):
                inner = _styled(look, tag, attributes, from_sheet)
            if tag in ("a", "area", "form") and (address := attributes.get("href") or attributes.get("action")):
                links.append((address, node.text()[:300] if len(links) < 500 else ""))
            if tag in _BLOCKS and not inner.gone:
                visible.append(" ")
            if tag not in _INLINE or inner.unseen != look.unseen:
                hidden.append(" ")
            if tag not in ("style", "script") and (child := node.first_child) is not None:
                stack.append((node, look))
                node, look = child, inner
                continue
        node = node.next
    return Page("".join(visible), "".join(hidden), links, tags, cloaks)


def _styled(look: Look, tag: str, attributes: dict[str, str | None], from_sheet: str) -> Look:
    if tag in _UNRENDERED:
        return look._replace(gone=True, unseen=True, unrendered=True)
    style = ""
    if "color" in attributes or "text" in attributes:
        style += f"color:{attributes.get('color') or attributes.get('text')};"
    if "bgcolor" in attributes:
        style += f"background:{attributes['bgcolor']};"
    style += from_sheet + (attributes.get("style") or "") + ";display:none" * ("hidden" in attributes)
    return _restyled(look, style[-2000:]) if style else look


@lru_cache(maxsize=4096)
def _restyled(look: Look, style: str) -> Look:
    return restyled(look, declarations(style))


def _sheet_styles(tree: LexborHTMLParser, n_tags: int) -> dict[int, str] | None:
    """What <style> rules give each element, in order and ignoring conditions. None if that would take too long."""
    text = re.sub(r"/\*[^*]*\*/|<!--|-->", "", " ".join(node.text() for node in tree.tags("style")))
    rules = [
        (selector, body)
        for selectors, _, body in (piece.rpartition("{") for piece in text.split("}"))
        if declarations(body)
        for selector in selectors.rpartition("{")[2].rpartition(";")[2].split(",")
    ]
    if rules and (len(rules) * n_tags > MAX_RULE_VISITS or (n_tags > MAX_STYLED_DEPTH and tree.css_first(_TOO_DEEP))):
        return None
    styles: dict[int, str] = {}
    for selector, body in rules:
        # Matching backtracks, so it is given one ancestor at most, and no siblings or nested selectors.
        nearest = " ".join(selector.replace(">", " ").split()[-2:])
        if nearest and len(nearest) < 200 and not re.search(r"[~+(]", selector):
            with suppress(SelectolaxError):
                for node in tree.css(nearest):
                    styles[node.mem_id] = f"{styles.get(node.mem_id, '')}{body};"[-2000:]
    return styles


def _has_crowded_tag(html: str) -> bool:
    """The parser is quadratic in one tag's attributes."""
    long_tags = (tag for tag in _TAG.findall(html) if len(tag) > 2 * MAX_ATTRIBUTES)
    return any(len(_VALUE.sub(" ", tag).replace("/", " ").split()) > MAX_ATTRIBUTES for tag in long_tags)
