"""Validation splits that keep equal rows on one side."""

import heapq

import numpy as np

from stockade.core.arrays import Array
from stockade.core.hashing import mix


def shuffled(fingerprints: Array, seed: int) -> Array:
    """A random order that depends on the rows' contents and the seed, not on their positions."""
    return np.argsort(mix(fingerprints ^ mix(np.array([seed + 1], np.uint64))), kind="stable")


def deal(fingerprints: Array, malicious: Array, seed: int) -> Array:
    """Give each row its place in a shuffled list of its class's distinct rows. Equal rows share a place."""
    distinct, group = np.unique(fingerprints, return_inverse=True)
    mostly_malicious = np.bincount(group, np.where(malicious, 1, -1)) >= 0
    order = shuffled(distinct, seed)
    place = np.empty(len(distinct), np.int64)
    for members in (order[mostly_malicious[order]], order[~mostly_malicious[order]]):
        place[members] = np.arange(len(members))
    return place[group]


def balanced_folds(keys: Array, malicious: Array, count: int, seed: int) -> Array:
    """Each row's fold, with equal keys in one. In each class, the largest group left goes to the emptiest fold."""
    _, first, group, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    mostly_malicious = np.bincount(group, np.where(malicious, 1, -1)) >= 0
    order = np.lexsort((deal(keys, malicious, seed)[first], -sizes))
    fold_of_group = np.empty(len(sizes), np.int64)
    for members in (order[mostly_malicious[order]], order[~mostly_malicious[order]]):
        loads = [(0, fold) for fold in range(count)]
        for member, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            load, fold = loads[0]
            heapq.heapreplace(loads, (load + size, fold))
            fold_of_group[member] = fold
    return fold_of_group[group]


def hold_out(fingerprints: Array, malicious: Array, share: float, seed: int) -> Array:
    """Mark about `share` of each class's distinct rows, with all their copies."""
    place = deal(fingerprints, malicious, seed)
    return np.floor((place + 1) * share + 1e-9) > np.floor(place * share + 1e-9)


def hold_out_groups(groups: Array, share: float, seed: int) -> Array:
    """Mark whole groups, at least one, that hold about `share` of the rows."""
    distinct, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = shuffled(distinct, seed)
    count = 1 + np.abs(np.cumsum(sizes[order]) - share * len(groups)).argmin()
    return np.isin(group, order[:count])


def joined_keys(groups: Array, fingerprints: Array) -> Array:
    """Keys that keep both groups and copies together; or the groups alone, where copies would chain them into one."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    distinct, group = np.unique(groups, return_inverse=True)
    copy = len(distinct) + np.unique(fingerprints, return_inverse=True)[1]
    links = sparse.coo_array((np.ones(len(group), bool), (group, copy)), shape=(copy.max() + 1,) * 2)
    component = connected_components(links, directed=False)[1][group]
    if np.bincount(component).max() > max(np.bincount(group).max(), len(group) / 10):
        return groups
    least = np.full(component.max() + 1, groups.max())
    np.minimum.at(least, component, groups)
    return least[component]


def _earliest(group: Array, dates: Array) -> Array:
    """The first date of each group. The undated count as old."""
    earliest = np.full(group.max() + 1, np.inf)
    np.minimum.at(earliest, group, np.where(np.isnan(dates), -np.inf, dates))
    return earliest


def hold_out_after(fingerprints: Array, dates: Array, share: float) -> Array:
    """Mark the rows from one moment on, about `share` of all. Copies take their earliest date."""
    group = np.unique(fingerprints, return_inverse=True)[1]
    earliest = _earliest(group, dates)[group]
    moments, counts = np.unique(earliest, return_counts=True)
    from_then_on = np.cumsum(counts[::-1])[::-1]
    return earliest >= moments[np.abs(from_then_on - share * len(dates)).argmin()]


def _ages(fingerprints: Array, malicious: Array, dates: Array) -> Array:
    """The share of its class's distinct rows that are at least as recent as each row.

    Copies take their earliest date, the undated count as old, and ties fall at random.
    """
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    earliest = _earliest(group, dates)
    ages = np.empty(len(first))
    order = np.lexsort((deal(fingerprints, malicious, 0)[first], -earliest))
    for members in (order[malicious[first[order]]], order[~malicious[first[order]]]):
        ages[members] = np.arange(1, len(members) + 1) / len(members)
    return ages[group]


def hold_out_latest(fingerprints: Array, malicious: Array, dates: Array, share: float) -> Array:
    """Mark the latest `share` of each class."""
    return _ages(fingerprints, malicious, dates) <= share + 1e-9
