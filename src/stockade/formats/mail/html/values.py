"""CSS colours and lengths as numbers."""

import re
from contextlib import suppress
from functools import lru_cache

from webcolors import hex_to_rgb, html5_parse_legacy_color, name_to_rgb

Colour = tuple[float, float, float, float]  # red, green and blue out of 255, and opacity out of 1

BLACK: Colour = (0, 0, 0, 1)
WHITE: Colour = (255, 255, 255, 1)
CLEAR: Colour = (0, 0, 0, 0)
FONT_PIXELS = 16.0
PAGE_PIXELS = 600.0

_SYSTEM_COLOURS = {"transparent": CLEAR, "rebeccapurple": (102, 51, 153, 1)}
_SYSTEM_COLOURS |= dict.fromkeys(("window", "canvas", "field", "buttonhighlight", "highlighttext"), WHITE)
_SYSTEM_COLOURS |= dict.fromkeys(("windowtext", "canvastext", "fieldtext", "buttontext"), BLACK)
_HEX = re.compile(r"#?(?:[0-9a-f]{3}){1,2}")  # a page without a doctype may leave out the hash
_LENGTH = re.compile(r"([-+]?(?:\d*\.)?\d+(?:e[-+]?\d+)?)([a-z%]*)")
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "q": 0.94, "mm": 3.8, "cm": 38, "in": 96, "rem": FONT_PIXELS}
_PIXELS |= dict.fromkeys(("vw", "vh", "vmin", "vmax"), PAGE_PIXELS / 100)
_FONT_UNITS = {"em": 1, "ex": 0.5, "ch": 0.5}


@lru_cache(maxsize=1024)
def colour_of(value: str) -> Colour | None:
    """A CSS colour as numbers. None if the value is no colour, or one that cannot be worked out."""
    if value in _SYSTEM_COLOURS:
        return _SYSTEM_COLOURS[value]
    if _HEX.fullmatch(value):
        return (*hex_to_rgb("#" + value.removeprefix("#")), 1)
    if not value or value.isalpha():
        with suppress(ValueError):
            return (*name_to_rgb(value), 1)
        return None
    from tinycss2.color4 import Color, parse_color

    with suppress(NotImplementedError, ValueError, ArithmeticError):  # it converts from few colour spaces
        colour = parse_color(value)
        if isinstance(colour, Color):
            red, green, blue = (255 * min(max(channel, 0), 1) for channel in colour.to("srgb").coordinates)
            return red, green, blue, colour.alpha
    return None


def attribute_colour(value: str | None) -> str:
    """An HTML attribute's colour as CSS. Browsers make a colour of nearly any text; empty if they do not."""
    return _attribute_colour(value[:200]) if value else ""


@lru_cache(maxsize=1024)
def _attribute_colour(value: str) -> str:
    try:
        return "#{:02x}{:02x}{:02x}".format(*html5_parse_legacy_color(value))
    except ValueError:
        return ""


def painted(colour: Colour, background: Colour) -> Colour:
    """What is seen where a colour lies over an opaque background."""
    opacity = colour[3]
    if opacity == 1:
        return colour
    red, green, blue = (opacity * colour[index] + (1 - opacity) * background[index] for index in range(3))
    return red, green, blue, 1


def contrast(colour: Colour, background: Colour) -> float:
    """The difference in the channel that differs most, out of 255."""
    red, green, blue, opacity = colour
    return opacity * max(abs(red - background[0]), abs(green - background[1]), abs(blue - background[2]))


@lru_cache(maxsize=4096)
def pixels(value: str, font_size: float = FONT_PIXELS, whole: float = PAGE_PIXELS) -> float | None:
    """A length, where 100% is `whole`. None if the value is not one."""
    found = _LENGTH.fullmatch(value)
    if not found:
        return None
    number, unit = found.groups()
    if unit == "%":
        return float(number) * whole / 100
    if unit in _FONT_UNITS:
        return float(number) * _FONT_UNITS[unit] * font_size
    return float(number) * _PIXELS[unit] if unit in _PIXELS else None
