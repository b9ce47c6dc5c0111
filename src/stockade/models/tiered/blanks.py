"""How the hard tier reads a blank that training gave no cause to expect, as when a feature extractor fails.

- Where one edit could give the cell a typical benign value anyway, the blank counts as that value. It is then no
  better for an attacker than that edit, so the proven number of edits is the same.
- Where the threat model forbids that edit, the blank counts as the column's worst value. A row that is flagged only
  for this is *unreadable*. The rising tier does the same in a one-way column.
- One more expert counts blanks, and fires on a row that lacks most of the columns. That row is unreadable too.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stockade.core.arrays import Array, Matrix, dense, is_sparse, row_blocks
from stockade.core.threats.limits import Limits
from stockade.models.experts.bins import UNIT, Bins
from stockade.models.experts.scorer import Experts
from stockade.models.scorer import Scorer
from stockade.models.tiers.scorer import Tiers
from stockade.models.tiers.thresholds import cut_for_rate
from stockade.models.trees.scorer import Forest

if TYPE_CHECKING:
    from stockade.models.experts.binning import Binned

# The names of a table model's tiers.
ACCURATE = "accurate"
HARD = "hard"
RISING = "rising"
NO_BLANKS = "blanks"  # it holds a `blank_refuser`
# The share of the benign rows, or of the malicious ones, that must have a column blank for its meaning to be learned.
EXPECTED_FROM = (0.01, 0.2)
RARE_ROWS = 0.0005  # the share of benign training rows that may lack more than a row is allowed to
# The counting expert is so steep that a moved threshold hardly changes which rows it flags.
SCORE_PER_BLANK = 1000.0
MOST_SCORE = 1e6  # keeps the sum of its points within 32 bits


@dataclass(frozen=True, eq=False)
class UsualCells:
    """What the training rows hold in each column of a bank's bins. The arrays have shape (columns,)."""

    typical: Array  # the bin of the median benign number, or of the commonest benign category
    blank_expected: Array
    presence: Array  # the share of benign rows that have a value
    most_lacked: float  # the total presence of the columns that all but the rarest benign rows lack, at most

    @classmethod
    def of(cls, binned: "Binned", malicious: Array, weights: Array) -> Self:
        bins = binned.bins
        sides = np.stack([weights * ~malicious, weights * malicious])
        shares = binned.shares(sides / sides.sum(axis=1, keepdims=True))
        blank_shares = shares[:, bins.blank]
        presence = 1 - blank_shares[0]
        lacked = binned.rows @ np.bincount(bins.blank, presence, bins.count)
        most_lacked = cut_for_rate(lacked[~malicious], RARE_ROWS, weights[~malicious])
        expected = np.any(blank_shares.T >= EXPECTED_FROM, axis=1)
        return cls(_typical_bins(bins, binned.ordered, shares[0]), expected, presence, most_lacked)


def _typical_bins(bins: Bins, ordered: Array, shares: Array) -> Array:
    """Each column's median bin if it is `ordered`, and otherwise its fullest, given every bin's share of the rows."""
    owner = bins.owner
    starts = bins.first[:-1]
    filled = np.where(np.isin(np.arange(bins.count), bins.blank), 0.0, shares)
    below = np.cumsum(filled) - filled
    reaches_half = below + filled - below[starts][owner] >= np.bincount(owner, filled)[owner] / 2
    merit = np.where(ordered[owner], reaches_half, filled)
    return np.lexsort((-merit, owner))[starts]  # the first of each column's best


def _read_as_typical(bins: Bins, usual: UsualCells, limits: Limits) -> Array:
    """Marks the columns with no expected blanks in which one edit takes any cell to the typical bin."""
    columns = bins.columns
    lowest, highest = bins.locate(np.stack([limits.lower[columns], limits.upper[columns]]))
    from_below = np.where(limits.rises[columns], usual.typical <= highest, usual.typical == lowest)
    from_above = np.where(limits.falls[columns], usual.typical >= lowest, usual.typical == highest)
    return from_below & from_above & (limits.movable & ~limits.stepped)[columns] & ~usual.blank_expected


def with_typical_blanks(experts: Experts, usual: UsualCells, limits: Limits) -> Experts:
    """The same experts, reading a blank as a typical value wherever that gains an attacker nothing."""
    columns = _read_as_typical(experts.bins, usual, limits)
    points = experts.points.copy()
    points[experts.bins.blank[columns]] = points[usual.typical[columns]]
    return replace(experts, points=points)


def with_blank_counter(experts: Experts, usual: UsualCells, limits: Limits) -> Experts:
    """The same experts and a last one, which fires on a row that unexpectedly lacks most of their columns.

    A column counts by the share of benign rows that have it, so that lacking a seldom filled one counts for little.
    """
    bins = experts.bins
    if not len(bins.columns):
        return experts
    steepness = min(SCORE_PER_BLANK, MOST_SCORE / len(bins.columns))
    counter = np.zeros(bins.count, np.int32)
    counter[bins.blank] = np.floor(steepness * usual.presence / UNIT)
    # A quarter of a column more keeps a row at the very limit clear of the threshold.
    limit = max(usual.presence.sum() / 2, usual.most_lacked) + 0.25
    keeps_worst = ~usual.blank_expected & ~_read_as_typical(bins, usual, limits)
    return replace(
        experts,
        points=np.column_stack([experts.points, counter]),
        bias=np.r_[experts.bias, -steepness * limit],
        typical=np.where(keeps_worst, usual.typical, bins.blank),
    )


def blank_refuser(n_columns: int) -> Experts:
    """One expert that fires on a row with any blank, to stand beside a model that takes none."""
    bins = Bins(np.arange(n_columns), np.arange(n_columns + 1), np.zeros(n_columns))
    points = np.zeros((bins.count, 1), np.int32)
    points[bins.blank] = 2 / UNIT
    return Experts(bins=bins, points=points, bias=np.array([-1.0]), width=n_columns)


class BlankRules(NamedTuple):
    """The parts of a model that say which flagged rows are unreadable."""

    counters: list[Experts]  # each fires on a row that lacks too many of its columns
    lenient: Tiers | None = None  # the model, if it read every blank as typical. None where that changes nothing
    worst_columns: Array | None = None  # those in which the model itself does not

    @classmethod
    def of(cls, scorer: Scorer) -> "BlankRules":
        if not isinstance(scorer, Tiers):
            return cls([])
        banks = {tier.name: tier.scorer for tier in scorer.tiers if isinstance(tier.scorer, Experts)}
        counters = [banks[NO_BLANKS]] if NO_BLANKS in banks else []
        hard = banks.get(HARD)
        if hard is None or hard.typical is None:
            return cls(counters)
        counters.append(replace(hard, points=hard.points[:, -1:].copy(), bias=hard.bias[-1:], typical=None))
        keeps_worst = hard.typical != hard.bins.blank
        if not keeps_worst.any():
            return cls(counters)
        points = hard.points[:, :-1].copy()
        points[hard.bins.blank] = points[hard.typical]
        lenient: dict[str, Scorer] = {HARD: replace(hard, points=points, bias=hard.bias[:-1], typical=None)}
        for tier in scorer.tiers:
            if tier.name == RISING and isinstance(tier.scorer, Forest):
                lenient[RISING] = _with_blanks_in(tier.scorer, hard.bins, hard.typical)
        tiers = tuple(replace(tier, scorer=lenient.get(tier.name, tier.scorer)) for tier in scorer.tiers)
        return cls(counters, replace(scorer, tiers=tiers), hard.bins.columns[keeps_worst])


def _with_blanks_in(forest: Forest, bins: Bins, chosen: Array) -> Forest:
    """The same trees, reading a blank as the lowest number of its column's `chosen` bin, unless that is the blank's."""
    lowest = np.full(bins.count, -np.inf)
    lowest[bins.above_cut] = np.nextafter(bins.cuts, np.inf)
    lowest[bins.blank] = np.nan
    stand_ins = np.full(forest.width, np.nan)
    stand_ins[bins.columns] = lowest[chosen]
    nodes = forest.nodes
    plain = np.flatnonzero((np.diff(nodes.first_cut) == 1) & ~np.isnan(stand_ins[nodes.column]))
    missing_right = nodes.missing_right.copy()
    missing_right[plain] = stand_ins[nodes.column[plain]] > nodes.cuts[nodes.first_cut[plain]]
    return replace(forest, nodes=nodes._replace(missing_right=missing_right))


def unreadable_cells(scorer: Scorer, X: Matrix) -> Array:
    """Mark the blank cells that make their rows unreadable. The shape is that of X, and all those rows are flagged."""
    marked = np.zeros(X.shape, bool)
    if not np.isnan(X.data if is_sparse(X) else X).any():
        return marked
    rules = BlankRules.of(scorer)
    for block in row_blocks(*X.shape) if rules.counters else ():
        rows = dense(X[block])
        with_blanks = np.flatnonzero(np.isnan(rows).any(axis=1))
        marked[block][with_blanks] = _cells_to_blame(scorer, rules, rows[with_blanks])
    return marked


def _cells_to_blame(scorer: Scorer, rules: BlankRules, rows: Array) -> Array:
    to_blame = np.zeros(rows.shape, bool)
    for counter in rules.counters:
        to_blame[:, counter.bins.columns] |= (counter.scores(rows) > 0)[:, None]
    if rules.lenient is not None:
        only_by_worst = (scorer.scores(rows) > 0) & ~rules.lenient.flags(rows)
        to_blame[:, rules.worst_columns] |= only_by_worst[:, None]
    return to_blame & np.isnan(rows)
