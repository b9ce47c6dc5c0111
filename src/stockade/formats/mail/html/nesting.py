"""Keeping the HTML parser's time in line with a page's size.

HTML's rules have a parser search the open elements at many a tag, so deep nesting can take quadratic time, in native
code that nothing interrupts. Only a parser can tell how deep a page nests. So a page that is large enough to matter is
first parsed in a confined process, and if that takes too long, its tags are replaced by ones that cannot nest.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import turbohtml

from stockade.formats.mail.budget import WorkBudget

if TYPE_CHECKING:
    from stockade.core.parallel.confined import Confined

# Of processor time. Ordinary pages take a tenth of this or less.
BASE_SECONDS = 0.02
SECONDS_PER_TAG = 4e-6
SECONDS_PER_CHARACTER = 5e-8
MAX_MEMORY = 2 << 30

BREAKS = frozenset("br hr td th".split())
BLOCKS = BREAKS | frozenset(
    "address article aside blockquote button caption center dd details dialog dir div dl dt fieldset figcaption figure "
    "footer form h1 h2 h3 h4 h5 h6 header hgroup img input legend li listing main marquee menu nav ol optgroup "
    "option p plaintext pre search section select summary table textarea tr ul xmp".split()
)
# None of these can hold another of its own name.
_FLAT = frozenset("a area base br button embed form img input meta plaintext script style textarea title xmp".split())
_AFTER_NAME = r"\t\n\f\r />"  # exactly as the parser has it, or a name could stay one that nests
_BLOCK_TAG = rf"(?ai)</?(?:{'|'.join(sorted(BLOCKS - _FLAT))})(?=[{_AFTER_NAME}])"
_OTHER_TAG = rf"(?ai)</?(?!(?:{'|'.join(sorted(_FLAT))})[{_AFTER_NAME}])[a-z][^{_AFTER_NAME}]*+"


def parsed(html: str) -> turbohtml.Document:
    return turbohtml.parse(html, positions=False, allow_declarative_shadow_roots=False)


def parses_in_time(html: str, n_tags: int, budget: WorkBudget) -> bool:
    """Once one page has failed its trial, no later one of the message gets another."""
    if budget.spend_on_parsing(n_tags):
        return True
    if not budget.parser_overran:
        seconds = BASE_SECONDS + SECONDS_PER_TAG * n_tags + SECONDS_PER_CHARACTER * len(html)
        budget.parser_overran = not _trial()([html.encode(errors="replace")], seconds).is_complete
    return not budget.parser_overran


def flattened(html: str) -> str:
    """The page with its text, links and forms, where each block is a line break and other elements are empty."""
    return re.sub(_OTHER_TAG, "<wbr", re.sub(_BLOCK_TAG, "<br", html))  # compiled only now, as it is rarely needed


@cache
def _trial() -> "Confined":
    from stockade.core.parallel.confined import Confined

    return Confined(__name__, parse_each.__name__, MAX_MEMORY)


def parse_each(pages: list[bytes]) -> Iterator[None]:
    """What the confined process runs."""
    for page in pages:
        parsed(page.decode())
        yield
