"""Mimicry: what is still caught when malicious rows copy a random benign row, beside default LightGBM."""

import numpy as np
from corpora import SECURITY_TABLES
from harness import heading, options, row
from tiered import percent, scored_tiers, split_of

from stockade.auditing.mimicry import mimicry_of
from stockade.models.tiers.thresholds import cut_for_rate

RATE = 0.01
COPIED = {"A tenth": 0.1, "A third": 1 / 3}
MODELS = ("Stockade", "LightGBM")


def still_caught(split):
    """For each share of the columns that is copied, and then for each model."""
    found = []
    for scored in (scored_tiers(split), split.plain):
        detector = scored.detector.with_threshold(cut_for_rate(scored.benign, RATE))
        target = detector.kind.target(detector, split.test)
        found.append(mimicry_of(target, target.actions, split.seed).by_share)
    return [by_share[share] for share in COPIED.values() for by_share in found]


if __name__ == "__main__":
    given = options(__doc__, splits=3)
    heading("Mimicry", "Table", *(f"{copied}: {model}" for copied in COPIED for model in MODELS))
    for name in SECURITY_TABLES:
        shares = [still_caught(split_of(given.data, name, seed)) for seed in range(given.splits)]
        row(name, *map(percent, np.mean(shares, axis=0)))
