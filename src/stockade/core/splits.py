"""Validation splits that keep equal rows on one side."""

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


def hold_out(fingerprints: Array, malicious: Array, share: float, seed: int) -> Array:
    """Mark about `share` of each class's distinct rows, with all their copies."""
    place = deal(fingerprints, malicious, seed)
    return np.floor((place + 1) * share + 1e-9) > np.floor(place * share + 1e-9)


def _ages(fingerprints: Array, malicious: Array, dates: Array, seed: int) -> Array:
    """The share of its class's distinct rows that are at least as recent as each row.

    Copies take their earliest date, the undated count as old, and ties fall at random.
    """
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    earliest, ages = np.full(len(first), np.inf), np.empty(len(first))
    np.minimum.at(earliest, group, np.nan_to_num(dates, nan=-np.inf))
    order = np.lexsort((deal(fingerprints, malicious, seed)[first], -earliest))
    for members in (order[malicious[first[order]]], order[~malicious[first[order]]]):
        ages[members] = np.arange(1, len(members) + 1) / len(members)
    return ages[group]


def hold_out_latest(fingerprints: Array, malicious: Array, dates: Array, share: float) -> Array:
    """Mark the latest `share` of each class."""
    return _ages(fingerprints, malicious, dates, 0) <= share + 1e-9


def periods(fingerprints: Array, malicious: Array, dates: Array, count: int, seed: int) -> Array:
    """Number each row by the stretch of time that it falls in, with each class cut into `count` equal ones."""
    return np.ceil(_ages(fingerprints, malicious, dates, seed) * count - 1e-9).astype(np.int64)
