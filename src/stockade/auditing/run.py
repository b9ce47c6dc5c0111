"""Running an audit: clean figures first, then the attacks, a block of malicious rows at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from stockade.auditing.attacks import Attacker, AttackSuite
from stockade.auditing.by_actions import ActionSuite
from stockade.auditing.ledger import SLACK, Ledger
from stockade.auditing.mimicry import mimicry_of
from stockade.auditing.record import Audit, Deferred, Hardness
from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense, row_blocks
from stockade.core.errors import StockadeError, quote_some
from stockade.core.hashing import hash_rows
from stockade.core.parallel.processes import map_batches
from stockade.core.progress import report_progress
from stockade.core.threats.actions import Actions
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits, changed

BLOCK_CELLS = 1 << 18


class CleanFigures(TypedDict):
    """The fields of an `Audit` that need no attack."""

    accuracy: float
    detection_rate: float
    false_positive_rate: float
    n_benign: int
    roc: Array


class _LedgerResults(NamedTuple):
    """What the ledgers hold at the end, for some rows."""

    cost: Array
    lower: Array
    attack: Array
    edits: Array  # as in `Audit.edits`


def run_audit(target: Target, attacker: Attacker) -> Audit:
    """Attack every malicious row of the target."""
    malicious = target.malicious
    limits = target.limits
    rows = rows_to_attack(malicious)
    flagged = target.over_rows(target.flags)
    require_blanks_accepted(target.columns, limits, dense(target.values[:1]), target.flags)
    if attacker.valid:
        target = replace(target, valid=checked_validity(attacker.valid, target.restore, target.over_rows, malicious))
    levels = sorted({1, *attacker.tries}) if target.bank else [1]
    found = _attack(_Work(target, attacker, levels, len(rows)), rows, flagged[rows])
    actions = target.actions or Actions.of_limits(limits)
    most_edits = actions.total_cost
    stated = actions.as_stated(limits)
    by_tries = {level: _hardness(results, most_edits) for level, results in zip(levels, found, strict=True)}
    ranking_scores = flagged if malicious.all() else target.over_rows(target.ranking_scores)
    known = target.training_fingerprints
    guessed = limits.movable & ~limits.stated & ~target.columns.categorical
    audit = Audit(
        **vars(by_tries[1]),
        **clean_figures(flagged, ranking_scores, malicious),
        model=target.name,
        attacker=attacker.describe(),
        threat=stated.summary(actions.summary()) + ("; edited rows must be valid" if attacker.valid else ""),
        columns=target.columns,
        limits=stated,
        actions=actions,
        mimicry=mimicry_of(target, actions, attacker.seed, target.weights),
        rows=rows,
        attack=found[0].attack,
        edits=found[0].edits,
        n_trained_on=None if known is None else int(np.isin(hash_rows(target.values), known).sum()),
        tries=by_tries if target.bank else {},
        threshold=target.threshold,
        malicious_class=target.malicious_class,
        n_guessed_ranges=int(guessed.sum()) if target.ranges_from_rows else 0,
        caveats=target.caveats,
    )
    evaded_rows = Deferred(lambda: target.restore(audit.evaded_values(target.values)))
    return replace(audit, rebuild=evaded_rows).with_proofs_checked()


def rows_to_attack(malicious: Array) -> Array:
    """The positions of the malicious rows, of which there must be some."""
    if not malicious.any():
        raise StockadeError("There are no malicious rows to attack; add some, or name the malicious class.")
    return np.flatnonzero(malicious)


def clean_figures(
    flagged: Array, ranking_scores: Array, malicious: Array, weights: Array | None = None
) -> CleanFigures:
    """Measure the model without an attack. Each array has shape (rows,)."""
    weights = np.ones(len(malicious)) if weights is None else weights
    has_benign = not malicious.all()
    return CleanFigures(
        accuracy=float(np.average(flagged == malicious, weights=weights)),
        detection_rate=float(np.average(flagged, weights=weights * malicious)),
        false_positive_rate=float(np.average(flagged, weights=weights * ~malicious)) if has_benign else np.nan,
        n_benign=int((~malicious).sum()),
        roc=_roc(ranking_scores, malicious, weights) if has_benign else np.empty((2, 0)),
    )


def with_figures_of_all(audit: Audit, sample: Array, ranking: Array, flagged: Array, malicious: Array) -> Audit:
    """Complete an audit of the rows at `sample` with the accuracy, false positives and ROC curve of all the rows."""
    caveat = (
        f"The table is large, so {len(audit.rows):,} of its {malicious.sum():,} malicious rows were attacked, "
        "chosen at random. Detection and false positives count every row."
    )
    caveats = audit.caveats if len(audit.rows) == malicious.sum() else (*audit.caveats, caveat)
    return replace(audit, rows=sample[audit.rows], caveats=caveats, **clean_figures(flagged, ranking, malicious))


def require_blanks_accepted(columns: Columns, limits: Limits, row: Array, ask: Callable[[Array], object]) -> None:
    """Refuse a threat model that allows blanks which the model does not take.

    `row` has shape (1, features), and `ask` gives such a row to the model.
    """
    allowed = limits.blank & ~columns.blank
    if not allowed.any():
        return
    try:
        ask(np.where(allowed, np.nan, row))
    except Exception as error:  # each library has its own type
        names = quote_some(np.array(columns.names)[allowed])
        raise StockadeError(
            f"The threat model allows a blank in {names}, but the model refuses one; leave `blank` out."
        ) from error


def checked_validity(
    is_valid: Callable[[Any], object],
    restore: Callable[[Any], Any],
    over_rows: Callable[[Callable[[Any], Array]], Array],
    malicious: Array,
    count: Callable[[Any], int] = len,
) -> Callable[[Any], Array]:
    """The user's `valid` as a function of the audit's own rows. It must accept every malicious row as it stands.

    `restore` gives rows the form of X, `over_rows` applies a function to all unedited rows, and `count` counts rows.
    """

    def valid(rows: Any) -> Array:
        answers = np.asarray(is_valid(restore(rows)))
        if answers.shape != (count(rows),) or answers.dtype != bool:
            raise StockadeError("valid must take rows shaped like X and return True or False for each of them.")
        return answers.copy()

    try:
        invalid = np.flatnonzero(~over_rows(valid) & malicious)
    except StockadeError:
        raise
    except (ValueError, TypeError) as error:
        raise StockadeError(f"valid must take many rows at once, shaped like X, but it failed: {error}") from error
    if len(invalid):
        raise StockadeError(
            f"valid refuses {len(invalid):,} of the malicious rows before any edit, the first at position "
            f"{invalid[0]}; loosen it, or leave those rows out."
        )
    return valid


@dataclass(eq=False)
class _Work:
    """What every block of rows is attacked with."""

    target: Target
    attacker: Attacker
    levels: list[int]  # numbers of tries
    n_rows: int

    @cached_property
    def actions(self) -> Actions | None:
        """Where the limits alone do not give their prices."""
        actions = self.target.actions
        return actions if actions and actions.are_relaxed else None

    @cached_property
    def suites(self) -> Sequence[AttackSuite | ActionSuite]:
        if self.actions:
            return [ActionSuite(self.target, self.actions, self.attacker, level) for level in self.levels]
        return [AttackSuite(self.target, self.attacker, level) for level in self.levels]


class _RowBlock(NamedTuple):
    """Some malicious rows that are attacked together."""

    span: slice  # among the malicious rows
    rows: Array  # where they stand in X
    flagged: Array


def _attack(work: _Work, rows: Array, flagged: Array) -> list[_LedgerResults]:
    """What was found for each number of tries."""
    width = max(work.target.limits.n_features, len(work.suites[0].moves) // 8)
    spans = row_blocks(len(rows), width, max(BLOCK_CELLS, 32 * width))
    blocks = [_RowBlock(span, rows[span], flagged[span]) for span in spans]
    results = []
    # The model may not survive being sent to another process, so blocks leave this one only for a cluster.
    for result in map_batches(_attack_block, work, blocks, n_jobs=1):
        results.append(result)
        report_progress("Attacking", blocks[len(results) - 1].span.stop, len(rows))
    return [_joined(parts) for parts in zip(*results, strict=True)]


def _joined(parts: Sequence[_LedgerResults]) -> _LedgerResults:
    return _LedgerResults(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def _attack_block(work: _Work, block: _RowBlock) -> list[_LedgerResults]:
    """Attack one block with a fresh ledger for each number of tries."""
    target = work.target
    start = block.span.start
    values = np.ascontiguousarray(dense(target.values[block.rows]))
    rows_per_turn = len(values) / len(work.levels)

    def tick(turn: int, done: float) -> None:
        report_progress("Attacking", start + rows_per_turn * (turn + done), work.n_rows)

    results = []
    previous = None
    for turn, suite in enumerate(work.suites):
        tick(turn, 0)
        detected = ~target.evades(values, suite.tries) if target.bank else block.flagged
        ledger = Ledger(values, detected, target.limits, suite.evades, work.actions)
        if previous:  # what works in one try works in ten
            ledger.take_evasions(previous)
        suite.run(ledger, start, rows_per_turn / work.n_rows, partial(tick, turn))
        row, feature = np.nonzero(changed(values, ledger.best))
        edits = np.stack([row + start, feature, values[row, feature], ledger.best[row, feature]])
        results.append(_LedgerResults(ledger.cost, ledger.lower, ledger.attack, edits))
        previous = ledger
    return results


def _hardness(found: _LedgerResults, most_edits: float) -> Hardness:
    """The results as a `Hardness`. Sums of costs that differ only by rounding become equal."""
    cost = found.cost.round(9)
    lower = found.lower.round(9)
    lower = np.where(np.isclose(lower, cost, rtol=0, atol=2 * SLACK), cost, lower)
    return Hardness(hardness=cost, lower_bound=lower, most_edits=most_edits)


def _roc(scores: Array, malicious: Array, weights: Array) -> Array:
    """For a cut above all scores and then at each one, the shares of benign and of malicious rows that reach it."""
    place = 1 + np.unique(-scores, return_inverse=True)[1]
    reaching = np.stack([np.bincount(place, weights * side).cumsum() for side in (~malicious, malicious)])
    return reaching / reaching[:, -1:]
