"""Running an audit: clean figures first, then the attacks, a block of malicious rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from stockade.auditing.attacks.ledger import SLACK, Ledger
from stockade.auditing.attacks.moves import changed
from stockade.auditing.campaign import Attacker, Campaign
from stockade.auditing.record import Audit, Hardness
from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense, row_blocks
from stockade.core.errors import StockadeError
from stockade.core.hashing import hash_rows
from stockade.core.processes import map_batches
from stockade.core.progress import report_progress

TRIES = (1, 10, 100)
BLOCK_CELLS = 1 << 18


def run_audit(target: Target, attacker: Attacker, tries: Sequence[int] = TRIES) -> Audit:
    malicious, limits = target.malicious, target.limits
    rows = np.flatnonzero(malicious)
    if not len(rows):
        raise StockadeError("There are no malicious rows to attack; add some, or name the malicious class.")
    flagged = target.over_rows(target.flags)
    levels = sorted({1, *tries}) if target.bank else [1]
    ledgers = _attack(target, attacker, rows, flagged[rows], levels)
    by_tries = {
        level: Hardness(**_totals(found), most_edits=float(limits.edit_costs.sum())) for level, found in ledgers.items()
    }
    known = target.training_fingerprints
    return Audit(
        **vars(by_tries[1]),
        model=target.name,
        attacker=attacker.describe(),
        threat=limits.summary(),
        columns=target.columns,
        limits=limits,
        rows=rows,
        attack=np.concatenate([part["attack"] for part in ledgers[1]]),
        edits=np.concatenate([part["edits"] for part in ledgers[1]], axis=1),
        **clean_figures(flagged, flagged if malicious.all() else target.over_rows(target.ranking_scores), malicious),
        n_trained_on=None if known is None else int(np.isin(hash_rows(target.values), known).sum()),
        tries=by_tries if target.bank else {},
    )


def clean_figures(flagged: Array, ranking_scores: Array, malicious: Array) -> dict[str, Any]:
    """The fields of an `Audit` that need no attack."""
    has_benign = not malicious.all()
    return {
        "accuracy": float((flagged == malicious).mean()),
        "detection_rate": float(flagged[malicious].mean()),
        "false_positive_rate": float(flagged[~malicious].mean()) if has_benign else np.nan,
        "n_benign": int((~malicious).sum()),
        "roc": _roc(ranking_scores, malicious) if has_benign else np.empty((2, 0)),
    }


@dataclass(eq=False)
class _Plan:
    """What every block of rows is attacked with."""

    target: Target
    attacker: Attacker
    levels: list[int]
    n_rows: int

    @cached_property
    def campaigns(self) -> list[Campaign]:
        return [Campaign(self.target, self.attacker, level) for level in self.levels]


def _attack(
    target: Target, attacker: Attacker, rows: Array, flagged: Array, levels: list[int]
) -> dict[int, list[dict[str, Array]]]:
    plan = _Plan(target, attacker, levels, len(rows))
    width = max(target.limits.n_features, len(plan.campaigns[0].moves) // 8)
    blocks = [
        (block, rows[block], flagged[block]) for block in row_blocks(len(rows), width, max(BLOCK_CELLS, 32 * width))
    ]
    results = []
    # The model may not survive being sent to another process, so blocks leave this one only for a cluster.
    for result in map_batches(_attack_block, plan, blocks, n_jobs=1):
        results.append(result)
        report_progress("Attacking", blocks[len(results) - 1][0].stop, len(rows))
    return dict(zip(levels, map(list, zip(*results, strict=True)), strict=True))


def _attack_block(plan: _Plan, job: tuple[slice, Array, Array]) -> list[dict[str, Array]]:
    (block, rows, flagged), target, results, harder = job, plan.target, [], None
    values, share = np.ascontiguousarray(dense(target.values[rows])), len(rows) / len(plan.levels)

    def tick(turn: int, done: float) -> None:
        report_progress("Attacking", block.start + share * (turn + done), plan.n_rows)

    for turn, campaign in enumerate(plan.campaigns):
        tick(turn, 0)
        ledger = Ledger(
            values, ~target.evades(values, campaign.tries) if target.bank else flagged, target.limits, campaign.evades
        )
        if harder:  # what works in one try works in ten
            found = np.flatnonzero(np.isfinite(harder.cost))
            ledger.offer(found, harder.best[found], "")
        campaign.for_block(block.start).run(ledger, share / plan.n_rows, partial(tick, turn))
        row, feature = np.nonzero(changed(values, ledger.best))
        edits = np.stack([row + block.start, feature, values[row, feature], ledger.best[row, feature]])
        results.append({"cost": ledger.cost, "lower": ledger.lower, "attack": ledger.attack, "edits": edits})
        harder = ledger
    return results


def _totals(parts: list[dict[str, Array]]) -> dict[str, Array]:
    cost, lower = (np.concatenate([part[name] for part in parts]).round(9) for name in ("cost", "lower"))
    return {"hardness": cost, "lower_bound": np.where(lower >= cost - 2 * SLACK, cost, lower)}


def _roc(scores: Array, malicious: Array) -> Array:
    cuts = np.append(np.unique(scores), np.inf)[::-1]
    return np.stack([1 - np.searchsorted(np.sort(scores[side]), cuts) / side.sum() for side in (~malicious, malicious)])
