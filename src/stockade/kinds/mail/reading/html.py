"""The text of an HTML part, split into what every reader sees and what some or all do not, and its links."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import turbohtml
from turbohtml import Comment, DocumentFragment, Element, Node, Text

from stockade.kinds.mail.reading.allowance import MAX_TAGS, Allowance
from stockade.kinds.mail.reading.sheets import Sheets, read_sheets
from stockade.kinds.mail.reading.styles import PAGE, SMALLEST_PIXELS, Flow, Look, Sight
from stockade.kinds.mail.reading.stylist import PRESENTATIONAL, Stylist, doubted, implied_style, unrendered
from stockade.kinds.mail.reading.values import pixels
from stockade.readers.words import END_OF_OVERRIDE, PARAGRAPH_BREAK, RIGHT_TO_LEFT_OVERRIDE

# The parser opens up to 16 unclosed formatting elements again in each later block. In a longer message they are
# renamed, so that it does not.
MAX_TAGS_WITH_FORMATTING = 30_000
MAX_LABEL_PIECES = 100
MAX_LABEL_CHARACTERS = 300

_BREAKS = frozenset("br hr td th".split())
_BLOCKS = _BREAKS | frozenset(
    "address article aside blockquote button caption center dd details dialog dir div dl dt fieldset figcaption figure "
    "footer form h1 h2 h3 h4 h5 h6 header hgroup img input legend li listing main marquee menu nav ol optgroup "
    "option p plaintext pre search section select summary table textarea tr ul xmp".split()
)
_UNRENDERED = frozenset("title template noframes noembed datalist desc metadata rp".split())
# What these hold is shown only by a client that lacks the element, or once the reader opens it.
_FALLBACKS = frozenset("iframe object video audio canvas noscript svg math details dialog meter progress".split())
_NOTED = frozenset("script form iframe img input meta embed object".split())
_CODE = frozenset(("script", "style"))
_TARGETS = {"area": "href", "form": "action", "button": "formaction", "input": "formaction"}
_SPECIAL = _UNRENDERED | _FALLBACKS | _NOTED | _CODE | {*_TARGETS, "a", "base"}
_SHOWN = Sight.SHOWN

_FORMATTING_TAG = re.compile(r"<(/?)(?=(?:b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u)[\s/>])", re.IGNORECASE)
_INK = re.compile(r"[^\s\xad\u034f\u200b-\u200f\u2060\ufeff]")
_REFRESH_TARGET = re.compile(r"""[;,\s]\s*+(?:url\s*+=\s*+)?['"]?([^'"]+)""", re.IGNORECASE)
_NOT_FOR_OUTLOOK = re.compile(r"\[if\s*+\(?!\s*+\(?mso", re.IGNORECASE)
_OUTLOOK_SETTINGS = re.compile(r"<(xml|style)\b.*?(?:</\1|\Z)", re.IGNORECASE | re.DOTALL)
_TEXT_OR_LINK = re.compile(r">[^<>\w&]*+\w|&#|href")


class Anchor(NamedTuple):
    address: str
    label: str


class Gap(NamedTuple):
    """What parts an element's text from the text around it: in most clients, and in others if they differ."""

    usual: str
    other: str | None = None
    aside: bool = False  # whether the text around the element may meet as if it were not there


_LINE_BREAK = Gap(PARAGRAPH_BREAK)
_NO_GAP = Gap("")
_LIKELY_GAP = Gap(PARAGRAPH_BREAK, "")
_UNLIKELY_GAP = Gap("", PARAGRAPH_BREAK)
_BLOCK_ASIDE = Gap(PARAGRAPH_BREAK, "", aside=True)
_INLINE_ASIDE = Gap("", PARAGRAPH_BREAK, aside=True)


class Page(NamedTuple):
    visible: str
    hidden: str
    variants: list[str]  # the text where doubtful pieces are shown, doubtful gaps close, or boxes move aside
    unlinked: str  # the visible text outside anchors
    anchors: list[Anchor]
    base: str  # of relative addresses
    tags: set[str]  # those of `_NOTED` that occur
    cloaks: bool  # whether any text is hidden by styling
    asks_for_password: bool


def read_html(html: str, allowance: Allowance, for_outlook: bool = False) -> Page:
    n_tags = html.count("<")
    allowance.spend_on_tags(n_tags + 20)
    if MAX_TAGS - allowance.tags > MAX_TAGS_WITH_FORMATTING:
        html = _FORMATTING_TAG.sub(r"<\1x-", html)
    document = turbohtml.parse(html, positions=False, allow_declarative_shadow_roots=False)
    sheets = read_sheets(document, n_tags + 3, allowance)
    walk = _Walk(document, sheets, allowance)
    walk.run(document, PAGE if sheets.resolved else doubted(PAGE))
    if walk.for_outlook and not for_outlook:
        more = read_html(" ".join(walk.for_outlook), allowance, for_outlook=True)
        walk.hidden += [" ", more.visible, " ", more.hidden]
        known = {anchor.address for anchor in walk.anchors}
        walk.anchors += [anchor for anchor in more.anchors if anchor.address not in known]
    return walk.page()


class _Walk:
    """Goes through a page in reading order, and sorts each piece of text by who sees it."""

    def __init__(self, document: Node, sheets: Sheets, allowance: Allowance) -> None:
        self.visible = [""]
        self.hidden = [f"{text} " for text in sheets.generated_text]
        self.variants: dict[int, str] = {}  # what stands in some clients in place of a visible piece
        self.anchors: list[Anchor] = []
        self.labels: list[tuple[int, int]] = []  # the visible pieces inside anchors that may spell an address
        self.asides: list[tuple[int, int]] = []  # the visible pieces inside boxes that follow a letter
        self.for_outlook: list[str] = []  # HTML in conditional comments
        self.base = ""
        self.tags: set[str] = set()
        self.cloaks = False
        self.asks_for_password = False
        self._allowance = allowance
        self._stylist = Stylist(sheets.matched, allowance)
        self._marked = {element: _marked_style(element) for element in document.select("[hidden],[dir=rtl i],bdo")}

    def page(self) -> Page:
        visible = _in_lines(self.visible)
        unlinked = "".join(_without(self.visible, self.labels, " ")) if self.labels else visible
        variants = [_in_lines(_without(self.visible, self.asides, ""))] if self.asides else []
        if self.variants:
            variants.append(_in_lines([self.variants.get(index, piece) for index, piece in enumerate(self.visible)]))
        return Page(
            visible,
            _in_lines(self.hidden),
            variants,
            unlinked,
            self.anchors,
            self.base,
            self.tags,
            self.cloaks,
            self.asks_for_password,
        )

    def run(self, document: Node, look: Look) -> None:
        """The hot loop. It keeps its own stack, since pages nest deeper than Python's calls may."""
        visible = self.visible
        stack: list[tuple[Iterator[Node], Look, Look, Gap | None, str, int]] = []
        nodes = iter(document)
        outer = look  # the parent's look, from which `look` differs only between conditional comments
        while True:
            for node in nodes:
                if type(node) is Text:
                    if look.sight is _SHOWN and not look.overridden:
                        visible.append(node.data)
                    else:
                        self._unusual_text(node.data, look)
                elif type(node) is Element:
                    tag = node.tag
                    inner, flow = self._styled(node, tag, look)
                    address = ""
                    if tag in _SPECIAL:
                        inner, flow, address = self._special(node, tag, inner, flow)
                        if tag in _CODE and flow is None:  # a style can make even these show their text
                            continue
                    gap = None
                    if flow is not None or tag in _BLOCKS or inner.sight is not look.sight:
                        gap = _gap_around(node, tag, inner, flow)
                    stack.append((nodes, outer, look, gap, address, len(visible)))
                    if gap:
                        self._gap(gap)
                    nodes = iter(node)
                    outer = look = inner
                    break
                elif type(node) is Comment:
                    look = self._after_comment(node.data, outer, look)
                elif type(node) is DocumentFragment:
                    self.hidden.append(node.text)
            else:
                if not stack:
                    return
                nodes, outer, look, gap, address, first = stack.pop()
                if address:
                    self._anchor(address, first)
                if gap:
                    self._gap(gap)
                    if gap.aside and visible[first - 1][-1:].isalnum():
                        self.asides.append((first, len(visible)))

    def _styled(self, element: Element, tag: str, look: Look) -> tuple[Look, Flow | None]:
        style = element.attr("style") or ""
        implied = implied_style(element, tag) if tag in PRESENTATIONAL else ""
        if self._marked:
            implied += self._marked.get(element, "")
        if not (style or implied or element in self._stylist.matched):
            return look, None
        if len(style) > 1000:
            self._allowance.spend_on_attribute(len(style))
        return self._stylist.styled(look, element, implied, style)

    def _gap(self, gap: Gap) -> None:
        if gap.other is not None and (self.variants or self.visible[-1][-1:].isalnum()):
            self.variants[len(self.visible)] = gap.other
            self.visible.append(gap.usual)
        elif gap.usual:
            self.visible.append(gap.usual)
        self.hidden.append(PARAGRAPH_BREAK)

    def _unusual_text(self, text: str, look: Look) -> None:
        if look.overridden and look.right_to_left:
            text = f"{RIGHT_TO_LEFT_OVERRIDE}{text}{END_OF_OVERRIDE}"
        if look.sight is Sight.SHOWN:
            self.visible.append(text)
            return
        self.hidden.append(text)
        takes_room = not look.gone and look.size >= SMALLEST_PIXELS
        has_ink = _INK.search(text.strip(RIGHT_TO_LEFT_OVERRIDE + END_OF_OVERRIDE)) is not None
        self.cloaks = self.cloaks or (has_ink and look.sight is Sight.CLOAKED)
        usual = " " if takes_room and text.isspace() and look.sight is Sight.CLOAKED else ""
        if look.sight is Sight.DOUBTFUL or (look.sight is Sight.CLOAKED and self._stylist.matched and not takes_room):
            other = text  # some clients drop style sheets
        else:
            other = " " if takes_room or text.isspace() else ""  # letters that take room unseen look like a space
        if other != usual and (has_ink or self.visible[-1][-1:].isalnum()):
            self.variants[len(self.visible)] = other
            self.visible.append(usual)
        elif usual:
            self.visible.append(usual)

    def _special(self, element: Element, tag: str, look: Look, flow: Flow | None) -> tuple[Look, Flow | None, str]:
        """The look, flow and target of an element that is a sign, or does not simply show what it holds."""
        if tag == "a":
            return look, flow, self._attribute(element, "href")
        if tag in _NOTED:
            self.tags.add(tag)
        if tag in _UNRENDERED:
            look = unrendered(look)
        elif tag in _CODE:
            look = doubted(look)
        elif tag in _FALLBACKS and element.attr("open") is None:
            look = doubted(look)
        elif tag in ("img", "input"):
            flow = self._replaced(element, tag) or flow
        elif tag == "base":
            self.base = self.base or self._attribute(element, "href")
        elif tag == "meta" and self._attribute(element, "http-equiv").lower() == "refresh":
            target = _REFRESH_TARGET.search(self._attribute(element, "content").strip())
            return look, flow, target[1] if target else ""
        return look, flow, self._attribute(element, _TARGETS[tag]) if tag in _TARGETS else ""

    def _anchor(self, address: str, first: int) -> None:
        """Notes a link whose text is the visible pieces from `first` on."""
        pieces = self.visible[first : first + MAX_LABEL_PIECES]
        label = "".join([piece[:MAX_LABEL_CHARACTERS] for piece in pieces])[:MAX_LABEL_CHARACTERS]
        self.anchors.append(Anchor(address, label))
        if "." in label:
            self.labels.append((first, first + len(pieces)))

    def _replaced(self, element: Element, tag: str) -> Flow | None:
        """Notes the text that stands for an image or fills a control. Inline if it is too small to part words."""
        if tag == "input":
            control = self._attribute(element, "type").strip().lower()
            self.asks_for_password = self.asks_for_password or control == "password"
            if control == "hidden":
                return Flow.INLINE
            texts = [self._attribute(element, "placeholder"), self._attribute(element, "alt")]
            if control not in ("checkbox", "radio", "password", "image"):
                texts.append(self._attribute(element, "value"))
            self.hidden.append(f" {' '.join(texts)} ")
            return None
        if description := self._attribute(element, "alt"):
            self.hidden.append(f" {description} ")
            if self.visible[-1][-1:].isalnum():
                self.variants[len(self.visible)] = description
                self.visible.append("")
        width = pixels(self._attribute(element, "width")[:20])
        return Flow.INLINE if width is not None and width < 2 else None

    def _attribute(self, element: Element, name: str) -> str:
        value = element.attr(name) or ""
        if len(value) > 200:
            self._allowance.spend_on_attribute(len(value))
        return value

    def _after_comment(self, comment: str, outer: Look, look: Look) -> Look:
        """Outlook shows what its conditional comments hold, and leaves out what stands between `!mso` ones."""
        if _NOT_FOR_OUTLOOK.match(comment) and not comment.endswith("[endif]"):
            return doubted(outer)
        if comment[:3].lower() == "[if":
            html = _OUTLOOK_SETTINGS.sub("<", comment[comment.find("]") + 1 :])
            if _TEXT_OR_LINK.search(html):
                self.for_outlook.append(html)
            return look
        return outer if comment.endswith("[endif]") else look


def _gap_around(element: Element, tag: str, look: Look, flow: Flow | None) -> Gap:
    """An empty block, an image or a box set beside the text may leave no gap that the reader would notice."""
    is_block = tag == "br" or flow is Flow.BLOCK or (tag in _BLOCKS and flow is not Flow.INLINE)
    if not is_block:
        return _INLINE_ASIDE if flow is Flow.BESIDE else _NO_GAP
    if look.gone:
        return _UNLIKELY_GAP
    if flow is Flow.BESIDE or tag == "button":
        return _BLOCK_ASIDE
    if look.doubted or (tag not in _BREAKS and not len(element)):
        return _LIKELY_GAP
    return _LINE_BREAK


def _marked_style(element: Element) -> str:
    """The style that the `hidden` and `dir` attributes stand for."""
    style = "" if element.attr("hidden") is None else "display:none;"
    direction = (element.attr("dir") or "").lower()
    return f"{style}direction:{direction};" if direction in ("ltr", "rtl") else style


def _without(pieces: list[str], ranges: list[tuple[int, int]], filler: str) -> list[str]:
    """With the filler in place of each range, of which some may lie inside others."""
    kept = []
    position = 0
    for start, end in sorted(ranges):
        if start >= position:
            kept += [*pieces[position:start], filler]
        position = max(position, end)
    return kept + pieces[position:]


def _in_lines(pieces: list[str]) -> str:
    """A line break in the source does not end a direction override, and neither does the end of an inner element."""
    text = "".join(pieces)
    if RIGHT_TO_LEFT_OVERRIDE not in text:
        return text
    return text.replace("\n", " ").replace(END_OF_OVERRIDE + RIGHT_TO_LEFT_OVERRIDE, "")
