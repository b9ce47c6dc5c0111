"""Each element's look, from the browser's defaults, its attributes, the page's style sheets and its own style."""

from functools import lru_cache

from turbohtml import Element, Node

from stockade.formats.mail.budget import WorkBudget
from stockade.formats.mail.html.sheets import Matched
from stockade.formats.mail.html.styles import Declaration, Flow, InheritedStyle, Sight, declarations, restyled
from stockade.formats.mail.html.values import attribute_colour

_TABLE_PARTS = frozenset("body table thead tbody tfoot tr td th marquee".split())
_CONTROL = "color:#000;background:#fff;font-size:13px;"
_DEFAULTS = {
    "a": "color:var(--link-attribute,#00e);",
    "button": _CONTROL,
    "select": _CONTROL,
    "textarea": _CONTROL,
    "mark": "color:#000;background:#ff0;",
    "bdo": "unicode-bidi:bidi-override;",
}
_FONTS = ("font", "x-font")  # the second is a `font` that was renamed
_HINTS = dict.fromkeys(_TABLE_PARTS, ("bgcolor", "background")) | dict.fromkeys(_FONTS, ("color", "size"))
PRESENTATIONAL = frozenset((*_DEFAULTS, *_FONTS, "body"))  # styled even without a `style` attribute

_REMEMBERED_CHARACTERS = 1000
_UNMATCHED = Matched()

Styled = tuple[InheritedStyle, Flow | None]


class Stylist:
    """Styles the elements of one page, working out each combination of look and style once.

    Attributes:
        singled_out: The elements that a rule reaches, or that have an attribute that stands for a style.
    """

    def __init__(self, document: Node, matched: dict[Element, Matched], budget: WorkBudget) -> None:
        self.singled_out = dict(matched)
        self._budget = budget
        self._known: dict[tuple[object, ...], Styled] = {}
        self._looks: list[InheritedStyle] = []  # keeps alive those whose ids are keys
        self._marked: dict[Element, str] = {}
        for element in document.select("[hidden],[dir=rtl i],bdo[dir]"):
            self._marked[element] = _marked_style(element)
        for element in (*self._marked, *document.select("[bgcolor],[background]")):
            self.singled_out.setdefault(element, _UNMATCHED)

    def styled(self, look: InheritedStyle, element: Element, tag: str, style: str | None) -> Styled:
        matched = self.singled_out.get(element)
        first = None
        second = None
        if tag in _FONTS or (matched and tag in _HINTS):
            first_name, second_name = _HINTS[tag]
            first = element.attr(first_name)
            second = element.attr(second_name)
        elif tag == "a" and element.attr("href") is None:
            first = "no address"
        marked = self._marked.get(element, "") if self._marked else ""
        key = id(look), id(matched), tag, style, first, second, marked
        styled = self._known.get(key)
        if styled is None:
            implied = _implied_style(element, tag) + marked
            styled = self._known[key] = self._worked_out(look, matched or _UNMATCHED, implied, style or "")
            self._looks.append(look)
        return styled

    def _worked_out(self, look: InheritedStyle, matched: Matched, implied: str, style: str) -> Styled:
        if matched is _UNMATCHED and not style and not implied:
            return look, None
        n_matched = len(matched.always) + sum(map(len, matched.sometimes))
        n_steps = (1 + n_matched + style.count(";") + len(look.variables) // 2) * (1 + len(matched.sometimes))
        if not self._budget.spend_on_styles(4 + n_steps + len(style) // 100):
            return doubted(look), None
        is_small = len(style) + 20 * (n_matched + len(look.variables)) < _REMEMBERED_CHARACTERS
        styled = (_remembered if is_small else _styled)(look, matched, implied, style)
        return (look, styled[1]) if styled[0] == look else styled  # the same object, so that keys below it repeat


def _implied_style(element: Element, tag: str) -> str:
    """The style that a presentational element has before any is given to it."""
    attribute = element.attr
    if tag in _DEFAULTS:
        return "" if tag == "a" and attribute("href") is None else _DEFAULTS[tag]
    style = ""
    if tag in _TABLE_PARTS:
        if colour := attribute_colour(attribute("bgcolor")):
            style += f"background-color:{colour};"
        if attribute("background"):
            style += "background-image:url();"
    elif tag in _FONTS:
        if colour := attribute_colour(attribute("color")):
            style += f"color:{colour};"
        if attribute("size"):
            style += "font-size:16px;"  # none of the seven sizes is too small to read
    if tag == "body":
        if colour := attribute_colour(attribute("text")):
            style += f"color:{colour};"
        if colour := attribute_colour(attribute("link")):
            style += f"--link-attribute:{colour};"
    return style


def _marked_style(element: Element) -> str:
    """The style that the `hidden` and `dir` attributes stand for."""
    style = "" if element.attr("hidden") is None else "display:none;"
    direction = (element.attr("dir") or "").lower()
    return f"{style}direction:{direction};" if direction in ("ltr", "rtl") else style


@lru_cache(maxsize=256)
def doubted(look: InheritedStyle) -> InheritedStyle:
    return look.changed(doubted=True)


@lru_cache(maxsize=256)
def unrendered(look: InheritedStyle) -> InheritedStyle:
    return look.changed(gone=True, unrendered=True)


def _styled(look: InheritedStyle, matched: Matched, implied: str, style: str) -> Styled:
    """An element's look and flow. Text that a conditional rule would hide, or reveal, is doubtful."""
    before = _declarations(implied) + matched.always
    inline = _declarations(style) if len(style) < _REMEMBERED_CHARACTERS else declarations(style)
    usual, flow = restyled(look, before + inline)
    for conditional in matched.sometimes:
        other, other_flow = restyled(look, before + conditional + inline)
        if usual.sight is Sight.CLOAKED and other.sight is not Sight.CLOAKED:
            return doubted(other), other_flow
        if usual.sight is Sight.SHOWN and other.sight is not Sight.SHOWN:
            return doubted(usual), flow
        if other.background != usual.background:
            usual = usual.changed(pictured=True)
    return usual, flow


_remembered = lru_cache(maxsize=4096)(_styled)


@lru_cache(maxsize=4096)
def _declarations(style: str) -> tuple[Declaration, ...]:
    return declarations(style)
