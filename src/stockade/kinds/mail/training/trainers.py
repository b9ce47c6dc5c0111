"""Training the tiered mail model, and the capped one, which is its guard alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_network
from typing import ClassVar, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.notes import audience
from stockade.core.progress import report_progress
from stockade.core.splits import periods
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.trainers import Trainer
from stockade.detector.training import Training
from stockade.kinds.mail.evasion.edits import token_limits
from stockade.kinds.mail.examples import MailExamples
from stockade.kinds.mail.features.matrix import least_count
from stockade.kinds.mail.features.site_recipe import SiteRecipe
from stockade.kinds.mail.features.token_sources import TokenSource, token_sources
from stockade.kinds.mail.training.cleaning import coverage_notes, likely_misfiled, note_misfiled
from stockade.kinds.mail.training.encoding import common_pairs, encode_with
from stockade.kinds.mail.training.folds import N_FOLDS, PERIODS, MailFolds
from stockade.kinds.mail.training.thresholds import shared_cuts
from stockade.kinds.mail.training.tiers import (
    CAPS,
    ENVELOPE_GROUPS,
    TEXT_GROUPS,
    VIEW_FORM_CEILING,
    GroupedTier,
    Guard,
    sign_scorer,
)
from stockade.kinds.mail.trust.route import Delivery, Relays, doubtful_relays, learn_relays, shares_a_site
from stockade.kinds.mail.trust.senders import KnownSenders
from stockade.kinds.mail.trust.signs import FIRES_ABOVE, SIGN_TOKENS, SIGNS, SLIGHT, WEAK
from stockade.kinds.mail.trust.site import Site
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Curve, Tier, Tiers
from stockade.models.tiers.thresholds import benign_rows_needed
from stockade.models.tokens.capped_scorer import FORM
from stockade.models.tokens.sums import SumScorer

DEFAULT_FPR = 0.005
SHARES = {"guard": 0.28, "text": 0.28, "envelope": 0.44}  # of the false positives
SIGN_SHARE = 0.3  # of the false positives, that one sign may cost before it loses weight
# Without a sign the tier stands far below the others, so that it puts no floor under the score.
_SIGN_CURVE = Curve.through(np.array([-FIRES_ABOVE, WEAK - FIRES_ABOVE, 0, 1]), np.array([-20.0, -1, 0, 4]))


class TieredTrainer(Trainer[MailExamples]):
    """`--model tiered`: a message is flagged if the guard, the text, the envelope or the signs of phishing say so."""

    with_views: ClassVar[bool] = True

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        training.require_settings_among({"max_fpr", "trusted_relays"})
        self.relays = _given_relays(training.trusted_relays)

    def fit(self, examples: MailExamples, threat: ThreatModel) -> Detector:
        training = self.training
        rate = self._supported_rate(examples)
        recipe, folds = self._encoded(examples)
        examples.notes.extend(recipe.caveats)
        token_limits(recipe.vocabulary, threat)  # refuses a threat model that names no token
        if training.select:
            shown = (folds.X[:, : len(recipe.vocabulary)] > 0).astype(float)
            kept = training.selected_rows(shown, examples.malicious, examples.notes, {})
            folds = folds.without(~np.isin(np.arange(len(examples)), kept))
        report_progress("Fitting", 0, 4)
        misfiled = likely_misfiled(folds)
        note_misfiled(examples, misfiled)
        folds = folds.without(misfiled)
        senders = KnownSenders.learn([examples.envelopes[row] for row in folds.benign])
        recipe = replace(recipe, site=replace(recipe.site, senders=senders))
        scorer = self._scorer(recipe, folds, _held_out_signs(recipe, examples, folds), rate)
        return self.detector(examples, threat, recipe, scorer, np.unique(examples.fingerprints()))

    def _supported_rate(self, examples: MailExamples) -> float:
        """Too few benign messages are an error for a rate that the user asked for, and a note for the default."""
        rate = self.training.settings.get("max_fpr", DEFAULT_FPR)
        count = int((~examples.malicious).sum())
        needed = benign_rows_needed(rate)
        if count >= needed:
            return rate
        shortage = (
            f"A threshold for {rate:.2%} false positives needs at least {needed:,} benign training messages, "
            f"and there are {count:,}"
        )
        if "max_fpr" in self.training.settings:
            raise StockadeError(f"{shortage}; add some or allow a higher rate.")
        examples.notes.append(f"{shortage}, so it lies above them all.")
        return rate

    def _encoded(self, examples: MailExamples) -> tuple[SiteRecipe, MailFolds]:
        """The recipe, as yet without known senders, and the examples under it."""
        training = self.training
        site, routes = self._routes(examples)
        distinct = examples.matrix.distinct_rows()
        counts = Counter(token for row in distinct for token in routes[row])
        common = {token for token, count in counts.items() if count >= least_count(len(distinct))}
        vocabulary = tuple(sorted(common.union(examples.vocabulary(training.words, for_site=True), SIGN_TOKENS)))
        pairs = common_pairs(examples.matrix, vocabulary) if self.with_views else np.empty(0, np.int64)
        recipe = SiteRecipe(vocabulary, pairs, site, tuple(coverage_notes(examples, "training")))
        origins = np.r_[token_sources(vocabulary), np.full(len(pairs), TokenSource.PAIR), TokenSource.OTHER]
        fold = periods(examples.fingerprints(), examples.malicious, examples.dates, PERIODS, training.seed) % N_FOLDS
        X = encode_with(recipe, examples.matrix, routes)
        return recipe, MailFolds(X, origins, examples.malicious, fold, training.seed, training.n_jobs)

    def _routes(self, examples: MailExamples) -> tuple[Site, list[list[str]]]:
        """The site with its relays, and each message's route tokens, unless they would only tell two corpora apart."""
        deliveries = [
            Delivery(tuple(envelope.hops), envelope.bounce_domain or envelope.domain, malicious)
            for envelope, malicious in zip(examples.envelopes, examples.malicious.tolist(), strict=True)
        ]
        site = Site(self.relays or learn_relays(deliveries))
        if any(delivery.hops for delivery in deliveries):
            relays = ", ".join(
                str(network).removesuffix(f"/{network.max_prefixlen}") for network in site.relays.networks
            )
            audience().status(f"Trusted relays: {relays or 'none'}, besides private addresses.")
            if shares_a_site(deliveries, site.relays):
                return site, _routes_to_learn(site, examples, doubtful_relays(deliveries, site.relays))
            examples.notes.append(
                "The malicious and the benign mail did not come in through the same servers, so the route is not "
                "used. Other differences between the two sources may flatter the figures; train on one site's mail."
            )
        return site, [[]] * len(examples)

    def _scorer(self, recipe: SiteRecipe, folds: MailFolds, signs: Array, rate: float) -> Scorer:
        """`signs` marks the signs in each benign message, as they stand when its fold's senders are unknown."""
        sign_weights = _sign_weights(signs, rate)
        columns = [recipe.position[token] for token in SIGN_TOKENS]
        by_signs = sign_scorer(recipe.n_columns, dict(zip(columns, sign_weights, strict=True)), -FIRES_ABOVE)
        guard, held_out = folds.fitted(Guard(folds))
        guard = replace(guard, weights=guard.weights + by_signs.weights)
        most_form = min(CAPS.form, guard.weights[guard.roles == FORM].sum())
        fits = {"guard": _TierFit(guard, held_out + signs @ sign_weights, guard.bias + most_form)}
        if not self.with_views:
            return _thresholded(fits, rate)[0].scorer
        views = {"text": TEXT_GROUPS}
        if "route:outside" in recipe.position:
            views["envelope"] = ENVELOPE_GROUPS
        for name, groups in views.items():
            report_progress("Fitting", 1 + len(fits), 2 + len(views))
            view, held_out = folds.fitted(GroupedTier(folds, groups, needs_route=name == "envelope"))
            fits[name] = _TierFit(view, held_out, view.bias + VIEW_FORM_CEILING)
        return Tiers((*_thresholded(fits, rate), Tier("signs", by_signs, _SIGN_CURVE)), recipe.n_columns)


class CappedTrainer(TieredTrainer):
    """`--model capped`: the guard alone."""

    with_views = False


class _TierFit(NamedTuple):
    scorer: SumScorer
    held_out: Array  # the benign messages' scores
    by_form: float  # the highest score that formatting alone can give


def _thresholded(fits: Mapping[str, _TierFit], rate: float) -> list[Tier]:
    """No threshold is below the hinge's own zero: on easy mail that would spend false positives for nothing."""
    cuts = shared_cuts({name: fit.held_out for name, fit in fits.items()}, SHARES, rate)
    tiers = []
    for name, fit in fits.items():
        scorer = fit.scorer.with_threshold(max(cuts[name].threshold, 0.0, fit.by_form))
        on_guard_scale = Curve.through(np.array([0, cuts[name].slope]), np.array([0, cuts["guard"].slope]))
        tiers.append(Tier(name, scorer, on_guard_scale))
    return tiers


def _routes_to_learn(site: Site, examples: MailExamples, doubtful: list[str]) -> list[list[str]]:
    """Of mail from a doubtful relay, only that it came from outside. Benign mail may come the same way later."""
    if doubtful:
        examples.notes.append(
            f"Hosts that relayed little but spam count neither for nor against a message: {quote_some(doubtful)}. "
            "If one is your backup MX, name it and your other relays with --trusted-relays."
        )
    routes = []
    for envelope in examples.envelopes:
        client = site.relays.client(envelope.hops)
        routes.append(["route:outside"] if client and client.address in doubtful else site.route_tokens(envelope))
    return routes


def _given_relays(given: str | Sequence[str] | None) -> Relays | None:
    if given is None:
        return None
    written = given.replace(",", " ").split() if isinstance(given, str) else given
    try:
        return Relays(tuple(ip_network(network, strict=False) for network in written if network != "none"))
    except ValueError as error:
        raise StockadeError(f"--trusted-relays takes addresses or networks, or 'none': {error}.") from None


def _held_out_signs(recipe: SiteRecipe, examples: MailExamples, folds: MailFolds) -> Array:
    """Of shape (benign messages, signs)."""
    benign = folds.benign
    signs = folds.X[:, [recipe.position[token] for token in SIGN_TOKENS]][benign].toarray() != 0
    for held in range(N_FOLDS):
        is_held = folds.fold[benign] == held
        site = replace(recipe.site, senders=KnownSenders.learn([examples.envelopes[row] for row in benign[~is_held]]))
        for place in np.flatnonzero(is_held):
            for token in site.sign_tokens(examples.envelopes[benign[place]]):
                signs[place, SIGN_TOKENS.index(token)] = True
    return signs


def _sign_weights(signs: Array, rate: float) -> Array:
    """A sign keeps its own weight unless the site's benign mail shows it too often, as where people share macros."""
    weights = np.array([sign.weight for sign in SIGNS.values()])
    allowed = max(SIGN_SHARE * rate * len(signs), 1)
    for lesser in (WEAK, SLIGHT, 0):
        flagged = signs[signs @ weights > FIRES_ABOVE]
        weights = np.where(flagged.sum(axis=0) > allowed, np.minimum(weights, lesser), weights)
    return weights
