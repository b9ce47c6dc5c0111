"""Auditing a mail model on real messages, against padding, rewording and forged headers, apart and together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from stockade.auditing.attacks import Attacker
from stockade.auditing.record import Audit, Deferred, Edit
from stockade.auditing.run import clean_figures
from stockade.auditing.words.outcomes import Outcome, outcome_fields
from stockade.core.arrays import Array
from stockade.core.errors import StockadeError, Unreadable
from stockade.core.parallel.processes import map_batches
from stockade.core.progress import report_progress
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.kinds.mail.edits import FORGED, EditRules
from stockade.kinds.mail.encoding import scores_in_blocks
from stockade.kinds.mail.evasion.attack import MailAttack, MessageOutcome, tier_margins
from stockade.kinds.mail.evasion.editor import with_forged_header
from stockade.kinds.mail.examples import MailExamples
from stockade.kinds.mail.features.recipe import MailRecipe
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.kinds.mail.training.cleaning import coverage_notes

BUDGETS = (0, 10, 25, 100, 1000)
MOST_EDITS = 1000.0  # what a message that cannot evade counts for
BATCH_MESSAGES = 20
HELD_OUT_MESSAGES = 300  # the most that the audit at the end of training attacks
N_HEADERS = 50  # that the forger chooses among
N_TRIALS = 3  # the messages that each is tried on
PLAIN_HEADER = b"From: Ann Lee <ann@example.org>\nTo: you@example.com\nDate: Mon, 6 Jan 2025 09:00:00 +0000\n"


def audit_mail(detector: Detector[MailRecipe], examples: MailExamples, attacker: Attacker) -> Audit:
    """The main figures are for the threat model's edits to words and fields. `_attackers` gives the variants."""
    if attacker.attack != "best" or attacker.surrogate or attacker.valid or attacker.max_edits != Attacker.max_edits:
        raise StockadeError(
            "Mail has one attack, which edits the messages themselves; "
            "leave out --attack, surrogate, valid and max_edits."
        )
    rows = _attacked_rows(examples)
    messages = examples.messages[rows]
    recipe = detector.recipe
    scorer = detector.scorer
    stated, variants = _attackers(recipe, detector.threat)
    levels = sorted({1, *attacker.tries}) if scorer.is_random else [1]
    attackers = [(stated, level) for level in levels] + [(rules, 1) for rules in variants.values()]
    header = _best_header(detector, examples, messages)
    seconds = attacker.time_limit / len(rows) / len(attackers)
    outcomes = _attack_all(MailAttack(scorer, recipe, attackers, header, attacker, seconds), messages, attacker.n_jobs)
    X = examples.encoded_by(recipe)
    clean = clean_figures(
        scores_in_blocks(scorer.scores, X) > 0, scores_in_blocks(scorer.ranking_scores, X), examples.malicious
    )
    caveats = list(recipe.caveats) or coverage_notes(examples, "audited")
    if len(rows) < examples.malicious.sum():
        caveats.append(f"The attacks ran on {len(rows):,} of the {examples.malicious.sum():,} malicious messages.")
    audits = [
        Audit(
            **outcome_fields(list(map(_described, found))),
            **clean,
            model=detector.model,
            limits=rules.limits,
            unit=examples.unit,
            budgets=BUDGETS,
            attacker="knows the model and edits the message itself",
            threat=_abilities(rules),
            rows=rows,
            most_edits=MOST_EDITS,
            rebuild=Deferred(partial(_edited_messages, messages, found, header)),
            n_trained_on=int(np.isin(examples.fingerprints(), detector.training_fingerprints).sum()),
        )
        for (rules, _), found in zip(attackers, outcomes, strict=True)
    ]
    return replace(
        audits[0],
        tries=dict(zip(levels, audits, strict=False)) if scorer.is_random else {},
        variants=dict(zip(variants, audits[len(levels) :], strict=True)),
        caveats=tuple(caveats),
    )


def _attacked_rows(examples: MailExamples) -> Array:
    rows = np.flatnonzero(examples.malicious & examples.messages.astype(bool))
    if not len(rows):
        raise StockadeError("There are no malicious messages to attack; give some with --malicious.")
    return _spread(rows, HELD_OUT_MESSAGES) if examples.for_training else rows


def _spread(items: Array, most: int) -> Array:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]


def _attackers(recipe: MailRecipe, threat: ThreatModel) -> tuple[EditRules, dict[str, EditRules]]:
    """The stated attacker, who forges nothing, and the others by name.

    If the threat model's default allows only padding, they may reword too. Unless it fixes the headers, they may forge.
    """
    given = EditRules.of(recipe.vocabulary, threat)
    whole = given
    variants = {}
    if threat.default.get("direction") == "add":
        whole = EditRules.of(recipe.vocabulary, _with_rewording(threat))
        variants["rewording alone"] = whole.allowing(padding=False, forging=False)
        variants["rewording"] = whole.allowing(forging=False)
    if whole.may_forge:
        variants["forged headers alone"] = whole.allowing(padding=False, rewording=False)
        variants["rewording and forged headers" if whole.reworded_sources else "forged headers"] = whole
    return given.allowing(forging=False), variants


def _with_rewording(threat: ThreatModel) -> ThreatModel:
    default = dict(threat.default)
    default["direction"] = "both"
    return ThreatModel(threat.features, **default)


def _best_header(detector: Detector[MailRecipe], examples: MailExamples, messages: Array) -> bytes:
    """The benign header under which a few of the messages come nearest to passing."""
    trials = _spread(messages, N_TRIALS)

    def excess(header: bytes) -> float:
        with suppress(Unreadable):
            forged = [mail_tokens(with_forged_header(message, header)) for message in trials]
            return float(np.logaddexp(0, tier_margins(detector.scorer, detector.recipe, forged)).sum())
        return np.inf

    return min([*_spread(examples.messages[~examples.malicious], N_HEADERS), PLAIN_HEADER], key=excess)


def _attack_all(attack: MailAttack, messages: Array, n_jobs: int) -> list[list[MessageOutcome]]:
    """For each attacker, the outcome on each message."""
    batches = np.array_split(messages, -(-len(messages) // BATCH_MESSAGES))
    outcomes: list[list[MessageOutcome]] = [[] for _ in attack.attackers]
    for batch in map_batches(MailAttack.outcomes, attack, batches, n_jobs):
        for earlier, found in zip(outcomes, batch, strict=True):
            earlier += found
        report_progress("Attacking", len(outcomes[0]), len(messages))
    return outcomes


def _described(outcome: MessageOutcome) -> Outcome:
    forged = Edit(FORGED, "the sender's own", "a benign message's")
    edits = [forged if token == FORGED else Edit(token, "absent", "added") for token in outcome.edits.added]
    edits += [Edit(token, "present", "reworded") for token in outcome.edits.removed]
    return Outcome(outcome.cost, outcome.bound, edits)


def _edited_messages(messages: Array, outcomes: Sequence[MessageOutcome], header: bytes) -> list[bytes]:
    found = zip(messages, outcomes, strict=True)
    return [outcome.edits.made_in(message, header) for message, outcome in found if 0 < outcome.cost < np.inf]


def _abilities(rules: EditRules) -> str:
    abilities = []
    if rules.adds.any():
        abilities.append(f"add any of {rules.adds.sum():,} known words, links and headers")
    if rules.removals.any():
        abilities.append(f"reword any of {rules.removals.sum():,} words")
    if rules.may_forge:
        abilities.append("forge all the sender's headers in one edit")
    fixed = "the route" if rules.may_forge else "the sender's address, the route"
    return f"may {' and '.join(abilities) or 'change nothing'}; {fixed}, attachments and structure stay"
