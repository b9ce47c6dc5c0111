"""What an attacker may do to a message, and everything else that each such edit can change.

One edit
- adds a word to the body, the subject, the sender's name or the mail program's, at a space or at either end;
- adds a link, or one of `PRESENCE_HEADERS` that the message lacks;
- rewords one word throughout the body or the subject, outside link addresses, into one that the model does not know;
- or forges, all at once, every field that the sender writes but the subject.

An edit moves its own token, and can move others with it: a word in the sender's name changes the form of From, and a
Cc ends "undisclosed recipients". A proof gives the attacker all of those for nothing.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.formats.text.words import word_list
from stockade.kinds.mail.features.token_sources import FORGEABLE, TokenSource, token_source, token_sources
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.trust.signs import SIGNS

# Two edits have no token of their own. They stand after the vocabulary, so that a threat model can name them.
OTHER_WORD = "other:word"
FORGED = "forged:headers"

_ADDABLE = (
    TokenSource.WORD,
    TokenSource.SUBJECT,
    TokenSource.NAME,
    TokenSource.MAILER,
    TokenSource.HEADER,
    TokenSource.LINK,
    TokenSource.URL,
)
_OF_ANY_READING = (TokenSource.LINK, TokenSource.URL, TokenSource.MARK, TokenSource.ECHO, TokenSource.LAYOUT)
_REWORDABLE = (TokenSource.WORD, TokenSource.SUBJECT)

# The starts of the tokens that an edit can take away or bring, beside its own.
_REWRITTEN = (
    "form:charset=",
    "form:text/",
    "has:broken_mime",
    "has:ambiguous_mime",
    "has:unexplained_bytes",
    "sign:ambiguous_mime",
    "sign:unexplained_bytes",
)
_DOUBTS = frozenset(("has:broken_mime", "has:ambiguous_mime", "has:unexplained_bytes"))
_IN_SUBJECT = ("has:shouting_subject", "has:spaced_subject", "has:8bit_subject")
_IN_NAME = ("has:from=", "sign:trusted_name", "sign:known_name")
_MOVED_BY_ADDING = {
    TokenSource.WORD: _REWRITTEN,
    TokenSource.SUBJECT: _IN_SUBJECT,
    TokenSource.NAME: _IN_NAME,
    TokenSource.HEADER: ("has:undisclosed_recipients", "has:other_reply_domain"),
    TokenSource.LINK: (*_REWRITTEN, "has:here_link"),
    TokenSource.URL: (*_REWRITTEN, "has:here_link"),
}
_MOVED_BY_REWORDING = {TokenSource.WORD: (*_REWRITTEN, "has:here_link"), TokenSource.SUBJECT: _IN_SUBJECT}
_MOVED_BY_A_NEW_PART = ("has:html_only", "form:boundary=")
_SENDER_SIGNS = tuple(f"sign:{name}" for name, sign in SIGNS.items() if sign.group == "SENDER")
_TAG = re.compile(r"(?:\s*[\[{(*<]+[^\]})*>]*[\]})*>]+:?)+")
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3005-\u9fff\U00020000-\U0003134f]")


def edit_columns(vocabulary: Sequence[str]) -> Columns:
    """The features that a threat model can name."""
    names = (*vocabulary, OTHER_WORD, FORGED)
    return Columns(names, np.zeros(len(names)), np.ones(len(names)), np.ones(len(names), bool), ((),) * len(names))


def edit_limits(vocabulary: Sequence[str], threat: ThreatModel) -> Limits:
    """The threat model, narrowed to the edits that can be made in a message."""
    limits = threat.resolve(edit_columns(vocabulary))
    if len(np.unique(limits.group)) < limits.n_features:
        raise StockadeError("In mail each edit moves one token; leave the groups out of the threat model.")
    origins = token_sources(vocabulary)
    addable = np.isin(origins, _ADDABLE)
    for column in np.flatnonzero(origins == TokenSource.URL).tolist():
        addable[column] = vocabulary[column].removeprefix("url:").isalpha()
    return limits._replace(
        rises=limits.rises & np.r_[addable, True, True] & (limits.upper >= 1),
        falls=limits.falls & np.r_[np.isin(origins, _REWORDABLE), False, False] & (limits.lower <= 0),
        blank=np.zeros(limits.n_features, bool),
    )


def token_limits(vocabulary: Sequence[str], threat: ThreatModel) -> Limits:
    """For the tokens alone, as an estimator takes them."""
    per_feature = {name: values[:-2] for name, values in edit_limits(vocabulary, threat)._asdict().items()}
    return Limits(**per_feature)


@dataclass(frozen=True, eq=False)
class EditRules:
    """One attacker's limits, over the columns of `edit_columns`."""

    vocabulary: Sequence[str]
    origins: Array  # per token
    limits: Limits

    @classmethod
    def of(cls, vocabulary: Sequence[str], threat: ThreatModel) -> Self:
        return cls(vocabulary, token_sources(vocabulary), edit_limits(vocabulary, threat))

    def allowing(self, *, padding: bool = True, rewording: bool = True, forging: bool = True) -> "EditRules":
        """The same rules, without the edits that are ruled out here."""
        rises = self.limits.rises & np.r_[np.full(len(self.vocabulary) + 1, padding), forging]
        limits = self.limits._replace(rises=rises, falls=self.limits.falls & rewording)
        return EditRules(self.vocabulary, self.origins, limits)

    @property
    def forged(self) -> int:
        """The column of that edit."""
        return len(self.vocabulary) + 1

    @property
    def may_forge(self) -> bool:
        return bool(self.limits.rises[self.forged])

    @cached_property
    def adds(self) -> Array:
        """Marks the tokens that may be added."""
        return self.limits.rises[:-2]

    @cached_property
    def removals(self) -> Array:
        return self.limits.falls[:-2]

    @cached_property
    def adds_other_words(self) -> bool:
        return bool(self.limits.rises[-2])

    @cached_property
    def added_origins(self) -> set[int]:
        return {*self.origins[self.adds].tolist(), *([TokenSource.WORD] if self.adds_other_words else [])}

    @cached_property
    def reworded_origins(self) -> set[int]:
        return set(self.origins[self.removals].tolist())

    def _starting_with(self, starts: Sequence[str]) -> Array:
        marked = np.zeros(len(self.vocabulary), bool)
        labelled = np.flatnonzero(~np.isin(self.origins, _ADDABLE))
        marked[labelled] = [self.vocabulary[column].startswith(tuple(starts)) for column in labelled.tolist()]
        return marked

    @cached_property
    def side_effects(self) -> Array:
        """Marks the tokens that an allowed edit, other than forging, can take from any message or bring to it."""
        starts = [start for origin, own in _MOVED_BY_ADDING.items() if origin in self.added_origins for start in own]
        starts += [
            start for origin, own in _MOVED_BY_REWORDING.items() if origin in self.reworded_origins for start in own
        ]
        moved = self._starting_with(starts)
        if TokenSource.WORD in self.reworded_origins:
            moved |= self.origins == TokenSource.ECHO
        return moved

    @cached_property
    def brought(self) -> Array:
        """Marks the tokens that additions can bring, but not take: the signs that words, links and fields show."""
        signs = np.isin(self.origins, (TokenSource.ECHO, TokenSource.MARK, TokenSource.ADDRESSING))
        return signs & bool(self.added_origins)

    @cached_property
    def forgeable(self) -> Array:
        """Marks the tokens that forging can take or bring."""
        return np.isin(self.origins, (*FORGEABLE, TokenSource.ENCODING)) | self._starting_with(_SENDER_SIGNS)

    @cached_property
    def _moved_by_a_new_part(self) -> list[str]:
        return [
            self.vocabulary[column] for column in np.flatnonzero(self._starting_with(_MOVED_BY_A_NEW_PART)).tolist()
        ]

    def unspaced_words(self, tokens: Tokens) -> list[str]:
        """Pairs of characters overlap, so rewording one can end or begin any number of others."""
        if not self.reworded_origins:
            return []
        return [token for token in (*tokens.shown, *tokens.hidden) if not token.isascii() and _UNSPACED.search(token)]

    def settles_doubts(self, tokens: Tokens) -> bool:
        """Editing a body that clients read in different ways rewrites it, so hidden text can vanish or be shown."""
        edited = self.added_origins | self.reworded_origins
        return bool(edited & {TokenSource.WORD, TokenSource.LINK, TokenSource.URL}) and not _DOUBTS.isdisjoint(
            tokens.others
        )

    def own_side_effects(self, tokens: Tokens) -> list[str]:
        """The tokens that edits can move in this message, beyond `side_effects`."""
        moved = self.unspaced_words(tokens)
        if self.settles_doubts(tokens):
            moved += [*tokens.hidden, *(token for token in tokens.shown if token_source(token) in _OF_ANY_READING)]
        envelope = tokens.envelope
        if TokenSource.WORD in self.added_origins and not tokens.n_words:  # the words need a part to stand in
            moved += self._moved_by_a_new_part
        tag = _TAG.match(envelope.subject)
        if tag and TokenSource.SUBJECT in self.added_origins | self.reworded_origins:  # "[spam ...]" is not read
            moved += ["has:exclaiming_subject", *("subject:" + word for word in word_list(tag[0]))]
        if TokenSource.NAME in self.added_origins and not re.fullmatch(r"[\w.+=-]+@[^@]+", envelope.mailbox):
            moved += [token for token in tokens.shown if token.startswith(("from:", "form:mailbox=", "form:own_id="))]
        return moved
