"""The recipe of the tiered and the capped model: a message's tokens, and what the site makes of its envelope."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.features.cells import Cells, cells_of, listed_cells, rows_of
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.trust.envelope import Envelope
from stockade.kinds.mail.trust.site import Site
from stockade.models.tokens.heaviest_scorer import LONGEST

OUTSIDE = "route:outside"
NO_PAIRS = np.empty(0, np.int64)


def adjacent_pairs(opening: Cells, n_tokens: int) -> Cells:
    """Each pair of known words, with its key in place of a column. It is hidden if its second word is."""
    places, columns = opening
    firsts = columns[:-1]
    seconds = columns[1:]
    is_pair = ((firsts | seconds) >= 0) & (places[1:] - places[:-1] <= 1)
    return Cells(places[1:][is_pair], (firsts * np.int64(n_tokens) + seconds)[is_pair])


@dataclass(frozen=True, eq=False)
class SiteRecipe(MailRecipe):
    """Rows as a `SumScorer` takes them: the tokens, any pairs of words, and the number of distinct shown words."""

    pairs: Array  # sorted keys, as `adjacent_pairs` gives them. Only models of format 2 have any
    site: Site
    gaps: tuple[str, ...] = ()  # as `caveats`
    doubtful: frozenset[str] = frozenset()  # the addresses of hosts that relayed little but spam
    options: Mapping[str, Any] = field(default_factory=dict)  # of `train`, that a retraining is to keep

    @property
    def n_columns(self) -> int:
        return len(self.vocabulary) + len(self.pairs) + 1

    @property
    def length_counts_header(self) -> bool:
        return False

    @property
    def caveats(self) -> tuple[str, ...]:
        return self.gaps

    def token_at(self, column: int) -> str:
        if column < len(self.vocabulary):
            return self.vocabulary[column]
        words = divmod(int(self.pairs[column - len(self.vocabulary)]), len(self.vocabulary))
        return "pair:" + " ".join(self.vocabulary[word] for word in words)

    def route_tokens(self, envelope: Envelope) -> tuple[list[str], list[str]]:
        """The shown and the hidden tokens of a message's route.

        A doubtful host is a backup MX, or a spammer who forges the lines beneath its own. So the host itself is no
        evidence, and the client that it names is hidden: it can count against the message, and never for it.
        """
        hops = self.site.outside_hops(envelope)
        client = next(hops, None)
        if client is None:
            return [], []
        if client.address not in self.doubtful:
            return self.site.route_tokens(envelope, client), []
        named = next((hop for hop in hops if hop.address not in self.doubtful), None)
        return [OUTSIDE], self.site.route_tokens(envelope, named) if named else []

    def site_tokens(self, envelopes: Sequence[Envelope]) -> tuple[Sequence[list[str]], Sequence[list[str]]]:
        """For each message, the shown tokens of its route and signs, and the hidden ones."""
        routes, hidden = zip(*map(self.route_tokens, envelopes), strict=True)
        signs = map(self.site.sign_tokens, envelopes)
        return [route + found for route, found in zip(routes, signs, strict=True)], hidden

    def encode_samples(self, samples: Sequence[Tokens], notes: list[str] | None = None) -> SparseRows:
        shown, hidden = self.site_tokens([tokens.envelope for tokens in samples])
        tokens, opening = cells_of(samples, shown, self.lexicon, with_opening=len(self.pairs) > 0)
        cells = [tokens, listed_cells(hidden, self.lexicon, is_hidden=True)] if any(hidden) else [tokens]
        return self.encode_cells(cells, opening, [tokens.n_words for tokens in samples])

    def encode_cells(self, cells: list[Cells], opening: Cells | None, lengths: ArrayLike) -> SparseRows:
        """`opening` has the first words of each message in order, if the model reads pairs."""
        if opening is not None:
            places, keys = adjacent_pairs(opening, len(self.vocabulary))
            found = self.pairs.searchsorted(keys)
            columns = np.where(self._pairs_and_end[found] == keys, found + len(self.vocabulary), -1)
            cells = [*cells, Cells(places, columns)]
        kept_lengths = np.minimum(lengths, LONGEST)
        return rows_of([some.packed() for some in cells], (len(kept_lengths), self.n_columns), kept_lengths, np.int16)

    @cached_property
    def _pairs_and_end(self) -> Array:
        return np.append(self.pairs, len(self.vocabulary) ** 2)

    def store(self, archive: Archive) -> None:
        archive.put_lines("vocabulary", self.vocabulary)
        archive.put(pairs=self.pairs, common_phrases=self.common_phrases)
        archive.metadata["options"] = dict(self.options)
        archive.put_lines("doubtful", sorted(self.doubtful))
        archive.put_lines("gaps", self.gaps)
        self.site.store(archive.section("site"))

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        vocabulary = archive.lines("vocabulary")
        pairs = archive.array("pairs", "i", None)
        require(vocabulary, "vocabulary")
        require((np.diff(pairs, prepend=-1, append=len(vocabulary) ** 2) > 0).all(), "list of pairs")
        recipe = cls(vocabulary, pairs, Site.restore(archive.section("site")), archive.lines("gaps"))
        if "doubtful" not in archive:  # format 2
            return recipe
        phrases = archive.array("common_phrases", "u", None)
        options = archive.metadata.get("options", {})
        require(isinstance(options, dict) and options.keys() <= {"max_fpr", "words"}, "list of options")
        return replace(recipe, doubtful=frozenset(archive.lines("doubtful")), common_phrases=phrases, options=options)
