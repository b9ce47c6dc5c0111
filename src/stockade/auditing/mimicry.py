"""Mimicry: an attacker who knows nothing of the model copies a benign row's values, as far as the rules allow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stockade.auditing.target import Target
from stockade.core.arrays import Array, dense, rows_of
from stockade.core.threats.actions import Actions

SHARES = (0.1, 1 / 3, 2 / 3, 1.0)  # of the edits
MOST_ROWS = 1000  # of each class
MOST_CELLS = 1 << 21
MOST_GROUPS = 100
MOST_COMPARED = 1000  # columns, in the search for correlated ones
CORRELATED = 0.7  # a rank correlation within each class
N_SETS = 3


@dataclass(frozen=True, eq=False)
class Mimicry:
    """The shares of malicious rows that are still caught after copying from a random benign row."""

    by_share: dict[float, float]  # after that share of all edits, drawn at random for each row
    by_group: dict[str, float]  # after the edit of one named group
    by_correlated: dict[tuple[str, ...], float]  # without groups: after copying one set of correlated columns


class _Pairs(NamedTuple):
    """Malicious rows, and what each becomes if it copies all that it may. Both have shape (rows, features)."""

    before: Array
    after: Array
    weights: Array | None


def mimicry_of(target: Target, actions: Actions, seed: int, weights: Array | None = None) -> Mimicry | None:
    """Run the attack on a sample of the malicious rows. None without benign rows to copy from."""
    if target.malicious.all() or not actions.movable.any():
        return None
    random = np.random.default_rng(seed)
    most = max(16, min(MOST_ROWS, MOST_CELLS // target.limits.n_features))
    attacked, donors = (
        random.permutation(np.flatnonzero(side))[:most] for side in (target.malicious, ~target.malicious)
    )
    before = dense(target.values[attacked])
    benign = dense(target.values[donors])
    after = target.limits.nearest(before, benign[random.integers(len(benign), size=len(before))])
    pairs = _Pairs(before, after, rows_of(weights, attacked))

    def caught(copied: Array) -> float:
        return _still_caught(target, pairs, copied | actions.free)

    groups = zip(actions.names[:MOST_GROUPS], actions.members, strict=False)
    sets = [] if actions.names else _correlated_sets(before, benign, actions.alone & ~target.columns.categorical)
    names = np.array(target.columns.names)
    # Each row makes its edits in an order of its own.
    turns = random.random((len(before), len(actions.names) + actions.alone.sum())).argsort(axis=1)
    return Mimicry(
        by_share={share: caught(_moved(actions, turns < round(share * turns.shape[1]))) for share in SHARES},
        by_group={name: caught(members) for name, members in groups},
        by_correlated={tuple(names[found].tolist()): caught(np.isin(np.arange(len(names)), found)) for found in sets},
    )


def _moved(actions: Actions, edits: Array) -> Array:
    """The features that each row's edits move. `edits` marks the groups, and then the features that stand alone."""
    moved = edits[:, : len(actions.names)] @ actions.members
    moved[:, actions.alone] = edits[:, len(actions.names) :]
    return moved


def _still_caught(target: Target, pairs: _Pairs, copied: Array) -> float:
    rows = np.where(copied, pairs.after, pairs.before)
    if target.valid:  # a copy that could not exist is not made
        rows = np.where(target.valid(rows)[:, None], rows, pairs.before)
    return float(np.average(target.flags(rows), weights=pairs.weights))


def _correlated_sets(malicious: Array, benign: Array, eligible: Array) -> list[Array]:
    """A few sets of columns, the largest first. Each is a column and those that rise and fall with it.

    Ranks are taken within each class, since any two columns that tell the classes apart go together overall.
    """
    ranks = np.vstack([_centred_ranks(rows[:, eligible]) for rows in (malicious, benign)])
    spread = np.linalg.norm(ranks, axis=0)
    compared = np.argsort(-spread, kind="stable")[: min(MOST_COMPARED, np.count_nonzero(spread))]
    scaled = ranks[:, compared] / spread[compared]
    # On few rows, some pairs correlate by chance.
    strength = np.abs(scaled.T @ scaled)
    strength[strength < max(CORRELATED, 4 / np.sqrt(len(ranks)))] = 0
    sets: list[Array] = []
    while len(sets) < N_SETS and len(strength):
        partners = np.flatnonzero(strength[strength.sum(axis=1).argmax()])
        if len(partners) < 2:
            break
        sets.append(np.sort(np.flatnonzero(eligible)[compared[partners]]))
        strength[partners] = strength[:, partners] = 0
    return sets


def _centred_ranks(rows: Array) -> Array:
    """Each cell's rank in its column, from -0.5 to 0.5. Equal cells share one, and a blank comes last."""
    ranks = np.empty(rows.shape, np.float32)
    for column, (cells, ordered) in enumerate(zip(rows.T, np.sort(rows, axis=0).T, strict=True)):
        ranks[:, column] = np.searchsorted(ordered, cells) + np.searchsorted(ordered, cells, "right") - len(rows)
    return ranks / (2 * len(rows))
