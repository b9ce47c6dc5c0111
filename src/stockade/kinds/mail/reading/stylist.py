"""Each element's look, from the browser's defaults, its attributes, the page's style sheets and its own style."""

from functools import lru_cache

from turbohtml import Element

from stockade.kinds.mail.reading.allowance import Allowance
from stockade.kinds.mail.reading.sheets import Matched
from stockade.kinds.mail.reading.styles import Declaration, Flow, Look, Sight, declarations, restyled
from stockade.kinds.mail.reading.values import attribute_colour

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
# Elements whose tag or other attributes give them a style. `x-font` is `font` in a page too large to keep it open.
PRESENTATIONAL = frozenset((*_TABLE_PARTS, *_DEFAULTS, "font", "x-font"))

_REMEMBERED_CHARACTERS = 1000
_UNMATCHED = Matched()

Styled = tuple[Look, Flow | None]


def implied_style(element: Element, tag: str) -> str:
    """The style that a presentational element has before any is given to it."""
    attribute = element.attr
    if tag in _TABLE_PARTS:
        style = f"background-color:{colour};" if (colour := attribute_colour(attribute("bgcolor"))) else ""
        if attribute("background"):
            style += "background-image:url();"
        if tag == "body":
            style += f"color:{attribute_colour(attribute('text'))};"
            style += f"--link-attribute:{attribute_colour(attribute('link')) or '#00e'};"
        return style
    if tag in _DEFAULTS:
        return "" if tag == "a" and attribute("href") is None else _DEFAULTS[tag]
    style = f"color:{colour};" if (colour := attribute_colour(attribute("color"))) else ""
    return style + "font-size:16px;" if attribute("size") else style


class Stylist:
    """Styles the elements of one page, working out each combination of look and style once."""

    def __init__(self, matched: dict[Element, Matched], allowance: Allowance) -> None:
        self.matched = matched
        self._allowance = allowance
        self._known: dict[tuple[int, int, str, str], Styled] = {}
        self._looks: list[Look] = []  # keeps alive those whose ids are keys

    def styled(self, look: Look, element: Element, implied: str, style: str) -> Styled:
        matched = self.matched.get(element, _UNMATCHED) if self.matched else _UNMATCHED
        key = id(look), id(matched), implied, style
        styled = self._known.get(key)
        if styled is None:
            n_matched = len(matched.always) + sum(map(len, matched.sometimes))
            n_steps = (1 + n_matched + style.count(";") + len(look.variables) // 2) * (1 + len(matched.sometimes))
            if not self._allowance.spend_on_styles(4 + n_steps + len(style) // 100):
                return doubted(look), None
            is_small = len(style) + 20 * n_matched < _REMEMBERED_CHARACTERS
            styled = (_remembered if is_small else _styled)(look, matched, implied, style)
            self._known[key] = styled
            self._looks.append(look)
        return styled


@lru_cache(maxsize=256)
def doubted(look: Look) -> Look:
    return look.changed(doubted=True)


@lru_cache(maxsize=256)
def unrendered(look: Look) -> Look:
    return look.changed(gone=True, unrendered=True)


def _styled(look: Look, matched: Matched, implied: str, style: str) -> Styled:
    """Text that a conditional rule would hide, or reveal, is shown on some screens only."""
    before = _declarations(implied) + matched.always
    own = _declarations(style) if len(style) < _REMEMBERED_CHARACTERS else declarations(style)
    usual, flow = restyled(look, before + own)
    for conditional in matched.sometimes:
        other, other_flow = restyled(look, before + conditional + own)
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
