"""The shapes that an expert may give a column, if no edit is to take more from its score than the edit costs.

A bin's value is its own height, between 0 and the cost of an edit, plus a running sum of steps. A step rises at a cut
that no edit can pass downward, or falls at one that none can pass upward, so it may be of any size. Under a short
`max_change` there are no heights, and the steps that one edit can pass add up to its cost at most.
"""

from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.threats.limits import Limits
from stockade.models.experts.binning import Binned
from stockade.models.experts.bins import Bins

MAX_VALUE = 100.0  # for what no edit can take away; the cost of more edits than this is not worth pursuing
MAX_PACE = 3.0


class Shapes(NamedTuple):
    """Parameters, steps first and then heights. Each one's total is its own value plus the totals of its parents."""

    cap: Array  # each lies between 0 and this
    pace: Array  # its share of the learning rate
    parents: Array  # (parameters, 2), both earlier in the list; -1 for none
    zero: Array  # for a height, that of its column's bin for zero; for a step, -1
    smoothed: Array  # whether it is a height that should stay near the one before it
    of_bin: Array  # each bin's height; -1 for a bin that has none, because no row falls in it


def edit_costs(limits: Limits) -> Array:
    """What an attacker pays for each feature, with 1 for a typical edit. A group's features share its cost."""
    typical = np.median(limits.cost[limits.movable]) if limits.movable.any() else 1.0
    return np.where(limits.movable, np.minimum(limits.ungrouped().cost / typical, MAX_VALUE), MAX_VALUE)


def allowed_shapes(binned: Binned, limits: Limits) -> Shapes:
    bins = binned.bins
    cost = edit_costs(limits)[bins.columns]
    n_cuts = np.diff(bins.first_cut)
    falling, rising = _bins_passed(bins, limits)
    longest = np.maximum.reduceat(np.maximum(falling, rising), bins.first_cut[:-1])
    sloped = binned.ordered & limits.stepped[bins.columns] & (2 * longest <= n_cuts)

    def step_caps(passed: Array) -> Array:
        owner = bins.cut_owner
        caps = np.where(passed == 0, MAX_VALUE, np.where(sloped[owner], cost[owner] / np.maximum(passed, 1), 0.0))
        return np.where(binned.ordered[owner], caps, 0.0)

    rise_cap = step_caps(falling)
    fall_cap = step_caps(rising)
    rises = np.flatnonzero(rise_cap)
    falls = np.flatnonzero(fall_cap)[::-1]
    n_steps = len(rises) + len(falls)
    step_owner = bins.cut_owner[np.r_[rises, falls]]
    follows = (np.diff(step_owner, prepend=-1) == 0) & (np.arange(n_steps) != len(rises))
    step_parents = np.c_[np.where(follows, np.arange(n_steps) - 1, -1), np.full(n_steps, -1)]

    active = binned.seen | binned.ordered[bins.owner]
    active[bins.blank] = binned.seen[bins.blank]
    active[bins.zero] = True
    of_bin = np.where(active, n_steps + np.cumsum(active) - 1, -1)
    owner = bins.owner[active]
    smoothed = (binned.ordered & (n_cuts > 1))[bins.owner]
    smoothed[bins.first[:-1]] = False
    smoothed[bins.blank] = False

    cap = np.r_[rise_cap[rises], fall_cap[falls], np.where(sloped, 0.0, cost)[owner]]
    pace = np.minimum(cap, np.r_[n_cuts[step_owner] ** -0.5, np.clip(cost[owner], 0, MAX_PACE)])
    return Shapes(
        cap=cap.astype(np.float32),
        pace=pace.astype(np.float32),
        parents=np.r_[step_parents, _steps_under(bins, rises, falls)[active]],
        zero=np.r_[np.full(n_steps, -1), of_bin[bins.zero][owner]],
        smoothed=np.r_[np.zeros(n_steps, bool), smoothed[active]],
        of_bin=of_bin,
    )


def _bins_passed(bins: Bins, limits: Limits) -> tuple[Array, Array]:
    """For each cut, the most bins by which an edit that passes it can fall, and rise; 0 if none passes it."""
    feature = bins.columns[bins.cut_owner]
    whole = limits.integer[feature]
    just_below = np.where(whole, np.floor(bins.cuts), bins.cuts)
    just_above = np.where(whole, just_below + 1, np.nextafter(bins.cuts, np.inf))
    keys = bins.cut_owner + 1j * bins.cuts

    def cuts_under(ends: Array, possible: Array, otherwise: Array) -> Array:
        return np.where(possible, np.searchsorted(keys, bins.cut_owner + 1j * np.where(possible, ends, 0)), otherwise)

    cuts = np.arange(len(bins.cuts))
    low, high = limits.reach(just_above, feature)
    lowest = cuts_under(low, low <= high, cuts + 1)
    low, high = limits.reach(just_below, feature)
    highest = cuts_under(high, low <= high, cuts)
    return _longest_over(lowest, cuts + 1), _longest_over(cuts, highest)


def _longest_over(starts: Array, stops: Array) -> Array:
    """For each position, the length of the longest of these ranges that covers it."""
    lengths = np.maximum(stops - starts, 0)
    longest = np.zeros(len(starts), np.int64)
    for offset in range(lengths.max(initial=0)):
        covering = lengths > offset
        np.maximum.at(longest, starts[covering] + offset, lengths[covering])
    return longest


def _steps_under(bins: Bins, rises: Array, falls: Array) -> Array:
    """For each bin, the last rising and the last falling step that it stands on. A blank stands on all of them."""
    every = np.arange(bins.count)
    rise = np.searchsorted(bins.above_cut[rises], every, "right") - 1
    place = every.copy()
    place[bins.blank] = bins.first[:-1]
    fall = np.searchsorted(-bins.above_cut[falls], -place, "left") - 1
    # A step counts only within its own column. The appended owner is what -1 finds.
    own_rise = np.r_[bins.cut_owner[rises], -1][rise] == bins.owner
    own_fall = np.r_[bins.cut_owner[falls], -1][fall] == bins.owner
    return np.c_[np.where(own_rise, rise, -1), np.where(own_fall, len(rises) + fall, -1)]
