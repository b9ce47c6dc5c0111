"""Training the tiered mail model, and the capped one, which is its guard alone."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, quote_some
from stockade.core.progress import report_progress
from stockade.core.splits import joined_keys
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.trainers import Trainer
from stockade.detector.training import Training
from stockade.kinds.mail.edits import token_limits
from stockade.kinds.mail.encoding import encode_with
from stockade.kinds.mail.examples import MailExamples
from stockade.kinds.mail.features.languages import LANGUAGE_TOKENS, commonest_words
from stockade.kinds.mail.features.matrix import least_count
from stockade.kinds.mail.features.site_recipe import NO_PAIRS, OUTSIDE, SiteRecipe
from stockade.kinds.mail.features.token_sources import TokenSource, token_sources
from stockade.kinds.mail.fingerprints import sender_key
from stockade.kinds.mail.training.automatic_mail import least_benign_shares
from stockade.kinds.mail.training.cleaning import UnfamiliarLanguages, counted_benign, coverage_notes, likely_misfiled
from stockade.kinds.mail.training.corpus import Corpus
from stockade.kinds.mail.training.floors import caution_for, with_floors
from stockade.kinds.mail.training.tiers import EnvelopeFit, GuardFit, TextFit
from stockade.kinds.mail.trust.learning import learn_senders, survey_routes
from stockade.kinds.mail.trust.signs import FIRES_ABOVE, SIGN_TOKENS, WEAK, flagging_weights, sign_weights
from stockade.kinds.mail.trust.site import DAEMON
from stockade.models.scorer import Scorer
from stockade.models.tiers.folds import Folds
from stockade.models.tiers.joining import FittedTier, join_tiers
from stockade.models.tiers.scorer import Curve, Tier
from stockade.models.tiers.thresholds import benign_rows_needed
from stockade.models.tokens.capped_scorer import PLAIN, CappedScorer, Caps
from stockade.models.tokens.parts import four_grams

DEFAULT_FPR = 0.005
AIM = 0.8  # of the rate asked for, since later mail is never quite like the training mail
# Of the false positives. Most go to the tiers that resist padding, unless there is no envelope to help the guard.
SHARES = {"guard": 0.33, "text": 0.2, "envelope": 0.47}
SHARES_WITHOUT_ENVELOPE = {"guard": 0.4, "text": 0.6}
N_FOLDS = 5
MOST_FOREIGN = 0.9  # of the spam. Past that, too little else is left to learn from
# Without a sign the tier stands far below the others, so that it puts no floor under the score.
_SIGN_CURVE = Curve.through(np.array([-FIRES_ABOVE, WEAK - FIRES_ABOVE, 0, 1]), np.array([-20.0, -1, 0, 4]))


class TieredTrainer(Trainer[MailExamples]):
    """`--model tiered`: a message is flagged if the guard, the text, the envelope or the signs of phishing say so."""

    guard_alone: ClassVar[bool] = False

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        training.require_settings_among({"max_fpr", "trusted_relays"})

    def fit(self, examples: MailExamples, threat: ThreatModel) -> Detector:
        rate = self._supported_rate(examples)
        unfamiliar = UnfamiliarLanguages.of(examples)
        recipe, routes = self._recipe(examples, unfamiliar)
        token_limits(recipe.vocabulary, threat)  # refuses a threat model that names no token
        corpus = self._corpus(recipe, examples, routes)
        examples.notes.extend(recipe.caveats)
        report_progress("Fitting", 0, 4)
        misfiled = likely_misfiled(corpus, examples)
        counted = counted_benign(corpus, misfiled, rate)
        corpus = corpus.without(misfiled)

        benign = np.flatnonzero(~examples.malicious)
        envelopes = [examples.envelopes[row] for row in benign.tolist()]
        senders = learn_senders(recipe.site, envelopes, corpus.folds.of_row[benign])
        examples.notes.extend(senders.notes)
        recipe = replace(recipe, site=senders.site, options=self._given_options())
        by_signs = np.zeros(len(examples))
        by_signs[benign] = senders.held_out

        # A guard on its own cannot be cautious, as no other tier catches the rest.
        caution = 0.0 if self.guard_alone else caution_for(len(set(map(sender_key, envelopes))))
        familiar = _in_familiar_languages(corpus, unfamiliar)
        tiers = [_guard(recipe, GuardFit(familiar, caution), by_signs)]
        if not self.guard_alone:
            languages = np.array([recipe.position[token] for token in unfamiliar.tokens], np.int64)
            tiers += _text_and_envelope(recipe, TextFit(corpus, familiar, languages), routes)
        tiers = with_floors(tiers, corpus.malicious, caution)
        shares = SHARES if len(tiers) == len(SHARES) else SHARES_WITHOUT_ENVELOPE
        tiers = [replace(tier, share=shares[tier.name]) for tier in tiers]
        joined = join_tiers(tiers, recipe.n_columns, rate, counted, tail_aim=AIM).scorer.in_units_of("guard")
        scorer: Scorer = replace(joined, tiers=(*joined.tiers, _signs(recipe)))
        if self.guard_alone:
            scorer = joined["guard"].scorer
        return self.detector(examples, threat, recipe, scorer, np.unique(examples.fingerprints()))

    def _given_options(self) -> dict[str, float]:
        options: dict[str, float] = {"words": int(self.training.words)} if self.training.words else {}
        if "max_fpr" in self.training.settings:
            options["max_fpr"] = float(self.training.settings["max_fpr"])
        return options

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

    def _recipe(self, examples: MailExamples, unfamiliar: UnfamiliarLanguages) -> tuple[SiteRecipe, list[list[str]]]:
        """The recipe, as yet without known senders, and the route tokens to learn from in each message."""
        survey = survey_routes(examples.envelopes, examples.malicious, self.training.trusted_relays)
        recipe = SiteRecipe((), NO_PAIRS, survey.site, tuple(coverage_notes(examples, "training")))
        routes: list[list[str]] = [[]] * len(examples)
        if survey.is_shared:
            recipe = replace(recipe, doubtful=frozenset(survey.doubtful))
            routes = [recipe.route_tokens(envelope)[0] for envelope in examples.envelopes]
        elif survey.has_routes:
            examples.notes.append(
                "The malicious and the benign mail did not come in through the same servers, so the route is not "
                "used. Other differences between the two sources may flatter the figures; train on one site's mail."
            )
        if recipe.doubtful:
            examples.notes.append(
                "Hosts that relayed little but spam count neither for nor against a message: "
                f"{quote_some(survey.doubtful)}. The clients that they name can only count against it. If one of the "
                "hosts is your backup MX, name it and your other relays with --trusted-relays."
            )
        distinct = examples.matrix.distinct_rows()
        counts = Counter(token for row in distinct for token in routes[row])
        common = {token for token, count in counts.items() if count >= least_count(len(distinct))}
        if survey.is_shared:
            common.add(DAEMON)
        vocabulary = common.union(examples.vocabulary(self.training.words, for_site=True), SIGN_TOKENS, LANGUAGE_TOKENS)
        telltales = commonest_words(unfamiliar.tokens) - commonest_words({*LANGUAGE_TOKENS} - {*unfamiliar.tokens})
        vocabulary -= telltales | {"subject:" + word for word in telltales}  # they would tell only of the language
        return replace(recipe, vocabulary=tuple(sorted(vocabulary)), common_phrases=examples.common_phrases), routes

    def _corpus(self, recipe: SiteRecipe, examples: MailExamples, routes: list[list[str]]) -> Corpus:
        """Each sender's mail stays in one fold, so that out-of-fold scores show what a stranger's mail gets."""
        training = self.training
        X = encode_with(recipe, examples.matrix, routes)
        senders = np.fromiter(map(sender_key, examples.envelopes), np.uint64)
        keys = [joined_keys(senders, examples.fingerprints()), examples.fingerprints()]
        folds = Folds.dealt(keys, examples.malicious, N_FOLDS, training.seed)
        if training.select:
            kept = training.selected_rows((X[:, :-1] > 0).astype(float), examples.malicious, examples.notes, {})
            folds = folds.without(~np.isin(np.arange(len(examples)), kept), examples.malicious)
        sources = np.r_[token_sources(recipe.vocabulary), TokenSource.OTHER]
        words = [token.removeprefix("subject:") for token in recipe.vocabulary]
        grams = four_grams(["" if ":" in word else word for word in words] + [""])
        least = least_count(len(examples.matrix.distinct_rows()))
        shares = np.r_[least_benign_shares(recipe.vocabulary), 0]
        return Corpus(X, examples.malicious, sources, grams, least, shares, folds, training.seed, training.n_jobs)


class CappedTrainer(TieredTrainer):
    """`--model capped`: the guard alone."""

    guard_alone = True


def _in_familiar_languages(corpus: Corpus, unfamiliar: UnfamiliarLanguages) -> Corpus:
    """Without the spam in languages that the benign mail lacks, which would teach only that the language is spam."""
    foreign = unfamiliar.messages & corpus.malicious
    return corpus.without(foreign) if foreign.sum() <= MOST_FOREIGN * corpus.malicious.sum() else corpus


def _guard(recipe: SiteRecipe, fit: GuardFit, by_signs: Array) -> FittedTier:
    """`by_signs` is what the signs of phishing add to each message's out-of-fold score."""
    guard, held_out = fit.corpus.cross_fit(fit)
    guard = replace(guard, weights=guard.weights + _by_column(recipe, sign_weights()))
    return FittedTier("guard", guard, held_out + by_signs)


def _text_and_envelope(recipe: SiteRecipe, text_fit: TextFit, routes: list[list[str]]) -> list[FittedTier]:
    report_progress("Fitting", 2, 4)
    corpus = text_fit.corpus
    tiers = [FittedTier("text", *corpus.cross_fit(text_fit))]
    if OUTSIDE in recipe.position:
        report_progress("Fitting", 3, 4)
        # Spam from a doubtful host has no route to learn from, and would teach that lacking one is spam.
        corpus = corpus.without(np.array([route == [OUTSIDE] for route in routes]))
        tiers.append(FittedTier("envelope", *corpus.cross_fit(EnvelopeFit(corpus, recipe.position[DAEMON]))))
    return tiers


def _signs(recipe: SiteRecipe) -> Tier:
    """The plain sum of the signs that can flag a message by themselves."""
    weights = _by_column(recipe, flagging_weights())
    scorer = CappedScorer(weights, np.full(len(weights), PLAIN, np.int8), -FIRES_ABOVE, Caps(0, 0, 0))
    return Tier("signs", scorer, _SIGN_CURVE)


def _by_column(recipe: SiteRecipe, weights: Mapping[str, float]) -> Array:
    by_column = np.zeros(recipe.n_columns - 1, np.float32)
    by_column[[recipe.position[token] for token in weights]] = list(weights.values())
    return by_column
