"""Whether text in a given style can be seen: by every reader, by none, or only by some."""

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from turbohtml.cssom import StyleDeclaration

from stockade.formats.mail.html.values import (
    BLACK,
    CLEAR,
    FONT_PIXELS,
    WHITE,
    Colour,
    colour_of,
    contrast,
    painted,
    pixels,
)

FAINTEST_CONTRAST = 48  # in the channel that differs most, out of 255
FAINTEST_OPACITY = 0.2
SMALLEST_PIXELS = 4.0
FARTHEST_BEFORE_PIXELS = 300  # above the page or to its left
FARTHEST_BEYOND_PIXELS = 3000
MAX_VALUE_CHARACTERS = 300
MAX_VARIABLES = 300


Variables = frozenset[tuple[str, str]]  # custom properties, each with its value


class Declaration(NamedTuple):
    """A CSS property with its value, both in lower case."""

    name: str
    value: str
    important: bool = False


class Sight(Enum):
    """By which clients a text is seen."""

    SHOWN = "by every client"
    DOUBTFUL = "by some clients, or in a way that cannot be worked out"
    CLOAKED = "by no client, because of its style"
    UNRENDERED = "by no client, because of its element"

    __hash__ = object.__hash__  # Enum's own is a call into Python, and looks are hashed often


class Flow(Enum):
    """How an element parts the text around it."""

    INLINE = "not at all"
    BLOCK = "with a line break"
    BESIDE = "with a gap that may be too small to see"


class InheritedStyle(NamedTuple):
    """What an element hands down to its children."""

    sight: Sight = Sight.SHOWN
    colour: Colour = BLACK
    background: Colour = WHITE
    pictured: bool = False  # an image lies over the background, in clients that load it
    size: float = FONT_PIXELS
    opacity: float = 1  # 0 also for what is out of view
    invisible: bool = False
    gone: bool = False  # it takes no room, so the text around it joins up
    doubted: bool = False
    unrendered: bool = False
    right_to_left: bool = False
    overridden: bool = False  # letters are laid out in the line's direction, not their own
    variables: Variables = frozenset()

    def changed(self, **changes: object) -> "InheritedStyle":
        """A copy with these fields changed, and with its sight worked out again."""
        look = self._replace(**changes)  # type: ignore[arg-type]
        return look._replace(sight=_sight(look))


PAGE = InheritedStyle()

_BOX = ("height", "max-height", "width", "max-width")
_OFFSETS = ("left", "top", "right", "bottom")
_MARGINS = ("margin-left", "margin-top", "text-indent")
_EFFECTS = ("clip", "clip-path", "transform", "scale", "zoom", "translate", "filter", "mask", "mask-image")
_PLACING = frozenset(("overflow", "position", "content-visibility", *_MARGINS, *_EFFECTS))
_DOUBTING = frozenset(("unknown", "mso-hide", *_EFFECTS))
_WORDS = {
    "display": "none inline block inline-block contents flex inline-flex grid inline-grid list-item flow-root table "
    "inline-table table-row table-cell table-row-group table-header-group table-footer-group table-caption "
    "table-column table-column-group",
    "visibility": "visible hidden collapse",
    "content-visibility": "visible hidden auto",
    "overflow": "visible hidden clip scroll auto",
    "position": "static relative absolute fixed sticky",
    "float": "none left right",
    "direction": "ltr rtl",
    "unicode-bidi": "normal embed isolate plaintext bidi-override isolate-override",
    "mso-hide": "none all",
}
_KEYWORDS = {name: frozenset(words.split()) for name, words in _WORDS.items()}
_SYNONYMS = {"overflow-x": "overflow", "overflow-y": "overflow", "-webkit-text-fill-color": "fill"}
_LENGTHS = frozenset((*_BOX, *_OFFSETS, *_MARGINS, "opacity"))
_PROPERTIES = frozenset(
    (*_KEYWORDS, *_SYNONYMS, *_LENGTHS, *_EFFECTS, "color", "font", "font-size", "margin", "content")
) | {"background", "background-color", "background-image"}
_RESETS = frozenset(("inherit", "unset", "revert", "revert-layer", "initial"))
_INITIAL = {"color": "black", "font-size": "medium", "visibility": "visible", "display": "inline"}
_FONT_SIZES = {"xx-small": 9, "x-small": 10, "small": 13, "medium": 16, "large": 18, "x-large": 24, "xx-large": 32}
_FONT_SIZES |= {"xxx-large": 48}
_FONT_STEPS = {"smaller": "83%", "larger": "120%"}

_ESCAPE = re.compile(r"\\(?:([0-9a-f]{1,6})\s?|(.))", re.IGNORECASE)
_VARIABLE = re.compile(r"var\(\s*+(--[\w-]++)\s*+(?:,((?>[^()]|\([^()]*+\))*+))?\)")
_TERM = re.compile(r"[\w-]*+\((?>[^()]|\([^()]*+\))*+\)?|[^\s,/()]++")
_COLOUR = re.compile(r"(?:rgb|hsl|hwb)a?\([^()]*+\)|#\w++|\b[a-z]++\b")
_PICTURE = re.compile(r"url\(|gradient\(|image-set\(")
_VANISHING = re.compile(
    r"scale[xy]?\(\s*-?0?(?:\.[01]\d*)?\s*[,)]|opacity\(\s*0?(?:\.[01]\d*)?%?\s*\)|circle\(\s*0[^.]"
    r"|inset\(\s*(?:[5-9]\d|100)%|rect\((?:[\s,]*+[0-3](?:px)?){4}\s*\)|translate[xy3d]*\([^)]*?(?:-|\d)\d{3}"
)


class _Declarations(StyleDeclaration):  # type: ignore[misc]
    """Keeps every declaration.

    The library keeps one value for each property, where a browser falls back on the last that is valid.
    """

    __slots__ = ("all",)

    def __init__(self, items: Iterable[tuple[str, str, bool]]) -> None:
        self.all = items


def declarations(style: str) -> tuple[Declaration, ...]:
    """The declarations in a style that bear on whether text is seen."""
    kept = []
    for name, value, important, *_ in _Declarations.parse(style).all:  # type: ignore[attr-defined]
        if name in _PROPERTIES or (name.startswith("--") and len(name) < MAX_VALUE_CHARACTERS):
            if "\\" in value:
                value = _ESCAPE.sub(_unescaped, value)
            if name != "content" and len(value) > MAX_VALUE_CHARACTERS:
                value = "url()" if _PICTURE.search(value) else "unknown()"
            kept.append(Declaration(name.lower(), value.lower(), important))
    return tuple(kept)


def _unescaped(escape: re.Match[str]) -> str:
    return chr(min(int(escape[1], 16), 0xFFFD)) if escape[1] else escape[2]


def restyled(look: InheritedStyle, cascade: tuple[Declaration, ...]) -> tuple[InheritedStyle, Flow | None]:
    """An element's look, from its parent's and its own declarations, weakest first. Its flow, if they set one."""
    style, variables = _winning_values(cascade, look.variables)
    if not style and variables is look.variables:
        return look, None
    size = _font_size(style["font-size"], look.size) if "font-size" in style else look.size
    colour = colour_of(style.get("fill") or style.get("color", "")) or look.colour
    background, pictured = _backdrop(style, look, colour)
    opacity = look.opacity
    if "opacity" in style and (stated_opacity := pixels(style["opacity"], whole=1)) is not None:
        opacity *= min(stated_opacity, 1)
    if not _PLACING.isdisjoint(style) and _out_of_view(style, size):
        opacity = 0
    unjudged = InheritedStyle(
        Sight.SHOWN,
        colour,
        background,
        pictured,
        size,
        opacity,
        invisible=style["visibility"] != "visible" if style.get("visibility") else look.invisible,
        gone=look.gone or style.get("display", "").startswith(("none", "table-column")),
        doubted=look.doubted or (not _DOUBTING.isdisjoint(style) and _is_doubtful(style)),
        unrendered=look.unrendered,
        right_to_left=style["direction"] == "rtl" if style.get("direction") else look.right_to_left,
        overridden=look.overridden or style.get("unicode-bidi", "").endswith("override"),
        variables=variables,
    )
    return unjudged if _sight(unjudged) is Sight.SHOWN else unjudged.changed(), _flow(style)


def _winning_values(cascade: tuple[Declaration, ...], inherited: Variables) -> tuple[dict[str, str], Variables]:
    """Each property's last valid value, with important ones last of all, and the variables that then hold."""
    ordered = sorted(cascade, key=attrgetter("important"))
    variables = inherited
    if defined := {name: value for name, value, _ in ordered if name[1] == "-"}:
        variables = frozenset([*(dict(sorted(inherited)) | defined).items()][-MAX_VARIABLES:])
    style: dict[str, str] = {}
    for name, value, _ in ordered:
        if name[1] == "-" or name == "content":
            continue
        if "var(" in value:
            value = _substituted(value, dict(variables))
        style |= _longhands(name, value)
    return style, variables


def _backdrop(style: dict[str, str], look: InheritedStyle, colour: Colour) -> tuple[Colour, bool]:
    """The colour behind an element's text, and whether a picture may cover it."""
    picture = style.get("background-image")
    written = style.get("background-color")
    if not (picture or written):
        return look.background, look.pictured
    paint = _first_stop(picture or "") or (colour if written == "currentcolor" else colour_of(written or "")) or CLEAR
    return painted(paint, look.background), bool(picture) or (look.pictured and paint[3] < 1)


def _substituted(value: str, variables: dict[str, str]) -> str:
    """The value with its variables filled in. One that is not defined, and has no fallback, gives `unset`."""

    def replacement(use: re.Match[str]) -> str:
        return variables.get(use[1], use[2] or "unset").strip()

    for _ in range(8):
        value, n_replaced = _VARIABLE.subn(replacement, value)
        if len(value) > MAX_VALUE_CHARACTERS:
            break
        if not n_replaced:
            return value
    return "unknown()"


@lru_cache(maxsize=4096)
def _longhands(name: str, value: str) -> dict[str, str]:
    """What a declaration sets. Nothing if it is invalid; "unknown" is set by a function that cannot be worked out."""
    name = _SYNONYMS.get(name, name)
    if name == "background":
        colours = [term for term in _TERM.findall(value) if term == "currentcolor" or colour_of(term)]
        unknown = not colours and "(" in value
        picture = value if unknown or _PICTURE.search(value) else ""
        return {"background-color": colours[-1] if colours else "", "background-image": picture}
    if name == "font":
        sizes = [term for term in _TERM.findall(value) if _is_font_size(term) and not (term.isdigit() and int(term))]
        return _longhands("font-size", sizes[0]) if sizes else {}
    if name == "margin":
        terms = _TERM.findall(value) or [""]
        return _longhands("margin-top", terms[0]) | _longhands("margin-left", terms[(0, 1, 1, 3)[len(terms[:4]) - 1]])
    if value in _RESETS:
        return {name: _INITIAL.get(name, "") if value == "initial" or name == "display" else ""}
    if name in _KEYWORDS:
        word = value.partition(" ")[0]
        return {name: word} if word in _KEYWORDS[name] else {}
    if name == "background-image":
        return {name: value if _PICTURE.search(value) else ""}
    if name in ("color", "fill", "background-color"):
        if value == "currentcolor" or colour_of(value):
            return {name: value}
        unknown_name = "background-image" if name == "background-color" else "unknown"
        return {unknown_name: value} if _is_function(value) and not value.startswith("rgb") else {}
    if name == "font-size":
        return {} if not _is_font_size(value) else {"unknown" if _is_function(value) else name: value}
    if name == "opacity" and _is_function(value):
        return {"unknown": value}
    if name in _LENGTHS:
        return {name: value} if value in ("auto", "none") or pixels(value) is not None else {}
    return {name: value}


def _first_stop(picture: str) -> Colour | None:
    """A gradient's first colour stands for all of it."""
    return next(filter(None, map(colour_of, _COLOUR.findall(picture.partition("gradient(")[2]))), None)


def _is_function(value: str) -> bool:
    return value.endswith(")") and value[0].isalpha()


def _is_font_size(value: str) -> bool:
    length = pixels(value)
    return value in _FONT_SIZES or value in _FONT_STEPS or _is_function(value) or (length is not None and length >= 0)


def _font_size(value: str, inherited: float) -> float:
    size = _FONT_SIZES.get(value) or pixels(_FONT_STEPS.get(value, value), inherited, inherited)
    return inherited if size is None else min(size, 1000)


def _out_of_view(style: dict[str, str], size: float) -> bool:
    def lengths(names: tuple[str, ...]) -> list[float]:
        return [length for name in names if name in style and (length := pixels(style[name], size)) is not None]

    if style.get("overflow", "") not in ("", "visible") and any(side < SMALLEST_PIXELS for side in lengths(_BOX)):
        return True
    shifts = lengths(_MARGINS if style.get("position", "") in ("", "static") else _MARGINS + _OFFSETS)
    return (
        any(not -FARTHEST_BEFORE_PIXELS <= shift <= FARTHEST_BEYOND_PIXELS for shift in shifts)
        or any(_VANISHING.search(style[name]) for name in _EFFECTS if name in style)
        or ("scale" in style and _VANISHING.search(f"scale({style['scale'] or 1})") is not None)
        or style.get("content-visibility") == "hidden"
    )


def _is_doubtful(style: dict[str, str]) -> bool:
    """Whether text is hidden by Outlook alone, or is under an effect whose result only a layout would show."""
    effects = {name: style[name] for name in _EFFECTS if style.get(name, "") not in ("", "none", "auto", "normal", "1")}
    if effects.get("filter", "").startswith(("progid", "none")):  # Internet Explorer's gradients and shadows
        del effects["filter"]
    return "unknown" in style or style.get("mso-hide") == "all" or bool(effects)


def _flow(style: dict[str, str]) -> Flow | None:
    display = style.get("display")
    if display == "none":
        return None
    if style.get("float") in ("left", "right") or style.get("position") in ("absolute", "fixed"):
        return Flow.BESIDE
    if not display:
        return None
    if display in ("inline", "contents"):
        return Flow.INLINE
    return Flow.BESIDE if display.startswith(("inline", "table-cell")) else Flow.BLOCK


def _sight(look: InheritedStyle) -> Sight:
    if look.unrendered:
        return Sight.UNRENDERED
    if look.gone or look.invisible or look.opacity < FAINTEST_OPACITY or look.size < SMALLEST_PIXELS:
        return Sight.CLOAKED
    if contrast(look.colour, look.background) < FAINTEST_CONTRAST:
        return Sight.DOUBTFUL if look.pictured or look.doubted else Sight.CLOAKED
    return Sight.DOUBTFUL if look.doubted else Sight.SHOWN
