"""Just enough CSS to tell whether text can be seen. A wrong "hidden" only costs the text its benign credit."""

import re
from typing import NamedTuple

from webcolors import html5_parse_legacy_color

Colour = tuple[int, int, int]

FAINTEST_CONTRAST = 48  # in the channel that differs most, out of 255
SMALLEST_PIXELS = 4.0

_PROPERTIES = frozenset(
    "display visibility opacity color background background-color font font-size overflow height max-height width "
    "max-width left top right text-indent margin-left margin-top clip clip-path transform mso-hide".split()
)
_PIXELS = {"": 1, "px": 1, "pt": 1.33, "em": 16, "rem": 16, "%": 0.16, "mm": 3.8, "cm": 38, "in": 96, "vw": 8, "vh": 8}
_LENGTH = re.compile(r"(-?\d{0,9}\.?\d{1,9})([a-z%]*)")
_COLOUR = re.compile(r"rgba?\(([^)]{0,60})\)|#\w+|[a-z]+(?![\w(])|\b[0-9a-f]{6}\b")


class Look(NamedTuple):
    """What an element hands down to its children."""

    colour: Colour | None  # None is transparent
    background: Colour
    tiny: bool = False
    invisible: bool = False
    faded: bool = False  # unlike the two above, a child cannot undo this
    gone: bool = False  # it takes no room, so the text around it joins up
    unrendered: bool = False
    unseen: bool = False


PAGE = Look((0, 0, 0), (255, 255, 255))


def declarations(style: str) -> dict[str, str]:
    pairs = (item.partition(":") for item in re.sub(r"/\*[^*]*\*/|!\s*important", "", style.lower()).split(";"))
    return {name.strip(): value.strip() for name, _, value in pairs if name.strip() in _PROPERTIES}


def restyled(look: Look, style: dict[str, str]) -> Look:
    colour, background, tiny, invisible = look[:4]
    if "color" in style and style["color"] not in ("inherit", "currentcolor", "windowtext"):
        colour = _colour(style["color"])
    for name in ("background", "background-color"):
        if name in style and not style[name].startswith(("none", "url", "inherit", "initial")):
            background = _colour(style[name]) or background
    if size := re.search(
        r"(?<![\w.])(\d*\.?\d+(px|pt|r?em|%)|0(?![.\d]))", (style.get("font-size") or style.get("font") or "")[:100]
    ):
        tiny = _pixels(size[0]) < SMALLEST_PIXELS or (tiny and size[2] in ("em", "%"))
    if "visibility" in style:
        invisible = style["visibility"] in ("hidden", "collapse")
    gone = look.gone or style.get("display") == "none" or style.get("mso-hide") == "all"
    faded = look.faded or _pixels(style.get("opacity")) < 0.2 or _out_of_view(style)
    faint = colour is None or max(abs(a - b) for a, b in zip(colour, background, strict=True)) < FAINTEST_CONTRAST
    return Look(
        colour, background, tiny, invisible, faded, gone, look.unrendered, gone or faded or faint or tiny or invisible
    )


def _out_of_view(style: dict[str, str]) -> bool:
    boxed_in = (
        style.get("overflow", "visible") != "visible"
        and min(_pixels(style.get(name)) for name in ("height", "max-height", "width", "max-width")) < SMALLEST_PIXELS
    )
    moved = (
        min(_pixels(style.get(name)) for name in ("left", "top", "right", "text-indent", "margin-left", "margin-top"))
        < -300
    )
    return boxed_in or moved or "clip" in style or "clip-path" in style or "scale(0" in style.get("transform", "")


def _pixels(length: str | None) -> float:
    match = _LENGTH.match(length or "")
    return float(match[1]) * _PIXELS.get(match[2], 16) if match else float("inf")


def _colour(value: str) -> Colour | None:
    """None if it is transparent or cannot be worked out."""
    match = _COLOUR.match(value.strip("'\" "))
    if not match or match[0] == "transparent":
        return None
    if match[1] is None:
        return tuple(html5_parse_legacy_color(match[0]))  # type: ignore[return-value]
    channels = [float(number) * (2.55 if unit == "%" else 1) for number, unit in _LENGTH.findall(match[1])]
    if len(channels) < 3 or (len(channels) > 3 and channels[3] < 0.2):
        return None
    return min(round(channels[0]), 255), min(round(channels[1]), 255), min(round(channels[2]), 255)
