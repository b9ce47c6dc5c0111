"""What in a message's body depends on how it is read.

Additions can change the reading: one byte can decide a charset, and enough tags use up the budget for styles. A proof
that no additions let a message pass must not rest on such evidence. It is worked out only when a proof asks.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stockade.formats.mail.links import links_in
from stockade.formats.text.words import marks_in, word_list

if TYPE_CHECKING:
    from stockade.formats.mail.html.page import Page


class Doubts:
    """Notes taken while a body is read.

    Attributes:
        has_rival_texts: Whether some part's bytes give more than one text, before any HTML is laid out.
        readings: For each part with several readings, the `word_lines` that were kept, and then those of each.
        pages: Each HTML text, and what was made of it.
    """

    def __init__(self) -> None:
        self.has_rival_texts = False
        self.readings: list[list[bytes]] = []
        self.pages: list[tuple[str, Page]] = []

    def words(self) -> set[str]:
        """The words kept from a part that one of its readings lacks, or that its page lacks without its styles."""
        doubtful: set[str] = set()
        for kept, *others in self.readings:
            for other in others:
                doubtful |= set(kept.decode().split()).difference(other.decode().split())
        for styled, unstyled in self._with_and_without_styles():
            doubtful |= set(word_list(styled)).difference(word_list(unstyled))
        return doubtful

    def reach_beyond_words(self) -> bool:
        """Whether some link, mark, tag or file is there in one reading only."""
        if self.has_rival_texts:
            return True
        pairs = self._with_and_without_styles()
        return any(_links_and_marks(styled) - _links_and_marks(unstyled) for styled, unstyled in pairs)

    def _with_and_without_styles(self) -> Iterator[tuple[str, str]]:
        for html, page in self.pages:
            from stockade.formats.mail.html.page import unstyled_text

            yield "\n".join([page.visible, page.hidden, *page.variants]), unstyled_text(html)


def _links_and_marks(text: str) -> set[object]:
    return {*links_in(text), *marks_in(text)}
