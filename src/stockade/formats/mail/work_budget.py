"""How much work one message's text may cause, over all of its parts and readings."""

from stockade.core.errors import Unreadable

MAX_TEXT_BYTES = 128 << 20  # as encoded, counting each reading
MAX_TAGS = 1_000_000
MAX_ATTRIBUTE_CHARACTERS = 256 << 20  # a parser copies an unclosed tag's attributes into each later paragraph
MAX_STYLE_STEPS = 500_000  # each about one declaration
MAX_MATCHING_VISITS = 200_000_000


class WorkBudget:
    """What is left. Past the limits on styling, text is doubtful; past the others, the message is unreadable."""

    def __init__(self) -> None:
        self.text_bytes = MAX_TEXT_BYTES
        self.tags = MAX_TAGS
        self.attribute_characters = MAX_ATTRIBUTE_CHARACTERS
        self.style_steps = MAX_STYLE_STEPS
        self.matching_visits = MAX_MATCHING_VISITS

    def spend_on_text(self, n_bytes: int) -> None:
        self.text_bytes -= n_bytes
        if self.text_bytes < 0:
            raise Unreadable(f"its text is over the limit of {MAX_TEXT_BYTES >> 20} MB")

    def spend_on_tags(self, n_tags: int) -> None:
        self.tags -= n_tags
        if self.tags < 0:
            raise Unreadable(f"its HTML is over the limit of {MAX_TAGS:,} tags")

    def spend_on_attributes(self, n_characters: int) -> None:
        self.attribute_characters -= n_characters
        if self.attribute_characters < 0:
            raise Unreadable(f"its HTML attributes are over the limit of {MAX_ATTRIBUTE_CHARACTERS >> 20} MB")

    def spend_on_styles(self, n_steps: int) -> bool:
        self.style_steps -= n_steps
        return self.style_steps >= 0

    def spend_on_matching(self, n_visits: int) -> bool:
        self.matching_visits -= n_visits
        return self.matching_visits >= 0

    @property
    def styles_exhausted(self) -> bool:
        return self.style_steps < 0 or self.matching_visits < 0
