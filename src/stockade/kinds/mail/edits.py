"""What an attacker may do to a message.

One edit
- adds a word to the body, the subject, the sender's name or the mail program's, at a space or at either end;
- adds a link, or one of `PRESENCE_HEADERS` that the message lacks;
- rewords one word throughout the body or the subject, outside link addresses, into one that the model does not know;
- or forges, all at once, every field that the sender writes but the subject.

An edit moves its own token. `evasion/side_effects.py` lists the others that can move with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stockade.auditing.words.outcomes import NO_COLUMNS, with_flags
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.core.threats.model import ThreatModel
from stockade.kinds.mail.features.token_sources import TokenSource, token_sources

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
_REWORDABLE = (TokenSource.WORD, TokenSource.SUBJECT)


def edit_columns(vocabulary: Sequence[str]) -> Columns:
    """The features that a threat model can name."""
    return with_flags(NO_COLUMNS, [*vocabulary, OTHER_WORD, FORGED])


def edit_limits(vocabulary: Sequence[str], threat: ThreatModel) -> Limits:
    """The threat model, narrowed to the edits that can be made in a message."""
    threat.require_plain_prices("a model of mail")
    limits = threat.resolve(edit_columns(vocabulary))
    if len(np.unique(limits.group)) < limits.n_features:
        raise StockadeError("In mail each edit moves one token; leave the groups out of the threat model.")
    sources = token_sources(vocabulary)
    addable = np.isin(sources, _ADDABLE)
    for column in np.flatnonzero(sources == TokenSource.URL).tolist():
        addable[column] = vocabulary[column].removeprefix("url:").isalpha()
    return limits._replace(
        rises=limits.rises & np.r_[addable, True, True] & (limits.upper >= 1),
        falls=limits.falls & np.r_[np.isin(sources, _REWORDABLE), False, False] & (limits.lower <= 0),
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
    sources: Array  # per token
    limits: Limits

    @classmethod
    def of(cls, vocabulary: Sequence[str], threat: ThreatModel) -> Self:
        return cls(vocabulary, token_sources(vocabulary), edit_limits(vocabulary, threat))

    def allowing(self, *, padding: bool = True, rewording: bool = True, forging: bool = True) -> "EditRules":
        """The same rules, without the edits that are ruled out here."""
        rises = self.limits.rises & np.r_[np.full(len(self.vocabulary) + 1, padding), forging]
        limits = self.limits._replace(rises=rises, falls=self.limits.falls & rewording)
        return EditRules(self.vocabulary, self.sources, limits)

    @property
    def forged(self) -> int:
        """The column of that edit."""
        return len(self.vocabulary) + 1

    @property
    def may_forge(self) -> bool:
        return bool(self.limits.rises[self.forged])

    @cached_property
    def least_cost(self) -> float:
        """Of one edit."""
        return float(self.limits.cost[self.limits.movable].min(initial=np.inf))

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
    def added_sources(self) -> set[TokenSource]:
        """Where additions may go. A place in which the model knows no token follows the rule for unknown words."""
        sources = set(map(TokenSource, np.unique(self.sources[self.adds])))
        if self.adds_other_words:
            sources |= {TokenSource.WORD, *(source for source in _ADDABLE if source not in self.sources)}
        return sources

    @cached_property
    def reworded_sources(self) -> set[TokenSource]:
        return set(map(TokenSource, np.unique(self.sources[self.removals])))

    @property
    def edits_body(self) -> bool:
        return bool(
            (self.added_sources | self.reworded_sources) & {TokenSource.WORD, TokenSource.LINK, TokenSource.URL}
        )
