"""A trained mail model. It scores with NumPy alone, so a filter can start quickly."""

from dataclasses import dataclass
from functools import cached_property
from math import fsum
from typing import Any

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.core.threat import ThreatModel
from stockade.kinds.mail.tokens import Tokens, mail_tokens
from stockade.kinds.verdicts import ScansDocuments
from stockade.readers.documents import is_pdf
from stockade.scorers.banks import Bank, LinearScorer
from stockade.scorers.capped import padded_score


@dataclass(frozen=True, eq=False)
class MailDetector(ScansDocuments):
    """What `stockade train --malicious ... --benign ...` saves for mail."""

    kind: str  # capped, or one of the table models
    scorer: Bank
    cap: float | None  # for the capped model
    vocabulary: tuple[str, ...]
    suspicious: Array  # per token: whether it counts even when hidden
    threat: ThreatModel
    training_fingerprints: Array
    extractor = "mail"

    @cached_property
    def position(self) -> dict[str, int]:
        return dict(zip(self.vocabulary, range(len(self.vocabulary)), strict=True))

    @cached_property
    def weight(self) -> dict[str, float]:
        """Each token's weight; for a bank or a kernel, the mean slope at an empty message."""
        scorer = self.scorer
        slopes = scorer.gradients(
            np.zeros((1, scorer.n_columns)), np.full((1, scorer.n_members), 1 / scorer.n_members)
        )[0]
        return {token: slope for token, slope in zip(self.vocabulary, slopes.tolist(), strict=True) if slope}

    @property
    def additive(self) -> bool:
        """Whether `weight` tells the whole story."""
        return isinstance(self.scorer, LinearScorer) and self.scorer.n_members == 1

    def counted(self, tokens: Tokens) -> list[str]:
        """The known tokens that bear on the score."""
        position = self.position
        hidden = [token for token in tokens.hidden if token in position and self.suspicious[position[token]]]
        return sorted([*position.keys() & tokens.shown, *hidden])

    def sums(self, tokens: Tokens) -> tuple[float, float]:
        """Evidence and credit. `fsum` makes them independent of the order of a set."""
        weights = list(filter(None, map(self.weight.get, tokens.shown)))
        net, gross = fsum(weights), fsum(map(abs, weights))
        hidden = fsum([weight for weight in filter(None, map(self.weight.get, tokens.hidden)) if weight > 0])
        return (gross + net) / 2 + hidden, (gross - net) / 2

    def vector(self, tokens: Tokens) -> Array:
        row = np.zeros((1, len(self.vocabulary)))
        row[0, [self.position[token] for token in self.counted(tokens)]] = 1
        return row

    def score_tokens(self, tokens: Tokens) -> float:
        if not self.additive:
            return float(self.scorer.scores(self.vector(tokens))[0])
        return float(padded_score(self.scorer.bias[0], *self.sums(tokens), tokens.length, self.cap))

    def examine(self, content: bytes) -> tuple[float, Any]:
        if is_pdf(content):
            raise Unreadable("it is a PDF, and this model reads mail")
        tokens = mail_tokens(content)
        return self.score_tokens(tokens), tokens
