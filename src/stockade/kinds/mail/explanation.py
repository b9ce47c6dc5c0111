"""The tokens behind a verdict on a message, and the edits that it is proven to withstand."""

from collections.abc import Iterator
from functools import lru_cache

from stockade.auditing.explanation import Explanation, Reason, supporting
from stockade.detector.detector import Detector
from stockade.kinds.mail.edits import EditRules
from stockade.kinds.mail.evasion.bounds import Proof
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
    is_proven = score > 0 and summed_parts(detector.scorer)
    return Explanation.of(_reasons(detector, tokens, score > 0), _proof(detector).cost(tokens) if is_proven else 0)


def _reasons(detector: Detector[MailRecipe], tokens: Tokens, flagged: bool) -> Iterator[Reason]:
    row = detector.recipe.encode_samples([tokens])
    effects = cell_effects(detector.scorer, row)
    for cell in supporting(effects, flagged):
        token = detector.recipe.token_at(int(row.indices[cell]))
        is_hidden = row.data[cell] < 0 or token in tokens.hidden
        text = plain_reason(token)
        if is_hidden:
            text += ", according to an untrusted relay" if token.startswith(("route:", "claim:")) else ", not shown"
        yield Reason(token, "hidden" if is_hidden else "present", float(effects[cell]), text)


@lru_cache(maxsize=1)
def _proof(detector: Detector[MailRecipe]) -> Proof:
    rules = EditRules.of(detector.recipe.vocabulary, detector.threat).allowing(forging=False)
    return Proof(detector.scorer, detector.recipe, rules)
