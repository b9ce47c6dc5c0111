"""A page's text, gathered a piece at a time and sorted by who sees it."""

import re
from typing import NamedTuple

from stockade.formats.mail.html.styles import SMALLEST_PIXELS, InheritedStyle, Sight
from stockade.formats.text.words import END_OF_OVERRIDE, PARAGRAPH_BREAK, RIGHT_TO_LEFT_OVERRIDE

MAX_LABEL_PIECES = 100
MAX_LABEL_CHARACTERS = 300

_INK = re.compile(r"[^\s\xad\u034f\u200b-\u200f\u2060\ufeff]")


class Gap(NamedTuple):
    """What parts an element's text from the text around it: in most clients, and in others if they differ."""

    usual: str
    other: str | None = None
    aside: bool = False  # whether the text around the element may meet as if it were not there


class Pieces:
    """Gathers a page's text. What every client shows goes straight into `visible`, and the methods take the rest.

    Where clients differ, a word may be whole in one and split in another, so the other text is kept in its place.
    """

    def __init__(self, has_sheet: bool) -> None:
        self.visible = [""]
        self.cloaks = False
        self._hidden: list[str] = []
        self._hidden_at = 0  # the number of visible pieces when the last hidden one came
        self._has_sheet = has_sheet
        self._others: dict[int, str] = {}  # what stands in some clients in place of a visible piece
        self._labels: list[tuple[int, int]] = []  # ranges of visible pieces, inside anchors
        self._asides: list[tuple[int, int]] = []  # inside boxes that follow a letter

    def add(self, text: str, look: InheritedStyle) -> None:
        has_ink = look.sight is not Sight.SHOWN and _INK.search(text) is not None
        if look.overridden and look.right_to_left:
            text = f"{RIGHT_TO_LEFT_OVERRIDE}{text}{END_OF_OVERRIDE}"
        if look.sight is Sight.SHOWN:
            self.visible.append(text)
            return
        if len(self.visible) > self._hidden_at:
            self._hidden.append(PARAGRAPH_BREAK)
        self._hidden.append(text)
        cloaked = look.sight is Sight.CLOAKED
        takes_room = not look.gone and look.size >= SMALLEST_PIXELS
        self.cloaks = self.cloaks or (cloaked and has_ink)
        usual = " " if cloaked and takes_room and text.isspace() else ""
        dropped_sheet_shows_it = cloaked and self._has_sheet and not takes_room
        if look.sight is Sight.DOUBTFUL or dropped_sheet_shows_it:
            other = text
        else:
            other = " " if takes_room or text.isspace() else ""  # letters that take room unseen look like a space
        self._add_either(usual, other, matters=(has_ink and other != " ") or self._follows_letter())
        self._hidden_at = len(self.visible)

    def add_aside(self, text: str) -> None:
        """Text that only some clients show, such as an image's description."""
        self._hidden.append(f" {text} ")
        self._add_either("", text, matters=self._follows_letter())

    def add_gap(self, gap: Gap) -> None:
        if gap.other is not None and self._follows_letter():
            self._add_either(gap.usual, gap.other, matters=True)
        elif gap.usual:
            self.visible.append(gap.usual)
        self._hidden.append(PARAGRAPH_BREAK)

    def close_gap(self, gap: Gap, first: int) -> None:
        """The gap at the end of an element whose pieces start at `first`."""
        self.add_gap(gap)
        if gap.aside and self.visible[first - 1][-1:].isalnum():
            self._asides.append((first, len(self.visible)))

    def label(self, first: int) -> str:
        """The text of a link whose pieces start at `first`. An address in it is no link of its own."""
        pieces = self.visible[first : first + MAX_LABEL_PIECES]
        if len(pieces) > 1:
            pieces = [piece[:MAX_LABEL_CHARACTERS] for piece in pieces]
        label = "".join(pieces)[:MAX_LABEL_CHARACTERS]
        if "." in label:
            self._labels.append((first, first + len(pieces)))
        return label

    def _follows_letter(self) -> bool:
        return self.visible[-1][-1:].isalnum() or len(self.visible) - 1 in self._others

    def _add_either(self, usual: str, other: str, matters: bool) -> None:
        if matters and other != usual:
            self._others[len(self.visible)] = other
            self.visible.append(usual)
        elif usual:
            self.visible.append(usual)

    def visible_text(self) -> str:
        return _in_lines(self.visible)

    def hidden_text(self) -> str:
        return _in_lines(self._hidden)

    def unlinked_text(self) -> str:
        return "".join(_without(self.visible, self._labels, " "))

    def variants(self) -> list[str]:
        """The text where doubtful pieces are shown and doubtful gaps close, and where boxes move aside."""
        variants = [_in_lines(_without(self.visible, self._asides, ""))] if self._asides else []
        if self._others:
            pieces = self.visible.copy()
            for index, other in self._others.items():
                pieces[index] = other
            variants.append(_in_lines(pieces))
        return variants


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
    """The pieces joined. Neither a line break in the source nor an inner element's end stops a direction override."""
    text = "".join(pieces)
    if RIGHT_TO_LEFT_OVERRIDE not in text:
        return text
    return text.replace("\n", " ").replace(END_OF_OVERRIDE + RIGHT_TO_LEFT_OVERRIDE, "")
