"""What a mail server needs of a mail model. No other module of this kind may be imported from outside it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from stockade.core.arrays import Array, Matrix
from stockade.core.errors import StockadeError, quote_some
from stockade.detector.detector import Detector
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.site_recipe import SiteRecipe
from stockade.kinds.mail.features.tokens import GTUBE as GTUBE
from stockade.kinds.mail.features.tokens import Tokens
from stockade.kinds.mail.reasons import reason_groups
from stockade.kinds.mail.trust.address_lists import AddressList as AddressList
from stockade.kinds.mail.trust.route import Relays
from stockade.kinds.mail.trust.settings import SiteSettings as SiteSettings
from stockade.kinds.mail.trust.signs import SIGNS as SIGNS
from stockade.kinds.mail.trust.signs import flagging_weights, sign_token, sign_weights
from stockade.kinds.mail.trust.site import Site
from stockade.kinds.mail.trust.standing import Listing as Listing
from stockade.kinds.mail.trust.standing import Standing as Standing
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Tiers

TEST_SCORE = 1000.0

AnyDetector = TypeVar("AnyDetector", bound=Detector)


@dataclass(frozen=True, eq=False, repr=False)
class SiteDetector(Detector[MailRecipe]):
    """A `Detector` of mail, which can be told about the site that it serves."""

    recipe: MailRecipe

    def for_site(
        self, trusted_relays: Iterable[object] | None = None, authserv_id: str | None = None, **settings: Any
    ) -> Self:
        """The same detector with other trusted relays (addresses or networks), with the name that the site's own
        server writes into Authentication-Results, or with any other of the site's settings, such as `way_in`,
        `protected_names` and `sign_weights`. None changes nothing.
        """
        relays = None if trusted_relays is None else list(map(str, trusted_relays))
        given = {"trusted_relays": relays, "authserv_id": authserv_id, **settings}
        detector = self
        if relays == [] and isinstance(self.recipe, SiteRecipe):
            detector = replace(self, recipe=replace(self.recipe, site=replace(self.recipe.site, relays=Relays())))
        return for_site(detector, SiteSettings.parse({key: value for key, value in given.items() if value is not None}))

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


def for_site(detector: AnyDetector, settings: SiteSettings) -> AnyDetector:
    """The detector under a site's settings. It shares its large arrays with the one that is given."""
    recipe = detector.recipe
    if not isinstance(recipe, SiteRecipe):
        if settings.protected_names or settings.sign_weights:
            raise StockadeError("protected_names and sign_weights need a tiered or a capped mail model; train one.")
        return detector
    site = recipe.site.told(settings)
    weights = settings.sign_weights
    if settings.protected_names and site.has_format_2_signs:
        raise StockadeError("This model is older than protected_names; train it again.")
    if absent := [name for name in weights if sign_token(name) not in recipe.position]:
        raise StockadeError(f"This model is older than the sign {quote_some(absent)} in sign_weights; train it again.")
    scorer = _with_sign_weights(detector.scorer, recipe, weights) if weights else detector.scorer
    return replace(detector, recipe=replace(recipe, site=site), scorer=scorer)


def known_to(detector: Detector, settings: SiteSettings) -> SiteSettings:
    """The settings without those that `for_site` would refuse, because the model is older than they are."""
    recipe = detector.recipe
    tokens = recipe.position if isinstance(recipe, SiteRecipe) else {}
    written = dict(settings.written)
    weights = settings.sign_weights.items()
    written["sign_weights"] = {name: weight for name, weight in weights if sign_token(name) in tokens}
    if sign_token("protected_name") not in tokens:
        written.pop("protected_names", None)
    return SiteSettings.parse(written)


def _with_sign_weights(scorer: Scorer, recipe: SiteRecipe, given: Mapping[str, float]) -> Scorer:
    """The scorer with an admin's weights in its guard, and in its tier of signs if it has one."""

    def reweighted(part: Any, by_token: Mapping[str, float]) -> Scorer:
        weights = part.weights.copy()
        for token in map(sign_token, given):
            weights[recipe.position[token]] = by_token[token]
        return replace(part, weights=weights)

    if not isinstance(scorer, Tiers):
        return reweighted(scorer, sign_weights(given))
    by_tier = {"guard": sign_weights(given), "signs": flagging_weights(given)}
    tiers = [
        replace(tier, scorer=reweighted(tier.scorer, by_tier[tier.name])) if tier.name in by_tier else tier
        for tier in scorer.tiers
    ]
    return replace(scorer, tiers=tuple(tiers))


def standing(detector: Detector, settings: SiteSettings, message: bytes, samples: Sequence[Tokens] = ()) -> Standing:
    """How far the site trusts a message. `detector` is what `for_site` gave, and `samples` is its reading of it."""
    if isinstance(detector.recipe, SiteRecipe):
        return Standing(detector.recipe.site, message, [tokens.envelope for tokens in samples])
    return Standing(Site(Relays(settings.trusted_relays), settings=settings), message, ())


def relays_of(detector: Detector) -> list[str]:
    """The relays that a detector trusts, as `--trusted-relays` takes them."""
    return _site_of(detector).relays.names()


def options_of(detector: Detector) -> Mapping[str, Any]:
    """The rate and the number of words that its training was asked for, if any."""
    return detector.recipe.options if isinstance(detector.recipe, SiteRecipe) else {}


def trust_gained(live: Detector, new: Detector) -> list[str]:
    """What a new model trusts and the live one does not, in lines for the admin alone: they name senders."""
    before, after = _site_of(live), _site_of(new)
    lines = [f"New trusted relay: {name}" for name in after.relays.names() if name not in before.relays.names()]
    lines += [f"New own domain: {domain!a}" for domain in sorted(after.senders.own - before.senders.own)]
    for exception in sorted(after.senders.exceptions - before.senders.exceptions):
        sign, _, address = exception.partition(" ")
        lines.append(f"New exception: the sign {sign} only warns in mail from {address!a}")
    if regular := sorted(after.senders.mailboxes - before.senders.mailboxes):
        lines.append(f"New regular senders ({len(regular):,}): {quote_some(regular)}")
    return lines


def _site_of(detector: Detector) -> Site:
    return detector.recipe.site if isinstance(detector.recipe, SiteRecipe) else Site()
