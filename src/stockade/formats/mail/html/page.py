"""The text of an HTML part, split into what every reader sees and what some or all do not, and its links."""

import re
from typing import NamedTuple

from turbohtml import Comment, DocumentFragment, Element, Namespace, Node, Text

from stockade.formats.mail.budget import MAX_TAGS, WorkBudget
from stockade.formats.mail.html.nesting import BLOCKS, BREAKS, flattened, parsed, parses_in_time
from stockade.formats.mail.html.pieces import Gap, Pieces
from stockade.formats.mail.html.sheets import PageSize, read_sheets
from stockade.formats.mail.html.styles import PAGE, Flow, InheritedStyle, Sight
from stockade.formats.mail.html.stylist import PRESENTATIONAL, Stylist, doubted, unrendered
from stockade.formats.text.words import PARAGRAPH_BREAK

# The parser opens up to 16 unclosed formatting elements again in each later block. In a longer message they are
# renamed, so that it does not.
MAX_TAGS_WITH_FORMATTING = 30_000
# Tags times characters bound the size of those copies. Where style rules would search them, they are soon counted.
MAX_UNCOUNTED_WITH_SHEET = 4 << 20

_UNRENDERED = frozenset("title template noframes noembed datalist desc metadata rp".split())
# What these hold is shown only by a client that lacks the element, or once the reader opens it.
_FALLBACKS = frozenset("iframe object video audio canvas noscript svg math details dialog meter progress".split())
_NOTED = frozenset("script form iframe img input meta embed object".split())
_CODE = frozenset(("script", "style"))
_TARGETS = {"area": "href", "form": "action", "button": "formaction", "input": "formaction"}
_SPECIAL = _UNRENDERED | _FALLBACKS | _NOTED | _CODE | {*_TARGETS, "a", "base"}
_FORMATTING = "b big code em font i nobr s small strike strong tt u".split()
_SILENT_CONTROLS = frozenset(("checkbox", "radio", "password", "image"))
_THIN = frozenset(("0", "1", "0px", "1px"))
_SHOWN = Sight.SHOWN
_CODE_LOOK = PAGE.changed(gone=True, unrendered=True)  # its text is not read at all

_FORMATTING_TAG = re.compile(rf"<(/?)(?=(?:{'|'.join(_FORMATTING)})[\s/>])", re.IGNORECASE)
_REFRESH_TARGET = re.compile(r"""[;,\s]\s*+(?:url\s*+=\s*+)?['"]?([^'"]+)""", re.IGNORECASE)
_NOT_FOR_OUTLOOK = re.compile(r"\[if\s*+\(?!\s*+\(?mso", re.IGNORECASE)
_OUTLOOK_SETTINGS = re.compile(r"<(xml|style)\b.*?(?:</\1|\Z)", re.IGNORECASE | re.DOTALL)
_TEXT_OR_LINK = re.compile(r">[^<>\w&]*+\w|&#|href")


Anchor = tuple[str, str]  # an address and its label

_LINE_BREAK = Gap(PARAGRAPH_BREAK)
_NO_GAP = Gap("")
_LIKELY_GAP = Gap(PARAGRAPH_BREAK, "")
_UNLIKELY_GAP = Gap("", PARAGRAPH_BREAK)
_BLOCK_ASIDE = Gap(PARAGRAPH_BREAK, "", aside=True)
_INLINE_ASIDE = Gap("", PARAGRAPH_BREAK, aside=True)


class Page(NamedTuple):
    """What one HTML text shows, hides and links to."""

    visible: str
    hidden: str
    variants: list[str]  # the text where doubtful pieces are shown, doubtful gaps close, or boxes move aside
    unlinked: str  # the visible text outside anchors
    anchors: list[Anchor]
    base: str  # of relative addresses
    tags: set[str]  # those of `_NOTED` that occur
    cloaks: bool  # whether any text is hidden by styling
    asks_for_password: bool
    form_targets: list[str]  # the addresses that its forms post to; empty for a form that names none
    refreshes: bool  # whether it goes to another address by itself


def read_html(html: str, budget: WorkBudget, for_outlook: bool = False) -> Page:
    """Lay out a page. `for_outlook` marks what was in conditional comments, in which no more are looked for."""
    n_tags = html.count("<")
    budget.spend_on_tags(n_tags + 20)
    if MAX_TAGS - budget.tags > MAX_TAGS_WITH_FORMATTING:
        html = _FORMATTING_TAG.sub(r"<\1x-", html)
    if parses_in_time(html, n_tags, budget):
        page, comments = _styled_page(html, n_tags, budget)
    else:
        page, comments = _flat_page(html, budget)
    if for_outlook or not comments:
        return page
    more = read_html(" ".join(comments), budget, for_outlook=True)
    known = dict(page.anchors)
    anchors = page.anchors + [(address, label) for address, label in more.anchors if address not in known]
    return page._replace(hidden=f"{page.hidden} {more.visible} {more.hidden}", anchors=anchors)


def unstyled_text(html: str) -> str:
    """All the text that is left of a page when it is past the limits on layout."""
    return _flat_page(html, WorkBudget())[0].hidden


def _flat_page(html: str, budget: WorkBudget) -> tuple[Page, list[str]]:
    """As `_styled_page`, without nesting or styles. Who would see the text is not known, so all of it is hidden."""
    html = flattened(html)
    document = parsed(html)
    budget.spend_on_attributes(len(html) + _reopened_characters(document, budget.attribute_characters))
    walk = _Walk(Stylist(document, {}, budget), Pieces(has_sheet=False))
    walk.run(document, PAGE)
    page = walk.page("")
    hidden = PARAGRAPH_BREAK.join([page.visible, page.hidden, *page.variants])
    return page._replace(visible="", hidden=hidden, variants=[]), walk.for_outlook


def _styled_page(html: str, n_tags: int, budget: WorkBudget) -> tuple[Page, list[str]]:
    """The page, and the HTML in its conditional comments."""
    document = parsed(html)
    style_elements = list(document.iter_elements("style"))
    n_characters = n_tags * len(html)
    if n_characters > (MAX_UNCOUNTED_WITH_SHEET if style_elements else budget.attribute_characters // 4):
        n_characters = len(html) + _reopened_characters(document, budget.attribute_characters)
    budget.spend_on_attributes(n_characters)
    sheets = read_sheets(document, style_elements, PageSize(n_tags + 3, n_characters), budget)
    walk = _Walk(Stylist(document, sheets.matched, budget), Pieces(has_sheet=bool(sheets.matched)))
    walk.run(document, PAGE if sheets.resolved else doubted(PAGE))
    return walk.page(" ".join(sheets.generated_text)), walk.for_outlook


def _reopened_characters(document: Node, most: int) -> int:
    """The size of the attributes that the parser may have copied from one block to the next, counted up to `most`."""
    total = 0
    for element in document.iter_elements(["a", *_FORMATTING]):
        for name in element.attrs:
            total += len(name) + len(element.attr(name) or "") + 20
        if total > most:
            break
    return total


# What is left to do at the end of an element that is more than a plain block: its gap, its link, and its first piece.
_Closing = tuple[Gap | None, str, int]


class _Walk:
    """Goes through a page in reading order."""

    def __init__(self, stylist: Stylist, pieces: Pieces) -> None:
        self.for_outlook: list[str] = []  # HTML in conditional comments
        self._stylist = stylist
        self._pieces = pieces
        self._anchors: list[Anchor] = []
        self._before_condition: dict[Node | None, InheritedStyle] = {}  # by the parent of an open `!mso` comment
        self._base = ""
        self._tags: set[str] = set()
        self._asks_for_password = False
        self._form_targets: list[str] = []
        self._refreshes = False

    def page(self, generated_text: str) -> Page:
        pieces = self._pieces
        return Page(
            pieces.visible_text(),
            f"{pieces.hidden_text()} {generated_text}",
            pieces.variants(),
            pieces.unlinked_text(),
            self._anchors,
            self._base,
            self._tags,
            pieces.cloaks,
            self._asks_for_password,
            self._form_targets,
            self._refreshes,
        )

    def run(self, document: Node, look: InheritedStyle) -> None:
        """Visit every node, starting in this look.

        It is the hot loop, so shown text, and elements that only hold it or break a line, cost no call of their own.
        """
        show = self._pieces.visible.append
        styled = self._stylist.styled
        singled_out = self._stylist.singled_out
        stack: list[tuple[Node | None, InheritedStyle, _Closing | bool]] = []  # True closes with a line break
        parent: Node | None = document
        for node in document.descendants:
            while node.parent != parent:
                parent, look, closing = stack.pop()
                if closing is True:
                    show(PARAGRAPH_BREAK)
                elif closing:
                    self._close(closing)
            if type(node) is Text:
                if look.sight is _SHOWN and not look.overridden:
                    show(node.data)
                elif look is not _CODE_LOOK:
                    self._pieces.add(node.data, look)
            elif type(node) is Element:
                tag = node.tag
                style = node.attr("style")
                inner = look
                flow = None
                if style or tag in PRESENTATIONAL or (singled_out and node in singled_out):
                    inner, flow = styled(look, node, tag, style)
                elif tag == "br" and look.sight is _SHOWN:
                    show(PARAGRAPH_BREAK)
                    continue
                elif tag == "img" and look.sight is _SHOWN:
                    if self._image(node) is None:
                        self._pieces.add_gap(_LIKELY_GAP)
                    continue
                if flow or tag in _SPECIAL or inner.sight is not _SHOWN or look.sight is not _SHOWN:
                    inner, closing = self._open(node, tag, look, inner, flow)
                elif tag not in BLOCKS:
                    closing = False
                elif tag in BREAKS or len(node):
                    show(PARAGRAPH_BREAK)
                    closing = True
                else:
                    inner, closing = self._open(node, tag, look, inner, flow)
                stack.append((parent, look, closing))
                parent = node
                look = inner
            elif type(node) is Comment:
                look = self._after_comment(node.data, parent, look)
            elif type(node) is DocumentFragment:
                stack.append((parent, look, False))
                parent = node
        for _, _, closing in reversed(stack):
            if not isinstance(closing, bool):
                self._close(closing)

    def _open(
        self, element: Element, tag: str, outer: InheritedStyle, look: InheritedStyle, flow: Flow | None
    ) -> tuple[InheritedStyle, _Closing]:
        address = ""
        if tag == "a":
            address = element.attr("href") or ""
        elif tag in _SPECIAL:
            look, flow, address = self._special(element, tag, look, flow)
        first = len(self._pieces.visible)
        gap = None
        if flow or tag in BLOCKS or look.sight is not outer.sight:
            gap = _gap_around(element, tag, look, flow)
            self._pieces.add_gap(gap)
        return look, (gap, address, first)

    def _close(self, closing: _Closing) -> None:
        gap, address, first = closing
        if address:
            self._anchors.append((address, self._pieces.label(first)))
        if gap:
            self._pieces.close_gap(gap, first)

    def _special(
        self, element: Element, tag: str, look: InheritedStyle, flow: Flow | None
    ) -> tuple[InheritedStyle, Flow | None, str]:
        """The look, flow and target of an element that is a sign, or does not simply show what it holds."""
        if tag in _NOTED:
            self._tags.add(tag)
        if tag == "img":
            return look, self._image(element) or flow, ""
        if tag == "input":
            flow = self._control(element) or flow
        elif tag in _UNRENDERED:
            look = unrendered(look)
        elif tag in _CODE:
            # A style can make even these show their text, and inside SVG they may hold elements.
            look = doubted(look) if flow or element.namespace is not Namespace.HTML else _CODE_LOOK
        elif tag in _FALLBACKS and element.attr("open") is None:
            look = doubted(look)
        elif tag == "base":
            self._base = self._base or element.attr("href") or ""
        elif tag == "meta" and (element.attr("http-equiv") or "").lower() == "refresh":
            target = _REFRESH_TARGET.search((element.attr("content") or "").strip())
            self._refreshes = self._refreshes or (target is not None and "//" in target[1])
            return look, flow, target[1] if target else ""
        address = element.attr(_TARGETS[tag]) or "" if tag in _TARGETS else ""
        if tag == "form" or (address and tag != "area"):
            self._form_targets.append(address)
        return look, flow, address

    def _image(self, element: Element) -> Flow | None:
        """Notes its description, which stands in for it where images are blocked. Inline if it is too thin to see."""
        self._tags.add("img")
        if description := element.attr("alt"):
            self._pieces.add_aside(description)
        return Flow.INLINE if element.attr("width") in _THIN else None

    def _control(self, element: Element) -> Flow | None:
        """Notes the text in an input. Inline if it takes no room."""
        control = (element.attr("type") or "").strip().lower()
        self._asks_for_password = self._asks_for_password or control == "password"
        if control == "hidden":
            return Flow.INLINE
        names = ("placeholder", "alt") if control in _SILENT_CONTROLS else ("placeholder", "value")
        for text in filter(None, map(element.attr, names)):
            self._pieces.add_aside(text)
        return None

    def _after_comment(self, comment: str, parent: Node | None, look: InheritedStyle) -> InheritedStyle:
        """The look after a comment. Outlook shows what conditional ones hold, and hides what follows `!mso`."""
        if _NOT_FOR_OUTLOOK.match(comment) and not comment.endswith("[endif]"):
            self._before_condition.setdefault(parent, look)
            return doubted(look)
        if comment[:3].lower() == "[if":
            html = _OUTLOOK_SETTINGS.sub("<", comment[comment.find("]") + 1 :])
            if _TEXT_OR_LINK.search(html):
                self.for_outlook.append(html)
            return look
        return self._before_condition.pop(parent, look) if comment.endswith("[endif]") else look


def _gap_around(element: Element, tag: str, look: InheritedStyle, flow: Flow | None) -> Gap:
    """How an element parts the text. An empty block, an image or a box beside it may leave no gap to notice."""
    is_block = tag == "br" or flow is Flow.BLOCK or (tag in BLOCKS and flow is not Flow.INLINE)
    if not is_block:
        return _INLINE_ASIDE if flow is Flow.BESIDE else _NO_GAP
    if look.gone:
        return _UNLIKELY_GAP
    if flow is Flow.BESIDE or tag == "button":
        return _BLOCK_ASIDE
    if look.doubted or (tag not in BREAKS and not len(element)):
        return _LIKELY_GAP
    return _LINE_BREAK
