"""The tiers that text columns add to a tiered model, and what they prove.

A *guard* fires on one column's evidence alone. Added words cannot silence it, and the words that must be removed to
do so can be counted exactly.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stockade.core.arrays import Array, dense
from stockade.core.threats.cover import greedy_cover
from stockade.core.threats.limits import Limits
from stockade.detector.kind import EncodedExamples
from stockade.kinds.table.recipe import TableRecipe
from stockade.models.banks.scorer import LinearScorer
from stockade.models.scorer import Scorer
from stockade.models.text.model import TextFeature
from stockade.models.text.words import WordSets
from stockade.models.tiers.joining import FittedTier
from stockade.models.tiers.scorer import Tier, Tiers

GUARD = "guard of "
MAX_GUARDS = 4
# Shares of the false positives, against 1 for all the other tiers.
SHARE_ALONE = 1.0
SHARE_BESIDE_CELLS = 0.5
LEAST_CAUGHT = 0.15  # of the malicious rows, above all but 2% of the benign ones, for a guard to be worth its share
ROUNDING = 1e-9


def with_guards(
    encoded: EncodedExamples[TableRecipe], malicious: Array, has_users_model: bool
) -> EncodedExamples[TableRecipe]:
    """The encoded examples, whose texts' numbers are out of fold, with the guards as further tiers.

    For a text on its own, trees could only coarsen its phrasing, so that takes their place.
    """
    recipe = encoded.recipe
    if not any(text.phrasing is not None for text in recipe.texts):  # the model has no tiers
        return encoded
    alone = len(recipe.names) == 1

    def column(feature: int) -> Array:
        return dense(encoded.X[:, [feature]]).ravel().astype(float)

    def tier(name: str, feature: int, share: float) -> FittedTier:
        identity = LinearScorer(bias=np.zeros(1), weights=np.ones((1, 1)))
        return FittedTier(name, identity, column(feature), share, np.array([feature]))

    def caught(text: TextFeature) -> float:
        evidence = column(text.evidence)
        return float(np.mean(evidence[malicious] > np.quantile(evidence[~malicious], 0.98)))

    useful = [text for text in recipe.texts if alone or caught(text) >= LEAST_CAUGHT]
    guarded = sorted(useful, key=caught, reverse=True)[:MAX_GUARDS]
    share = SHARE_ALONE if alone else SHARE_BESIDE_CELLS / max(len(guarded), 1)
    guards = [tier(GUARD + recipe.names[text.evidence], text.evidence, share) for text in guarded]
    if alone and not has_users_model:
        return replace(
            encoded, tiers=[tier("phrasing", recipe.texts[0].features[-1], 1.0), *guards], tiers_suffice=True
        )
    return replace(encoded, tiers=guards)


def guards_apart(scorer: Scorer) -> tuple[dict[int, Tier], Scorer]:
    """The guards by the feature that each reads, and the rest of the model."""
    if not isinstance(scorer, Tiers):
        return {}, scorer
    guards = {int(t.columns[0]): t for t in scorer.tiers if t.name.startswith(GUARD) and t.columns is not None}
    return guards, replace(scorer, tiers=tuple(tier for tier in scorer.tiers if not tier.name.startswith(GUARD)))


def guard_costs(guard: Tier, text: TextFeature, texts: Sequence[str], limits: Limits) -> Array:
    """The least cost of the word edits that silence the guard on each text; 0 where it does not fire.

    Words that form only when doubtful blanks are read as nothing do not count, since an added word can part them.
    """
    sets = WordSets.of(texts, text.model.is_url)
    by_word = text.model.word_evidence(sets.words)
    evidence = np.minimum(sets.sums(by_word), limits.upper[text.evidence])
    firing = np.flatnonzero(guard.scorer.scores(evidence[:, None]) > ROUNDING)
    excess = guard.scorer.scores(sets.sums(by_word)[:, None])
    costs = np.zeros(len(texts))
    costs[firing] = np.inf
    for row in firing.tolist() if limits.falls[text.evidence] else ():
        gains = by_word[sets.in_text(row)]
        prices = np.full(len(gains), limits.cost[text.evidence])
        costs[row] = greedy_cover(gains[None], prices, excess[[row]] - ROUNDING)[1][0]
    return costs
