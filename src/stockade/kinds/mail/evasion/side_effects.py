"""Everything that an allowed edit can change in a message beside its own token.

A word in the sender's name changes the form of From, a Cc ends "undisclosed recipients", and a word in a link's label
can make the label honest. A proof gives the attacker all such effects for nothing, so it never counts evidence that an
addition can remove. The reader keeps that evidence rare, and says which of a body's words it is.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.formats.mail.phishing import WORD_GROUPS
from stockade.formats.text.words import word_list
from stockade.kinds.mail.edits import EditRules
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.site_recipe import SiteRecipe
from stockade.kinds.mail.features.token_sources import FORGEABLE, TokenSource, token_source
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.trust.signs import MOVED_BY_FORGING, MOVED_BY_NAME, SIGNS, sign_token

# The starts of the tokens that an edit can take away or bring.
_DOUBTS = ("has:broken_mime", "has:ambiguous_mime", "has:unexplained_bytes")
_IN_BODY = (
    *_DOUBTS,
    "sign:ambiguous_mime",
    "sign:unexplained_bytes",
    "form:charset=",
    "form:text/",
    "has:here_link",
    "has:misleading_link",
    "has:hidden_text",
    "language:",
    *(f"has:{group}" for group in WORD_GROUPS),  # only shown words give these, and an edit can hide words
)
_NEW_FIELD = ("order:", "field:subject", "field:x-mailer")
_IN_SUBJECT = ("has:shouting_subject", "has:spaced_subject", "has:8bit_subject")
_MOVED_BY_ADDING = {
    TokenSource.WORD: _IN_BODY,
    TokenSource.LINK: _IN_BODY,
    TokenSource.URL: _IN_BODY,
    TokenSource.SUBJECT: (*_IN_SUBJECT, *_NEW_FIELD),
    TokenSource.NAME: ("has:from=", *MOVED_BY_NAME),
    TokenSource.MAILER: _NEW_FIELD,
    TokenSource.HEADER: ("has:undisclosed_recipients", "has:other_reply_domain", *_NEW_FIELD),
}
_MOVED_BY_REWORDING = {TokenSource.WORD: _IN_BODY, TokenSource.SUBJECT: _IN_SUBJECT}
_MOVED_BY_FORGING = ("has:foreign_link", *MOVED_BY_FORGING, *MOVED_BY_NAME)
_MOVED_BY_A_NEW_PART = ("has:html_only", "form:boundary=")
_OF_THE_ADDRESS = ("from:", "form:mailbox=", "form:own_id=", "claim:from=", "claim:daemon")
_OF_ANY_LINK = ("url:.", "url:shape=")

_OF_ONE_READING = (
    TokenSource.LINK,
    TokenSource.URL,
    TokenSource.MARK,
    TokenSource.ECHO,
    TokenSource.LAYOUT,
    TokenSource.ATTACHMENT,  # a file can be uuencoded in the text
)
_SIGNS_IN_BODY = [f"sign:{name}" for name, sign in SIGNS.items() if sign.group != "SENDER"]
_MAILBOX = re.compile(r"[\w.+=-]+@[^@]+")
_TAG = re.compile(r"(?:\s*[\[{(*<]+[^\]})*>]*[\]})*>]+:?)+")
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3005-\u9fff\U00020000-\U0003134f]")


class Reach(NamedTuple):
    """What side effects can do to one message. The masks have an entry for each token of the vocabulary."""

    taken: Array
    brought: Array  # as shown tokens
    rivals: Array  # the positions of tokens of which a message has only one at a time
    lengthening: float  # the most words that they can add to its length


def unspaced_words(tokens: Tokens) -> list[str]:
    """The words in scripts without spaces. They are pairs of characters that overlap, so rewording one moves others."""
    return [token for token in (*tokens.shown, *tokens.hidden) if not token.isascii() and _UNSPACED.search(token)]


@dataclass(frozen=True, eq=False)
class SideEffects:
    """The side effects of one attacker's edits."""

    recipe: MailRecipe
    rules: EditRules

    def on(self, tokens: Tokens, row: SparseRows, forged: bool) -> Reach:
        """Their reach in one message, whose encoding is `row`, with or without forged headers."""
        rules = self.rules
        unspaced = unspaced_words(tokens) if rules.reworded_sources else []
        moved = self._moved | self._marked(unspaced) | self._moved_in_header(tokens)
        taken = np.zeros(len(moved), bool)
        brought = self._brought.copy()
        lengthening = np.inf if unspaced else 0
        if rules.edits_body:
            taken |= self._marked(_unsettled(tokens))
            brought |= self._marked(tokens.hidden)
            lengthening += len(tokens.hidden)
            if _has_several_readings(tokens):  # what is text in one may be the header of a part in another
                brought |= np.isin(rules.sources, (TokenSource.ATTACHMENT, TokenSource.LAYOUT))
            if not tokens.n_words:  # the words need a part to stand in
                moved |= self._starting_with(_MOVED_BY_A_NEW_PART)
        if forged:
            moved |= self._moved_by_forging | self._marked(self._softened_by_forging(tokens))
            is_route = rules.sources == TokenSource.ROUTE
            shown = row.indices[(row.data > 0) & (row.indices < len(is_route))]
            brought |= is_route & ~is_route[shown].any()  # if no server's line stands above the sender's own
            taken |= is_route & ~np.isin(np.arange(len(is_route)), shown)
            lengthening = np.inf if self.recipe.length_counts_header else lengthening
        return Reach(taken | moved, brought | moved, self._forms_of_from, lengthening)

    @cached_property
    def _moved(self) -> Array:
        """Marks the tokens that an edit, other than forging, can take from any message or bring to it."""
        rules = self.rules
        starts = [start for source in rules.added_sources for start in _MOVED_BY_ADDING.get(source, ())]
        starts += [start for source in rules.reworded_sources for start in _MOVED_BY_REWORDING[source]]
        moved = self._starting_with(starts)
        return moved | (rules.sources == TokenSource.ECHO) if TokenSource.WORD in rules.reworded_sources else moved

    @cached_property
    def _brought(self) -> Array:
        """Marks the tokens that additions can bring, but not take: the signs that words, links and fields show."""
        rules = self.rules
        signs = np.isin(rules.sources, (TokenSource.ECHO, TokenSource.MARK, TokenSource.ADDRESSING, TokenSource.SIGN))
        adds_links = bool(rules.added_sources & {TokenSource.LINK, TokenSource.URL})
        return (signs & bool(rules.added_sources)) | (self._starting_with(_OF_ANY_LINK) & adds_links)

    @cached_property
    def _forms_of_from(self) -> Array:
        return np.flatnonzero(self._starting_with(["has:from="]))

    @cached_property
    def _moved_by_forging(self) -> Array:
        return np.isin(self.rules.sources, (*FORGEABLE, TokenSource.ENCODING)) | self._starting_with(_MOVED_BY_FORGING)

    def _softened_by_forging(self, tokens: Tokens) -> list[str]:
        """The signs that some other From address could turn into warnings. The site must vouch for that address."""
        if not isinstance(self.recipe, SiteRecipe):
            return []
        return list(map(sign_token, self.recipe.site.open_to_softening(tokens.envelope)))

    def _moved_in_header(self, tokens: Tokens) -> Array:
        """Marks the tokens that edits can move only in a header of this message's form."""
        rules = self.rules
        envelope = tokens.envelope
        tag = _TAG.match(envelope.subject)
        in_tag = []
        if tag and TokenSource.SUBJECT in rules.added_sources | rules.reworded_sources:  # "[spam ...]" is not read
            in_tag = ["has:exclaiming_subject", *("subject:" + word for word in word_list(tag[0]))]
        is_odd_sender = TokenSource.NAME in rules.added_sources and not _MAILBOX.fullmatch(envelope.mailbox)
        return self._marked(in_tag) | self._starting_with(_OF_THE_ADDRESS if is_odd_sender else ())

    def _marked(self, tokens: Iterable[str]) -> Array:
        position = self.recipe.position
        marked = np.zeros(len(position), bool)
        marked[[position[token] for token in tokens if token in position]] = True
        return marked

    def _starting_with(self, starts: Sequence[str]) -> Array:
        return self._marked(token for token in (self._labelled if starts else ()) if token.startswith(tuple(starts)))

    @cached_property
    def _labelled(self) -> list[str]:
        """The tokens that are no words."""
        is_word = np.isin(self.rules.sources, (TokenSource.WORD, TokenSource.SUBJECT))
        return [self.rules.vocabulary[column] for column in np.flatnonzero(~is_word).tolist()]


def _has_several_readings(tokens: Tokens) -> bool:
    return not tokens.body.has_one_reading or not set(_DOUBTS).isdisjoint(tokens.others)


def _unsettled(tokens: Tokens) -> list[str]:
    """The tokens that an edit to the body can take away by changing how it is read."""
    unsettled = list(tokens.body.unsettled)
    if _has_several_readings(tokens):
        unsettled += [token for token in tokens.others if token_source(token) in _OF_ONE_READING]
        unsettled += _SIGNS_IN_BODY
    return unsettled
