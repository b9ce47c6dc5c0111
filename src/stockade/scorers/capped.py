"""The score of the capped mail model. Saved models depend on `dilution`, so it is part of the file format."""

from typing import Any

import numpy as np

CAP = 2.0  # the most credit that a whole message can earn
MAX_CREDIT = 0.03  # the most that a word or any other added token can
MAX_SENDER_CREDIT = 0.3  # for the sender's domain and habits, which padding does not change


def dilution(length: Any) -> Any:
    """What evidence is multiplied by in a message of this many tokens. Past 300, more words gain nothing."""
    return (150 / (np.minimum(length, 300) + 50)) ** 0.5


def padded_score(bias: float, evidence: Any, credit: Any, length: Any, cap: float | None) -> Any:
    """Without a cap, this is the score of an ordinary linear model."""
    return bias + evidence - credit if cap is None else bias + evidence * dilution(length) - np.minimum(credit, cap)
