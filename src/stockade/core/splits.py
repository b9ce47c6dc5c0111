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


def hold_out_latest(fingerprints: Array, malicious: Array, dates: Array, share: float) -> Array:
    """Mark the latest `share` of each class. Copies take their earliest date, and the undated count as old."""
    _, group = np.unique(fingerprints, return_inverse=True)
    earliest = np.full(group.max() + 1, np.inf)
    np.minimum.at(earliest, group, np.nan_to_num(dates, nan=-np.inf))
    held = np.zeros(len(earliest), bool)
    for side in (malicious, ~malicious):
        members = np.unique(group[side])
        held[members[np.argsort(-earliest[members], kind="stable")[: int(share * len(members) + 1e-9)]]] = True
    return held[group]
