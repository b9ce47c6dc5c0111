"""Training and auditing models on mail."""

from dataclasses import replace
from typing import Any

import numpy as np

from stockade.auditing.record import Audit, Hardness
from stockade.auditing.run import clean_figures
from stockade.core.errors import StockadeError
from stockade.core.processes import map_batches
from stockade.core.progress import report_progress
from stockade.core.threat import ThreatModel
from stockade.kinds.mail.attack import MailAttack, Outcome, token_columns, token_limits
from stockade.kinds.mail.detector import MailDetector
from stockade.kinds.mail.matrix import MAX_VOCABULARY, TokenMatrix
from stockade.kinds.mail.tokens import Tokens
from stockade.scorers.banks import LinearScorer
from stockade.scorers.capped import CAP
from stockade.workflows.documents import MailSet
from stockade.workflows.plan import Plan

DEFAULT_FPR = 0.005
PADDING = ThreatModel(direction="add")
BUDGETS = (0, 10, 25, 100, 1000)
PAPER_WORDS = 200  # for the first paper's models, whose cost grows quickly with the vocabulary


def fit_mail_detector(data: MailSet, plan: Plan) -> MailDetector:
    from stockade.kinds.mail.capped import fit_capped
    from stockade.models.strength import benign_rows_needed
    from stockade.solvers.capped import log_odds

    kind, threat, model = plan.kind or "capped", plan.threat or PADDING, plan.estimator()
    vocabulary = tuple(
        data.matrix.vocabulary(
            data.malicious, plan.words or (PAPER_WORDS if kind in ("arec", "afs", "rse") else MAX_VOCABULARY)
        )
    )
    if not vocabulary:
        raise StockadeError("The messages have no words in common to learn from; add more of them.")
    mail, limits = data.matrix.over(vocabulary), token_limits(vocabulary, threat)
    if model is None:
        rate = plan.settings.get("max_fpr", DEFAULT_FPR)
        if (count := int((~data.malicious).sum())) < (needed := benign_rows_needed(rate)):
            shortage = (
                f"{rate:.2%} false positives needs at least {needed:,} benign training messages, "
                f"and there are {count:,}"
            )
            if "max_fpr" in plan.settings:
                raise StockadeError(f"A threshold for {shortage}; add some or allow a higher rate.")
            data.notes.append(f"A threshold for {shortage}, so it lies above them all.")
        kept = plan.selected(mail.shown, data.malicious, None, data.notes)
        scorer: Any = fit_capped(
            mail.take(kept), data.malicious[kept], data.dates[kept], rate, plan.seed or 0, plan.n_jobs
        )
    else:
        X = mail.counted(log_odds(mail.shown + mail.hidden, data.malicious) > 0)
        scorer = plan.fit(model, X, data.malicious, limits, data.notes)
    # Only a token that no member rewards may count while hidden.
    suspicious: Any = (
        (scorer.weights >= 0).all(axis=0) if isinstance(scorer, LinearScorer) else np.zeros(len(vocabulary), bool)
    )
    return MailDetector(
        kind, scorer, CAP if model is None else None, vocabulary, suspicious, threat, np.unique(mail.fingerprints)
    )


def mail_scores(detector: MailDetector, matrix: TokenMatrix) -> tuple[Any, Any]:
    """Scores, and what a ROC curve ranks by."""
    mail = matrix.over(detector.vocabulary)
    if not detector.additive:
        X = mail.counted(detector.suspicious)
        return detector.scorer.scores(X), detector.scorer.ranking_scores(X)

    def tokens(rows: Any, row: int) -> set[str]:
        return {
            detector.vocabulary[column] for column in rows.indices[rows.indptr[row] : rows.indptr[row + 1]].tolist()
        }

    scores = np.array(
        [
            detector.score_tokens(Tokens(tokens(mail.shown, row), tokens(mail.hidden, row), length))
            for row, length in enumerate(mail.lengths)
        ]
    )
    return scores, scores


def _attack_batch(attacks: list[MailAttack], messages: Any) -> list[list[Outcome]]:
    return [[attack.attack(message) for attack in attacks] for message in messages]


def audit_mail(
    detector: MailDetector, data: MailSet, threat: ThreatModel | None, tries: tuple[int, ...], n_jobs: int = -1
) -> Audit:
    """Under the padding-only default, the same audit with rewording allowed comes with it."""
    rows = np.flatnonzero(data.malicious & data.messages.astype(bool))
    if not len(rows):
        raise StockadeError("There are no malicious messages to attack; give some with --malicious.")
    threat, levels = threat or detector.threat, sorted({1, *tries}) if detector.scorer.vote else [1]
    attacks = [MailAttack(detector, token_limits(detector.vocabulary, threat), level) for level in levels]
    if threat == PADDING:
        attacks.append(MailAttack(detector, token_limits(detector.vocabulary, ThreatModel())))
    outcomes: list[list[Outcome]] = []
    for batch in map_batches(_attack_batch, attacks, np.array_split(data.messages[rows], -(-len(rows) // 20)), n_jobs):
        outcomes += batch
        report_progress("Attacking", len(outcomes), len(rows))
    scores, ranking = mail_scores(detector, data.matrix)
    shared = clean_figures(scores > 0, ranking, data.malicious) | {
        "model": detector.kind,
        "columns": token_columns(detector.vocabulary),
        "limits": None,
        "rows": rows,
        "sources": tuple(data.sources[rows]),
        "n_trained_on": int(np.isin(data.matrix.fingerprints, detector.training_fingerprints).sum()),
        "unit": "message",
        "budgets": BUDGETS,
    }
    audits = [
        _record(attack, found, shared) for attack, found in zip(attacks, zip(*outcomes, strict=True), strict=True)
    ]
    by_tries: dict[int, Hardness] = dict(zip(levels, audits, strict=False)) if detector.scorer.vote else {}
    return replace(audits[0], tries=by_tries, variants={"rewording": audits[-1]} if threat == PADDING else {})


def _record(attack: MailAttack, outcomes: tuple[Outcome, ...], shared: dict[str, Any]) -> Audit:
    position, limits = attack.detector.position, attack.limits
    edits = [
        (row, position[token], before, 1 - before)
        for row, outcome in enumerate(outcomes)
        for before, tokens in enumerate(outcome.plan)
        for token in tokens
    ]
    abilities = [
        f"add any of {limits.rises.sum():,} known words and headers",
        f"reword any of {limits.falls.sum():,} words",
    ]
    allowed = " and ".join(
        text for text, mask in zip(abilities, (limits.rises, limits.falls), strict=True) if mask.any()
    )
    return Audit(
        hardness=np.array([outcome.cost for outcome in outcomes], float),
        lower_bound=np.array([outcome.lower for outcome in outcomes], float),
        most_edits=1000.0,
        attacker="knows the model and edits the message itself",
        threat=f"may {allowed or 'change nothing'}; the sender's address, attachments and structure stay",
        attack=np.array(["message" if any(outcome.plan) else "" for outcome in outcomes], object),
        edits=np.array(edits, float).reshape(-1, 4).T,
        **shared,
    )
