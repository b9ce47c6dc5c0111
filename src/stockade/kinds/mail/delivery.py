"""What a mail server needs of a mail model. No other module of this kind may be imported from outside it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import Self

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.detector.detector import Detector
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.site_recipe import SiteRecipe
from stockade.kinds.mail.features.tokens import GTUBE as GTUBE
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.reasons import reason_groups

TEST_SCORE = 1000.0


@dataclass(frozen=True, eq=False, repr=False)
class SiteDetector(Detector[MailRecipe]):
    """A `Detector` of mail, which can be told about the site that it serves."""

    recipe: MailRecipe

    def for_site(self, trusted_relays: Iterable[object] | None = None, authserv_id: str | None = None) -> Self:
        """The same detector with other trusted relays (addresses or networks), or with the name that the site's own
        server writes into Authentication-Results. None changes nothing.
        """
        if not isinstance(self.recipe, SiteRecipe):
            return self
        relays = None if trusted_relays is None else [ip_network(str(relay), strict=False) for relay in trusted_relays]
        return replace(self, recipe=self.recipe.for_site(relays, authserv_id))

    def reason_names(self, tokens: Tokens, row: Matrix) -> tuple[str, ...]:
        """Broad names for what flagged one message. They go into its header, so they give little away."""
        named = reason_groups(self.scorer, self.recipe, row)
        if "has:hidden_text" in tokens.others:
            named.add("HIDDEN_TEXT")
        return tuple(sorted(named)) or ("STRUCTURE",)

    def _sample_scores(self, samples: Sequence[Tokens], rows: Matrix) -> Array:
        """A message with the standard test string is spam under every model."""
        scores = super()._sample_scores(samples, rows)
        is_test = [tokens.is_test for tokens in samples]
        return np.where(is_test, TEST_SCORE, scores) if any(is_test) else scores
