"""The tokens behind a verdict on a message, and the edits that it is proven to withstand."""

from functools import lru_cache

import numpy as np

from stockade.auditing.explanation import N_REASONS, Explanation, Reason
from stockade.detector.detector import Detector
from stockade.kinds.mail.evasion.edits import EditRules
from stockade.kinds.mail.evasion.planning import Planner, planner_for
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.reasons import cell_effects, plain_reason
from stockade.kinds.mail.weights import summed_parts


def explain_message(detector: Detector[MailRecipe], tokens: Tokens, score: float) -> Explanation:
    """The guarantee is for the edits of the model's threat model, other than forging."""
    if tokens.is_test:
        return Explanation(
            [Reason("GTUBE", "present", float(score), "the standard test string for spam filters")], None
        )
    recipe = detector.recipe
    row = recipe.encode_samples([tokens])
    effects = cell_effects(detector.scorer, row)
    support = effects if score > 0 else -effects
    reasons: dict[str, Reason] = {}
    for cell in np.argsort(-support, kind="stable"):
        if support[cell] <= 0 or len(reasons) == N_REASONS:
            break
        token = recipe.token_at(int(row.indices[cell]))
        is_hidden = row.data[cell] < 0 or token in tokens.hidden
        text = plain_reason(token) + (", not shown" if is_hidden else "")
        reasons.setdefault(text, Reason(token, "hidden" if is_hidden else "present", float(effects[cell]), text))
    planner = _planner(detector)
    limits = planner.rules.limits
    costs = limits.cost[limits.movable]
    needed = None
    if score > 0 and summed_parts(detector.scorer):
        needed = max(planner.bound(tokens, row), float(costs.min(initial=np.inf)))
    return Explanation(list(reasons.values()), needed, is_cost=bool((costs != 1).any()))


@lru_cache(maxsize=1)
def _planner(detector: Detector[MailRecipe]) -> Planner:
    rules = EditRules.of(detector.recipe.vocabulary, detector.threat).allowing(forging=False)
    return planner_for(detector.scorer, detector.recipe, rules)
