"""The recipe of the tiered and the capped model: tokens, what the site makes of the envelope, and pairs of words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from stockade.core.archive import Archive, require
from stockade.core.arrays import Array
from stockade.core.sparse_rows import SparseRows
from stockade.kinds.mail.features.cells import Batch, Cells, batch_of, rows_of
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.trust.authentication import Network
from stockade.kinds.mail.trust.route import Relays
from stockade.kinds.mail.trust.site import Site
from stockade.models.tokens.heaviest_scorer import LONGEST


def adjacent_pairs(opening: Cells, n_tokens: int) -> Cells:
    """Each pair of known words, with its key in place of a column. It is hidden if its second word is."""
    places, columns = opening
    firsts = columns[:-1]
    seconds = columns[1:]
    is_pair = ((firsts | seconds) >= 0) & (places[1:] - places[:-1] <= 1)
    return Cells(places[1:][is_pair], (firsts * np.int64(n_tokens) + seconds)[is_pair])


@dataclass(frozen=True, eq=False)
class SiteRecipe(MailRecipe):
    """Rows as a `SumScorer` takes them: the tokens, then the pairs, then the number of distinct shown words."""

    pairs: Array  # sorted keys, as `adjacent_pairs` gives them
    site: Site
    gaps: tuple[str, ...] = ()  # as `caveats`

    @property
    def n_columns(self) -> int:
        return len(self.vocabulary) + len(self.pairs) + 1

    @property
    def has_length(self) -> bool:
        return True

    @property
    def length_counts_header(self) -> bool:
        return False

    @property
    def caveats(self) -> tuple[str, ...]:
        return self.gaps

    def for_site(self, relays: Sequence[Network] | None, authserv_id: str | None) -> Self:
        site = self.site
        if relays is not None:
            site = replace(site, relays=Relays(tuple(relays)))
        if authserv_id is not None:
            site = replace(site, authserv_id=authserv_id)
        return replace(self, site=site)

    def token_at(self, column: int) -> str:
        if column < len(self.vocabulary):
            return self.vocabulary[column]
        return "pair:" + " ".join(self.vocabulary[word] for word in self.words_in(np.array([column]))[0])

    def words_in(self, columns: Array) -> Array:
        words = super().words_in(columns)
        is_pair = columns >= len(self.vocabulary)
        keys = self.pairs[columns[is_pair] - len(self.vocabulary)]
        words[is_pair] = np.column_stack(np.divmod(keys, len(self.vocabulary)))
        return words

    def encode_samples(self, samples: Sequence[Tokens], notes: list[str] | None = None) -> SparseRows:
        site = self.site
        of_site = [site.route_tokens(tokens.envelope) + site.sign_tokens(tokens.envelope) for tokens in samples]
        batch = batch_of(samples, of_site, self.lexicon)
        return self.encode_batch(batch, [tokens.n_words for tokens in samples])

    def encode_batch(self, batch: Batch, lengths: ArrayLike) -> SparseRows:
        places, keys = adjacent_pairs(batch.opening, len(self.vocabulary))
        found = self.pairs.searchsorted(keys)
        pairs = Cells(places, np.where(self._pairs_and_end[found] == keys, found + len(self.vocabulary), -1))
        kept_lengths = np.minimum(lengths, LONGEST)
        shape = (len(kept_lengths), self.n_columns)
        return rows_of([batch.tokens.packed(), pairs.packed()], shape, kept_lengths, np.int16)

    @cached_property
    def _pairs_and_end(self) -> Array:
        return np.append(self.pairs, len(self.vocabulary) ** 2)

    def store(self, archive: Archive) -> None:
        archive.put_lines("vocabulary", self.vocabulary)
        archive.put(pairs=self.pairs)
        archive.put_lines("gaps", self.gaps)
        self.site.store(archive.section("site"))

    @classmethod
    def restore(cls, archive: Archive) -> Self:
        vocabulary = archive.lines("vocabulary")
        pairs = archive.array("pairs", "i", None)
        require(vocabulary, "vocabulary")
        require((np.diff(pairs, prepend=-1, append=len(vocabulary) ** 2) > 0).all(), "list of pairs")
        return cls(vocabulary, pairs, Site.restore(archive.section("site")), archive.lines("gaps"))
