"""The tokens behind a verdict on a message, and the edits that it is proven to withstand."""

from functools import lru_cache

import numpy as np

from stockade.auditing.explanation import N_REASONS, Explanation, Reason
from stockade.kinds.detector import Detector
from stockade.kinds.mail.examples import token_limits
from stockade.kinds.mail.planning import Planner, planner_for
from stockade.kinds.mail.recipe import MailRecipe
from stockade.kinds.mail.tokens import Tokens
from stockade.kinds.mail.weights import token_weights


def explain_message(detector: Detector[MailRecipe], tokens: Tokens, score: float) -> Explanation:
    recipe = detector.recipe
    columns = recipe.counted(tokens)
    weights = token_weights(detector.scorer)[columns]
    support = weights if score > 0 else -weights
    reasons = []
    for place in np.argsort(-support, kind="stable")[:N_REASONS]:
        token = recipe.vocabulary[columns[place]]
        if support[place] > 0:
            reasons.append(Reason(token, "hidden" if token in tokens.hidden else "present", float(weights[place])))
    needed = _planner(detector).bound(tokens) if score > 0 else 0
    return Explanation(reasons, needed or None)


@lru_cache(maxsize=1)
def _planner(detector: Detector[MailRecipe]) -> Planner:
    return planner_for(detector.scorer, detector.recipe, token_limits(detector.recipe, detector.threat))
