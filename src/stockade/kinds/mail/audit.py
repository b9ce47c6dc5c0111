"""Auditing a mail model on real messages."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from stockade.auditing.campaign import Attacker
from stockade.auditing.record import Audit, Edit, EditWording
from stockade.auditing.run import clean_figures
from stockade.core.arrays import Array
from stockade.core.columns import Columns
from stockade.core.errors import StockadeError, Unreadable
from stockade.core.limits import Limits
from stockade.core.processes import map_batches
from stockade.core.progress import report_progress
from stockade.core.threat import ThreatModel
from stockade.kinds.detector import Detector
from stockade.kinds.mail.attack import NO_EDITS, Outcome, attack_message
from stockade.kinds.mail.examples import MailExamples, token_limits
from stockade.kinds.mail.planning import Planner, planner_for
from stockade.kinds.mail.recipe import MailRecipe
from stockade.kinds.mail.tokens import mail_tokens

BUDGETS = (0, 10, 25, 100, 1000)
MOST_EDITS = 1000.0  # what a message that cannot evade counts for
BATCH_MESSAGES = 20


class TokenWording(EditWording):
    """Tokens are added or reworded, and there are far too many to list the rules for each."""

    lists_rules = False

    def edit(self, columns: Columns, feature: int, before: float, after: float) -> Edit:
        change = ("present", "reworded") if before else ("absent", "added")
        return Edit(columns.names[feature], *change)

    def in_brief(self, edits: Sequence[Edit]) -> list[str]:
        return [("+" if edit.after == "added" else "-") + edit.feature for edit in edits]


def audit_mail(
    detector: Detector[MailRecipe], examples: MailExamples, attacker: Attacker, tries: Sequence[int], n_jobs: int
) -> Audit:
    """Where the threat model allows padding alone, the same audit with rewording allowed comes with it."""
    if attacker.attack != "best" or attacker.surrogate or attacker.max_edits != Attacker.max_edits:
        raise StockadeError(
            "Mail has one attack, which edits the messages themselves; leave out --attack, surrogate and max_edits."
        )
    rows = np.flatnonzero(examples.malicious & examples.messages.astype(bool))
    if not len(rows):
        raise StockadeError("There are no malicious messages to attack; give some with --malicious.")
    recipe = detector.recipe
    scorer = detector.scorer
    limits = token_limits(recipe, detector.threat)
    levels = sorted({1, *tries}) if scorer.is_random else [1]
    planners = [planner_for(scorer, recipe, limits, level) for level in levels]
    with_rewording = _with_rewording(detector.threat)
    if with_rewording:
        planners.append(planner_for(scorer, recipe, token_limits(recipe, with_rewording)))
    outcomes = _attack_all(planners, examples.messages[rows], n_jobs)
    X = detector.kind.encode_examples(recipe, examples)
    clean = clean_figures(scorer.scores(X) > 0, scorer.ranking_scores(X), examples.malicious)
    audits = [
        Audit(
            model=detector.model,
            columns=recipe.columns,
            limits=planner.limits,
            wording=TokenWording(),
            unit=examples.unit,
            budgets=BUDGETS,
            attacker="knows the model and edits the message itself",
            threat=_abilities(planner.limits),
            rows=rows,
            hardness=np.array([outcome.cost for outcome in found], float),
            lower_bound=np.array([outcome.lower for outcome in found], float),
            most_edits=MOST_EDITS,
            attack=np.array(["message" if 0 < outcome.cost < np.inf else "" for outcome in found], object),
            edits=_edit_table(found),
            n_trained_on=int(np.isin(examples.fingerprints(), detector.training_fingerprints).sum()),
            **clean,
        )
        for planner, found in zip(planners, outcomes, strict=True)
    ]
    return replace(
        audits[0],
        tries=dict(zip(levels, audits, strict=False)) if scorer.is_random else {},
        variants={"rewording": audits[-1]} if with_rewording else {},
    )


def _with_rewording(threat: ThreatModel) -> ThreatModel | None:
    """The same rules with rewording allowed, if they allow padding alone."""
    if threat.default.get("direction") != "add":
        return None
    reworded = copy(threat)
    reworded.default = threat.default | {"direction": "both"}
    return reworded


def _attack_all(planners: list[Planner], messages: Array, n_jobs: int) -> list[tuple[Outcome, ...]]:
    """For each planner, the outcome on each message."""
    batches = np.array_split(messages, -(-len(messages) // BATCH_MESSAGES))
    outcomes: list[list[Outcome]] = []
    for batch in map_batches(_attack_batch, planners, batches, n_jobs):
        outcomes += batch
        report_progress("Attacking", len(outcomes), len(messages))
    return list(zip(*outcomes, strict=True))


def _attack_batch(planners: list[Planner], messages: Array) -> list[list[Outcome]]:
    outcomes = []
    for message in messages:
        try:
            tokens = mail_tokens(message)
        except Unreadable:  # flagged as it is, but nothing is proven about a readable version
            outcomes.append([Outcome(np.inf, planner.limits.cost.min(), NO_EDITS) for planner in planners])
        else:
            outcomes.append([attack_message(planner, message, tokens) for planner in planners])
    return outcomes


def _edit_table(outcomes: Sequence[Outcome]) -> Array:
    """In the form of `Audit.edits`."""
    edits = []
    for row, outcome in enumerate(outcomes):
        edits += [(row, column, 0, 1) for column in outcome.edits.added]
        edits += [(row, column, 1, 0) for column in outcome.edits.removed]
    return np.array(edits, float).reshape(-1, 4).T


def _abilities(limits: Limits) -> str:
    abilities = []
    if limits.rises.any():
        abilities.append(f"add any of {limits.rises.sum():,} known words and headers")
    if limits.falls.any():
        abilities.append(f"reword any of {limits.falls.sum():,} words")
    return f"may {' and '.join(abilities) or 'change nothing'}; the sender's address, attachments and structure stay"
