"""Texts as hashed runs of one to five characters. Saved models depend on the hash, so it is part of the format."""

from collections.abc import Iterator, Sequence

import numpy as np

from stockade.core.arrays import Array

BUCKET_BITS = 18
N_BUCKETS = 1 << BUCKET_BITS  # this number itself stands for a run that would cross the end of its text
LONGEST_RUN = 5
BLOCK_CHARACTERS = 1 << 15

_END = 0x110000  # past every character
_MULTIPLIER = np.uint32(0x9E3779B1)


def hashed_runs(texts: Sequence[str]) -> tuple[Array, Array]:
    """The bucket of each run, shape (LONGEST_RUN, places), and the first place of each text.

    A text has a space at both ends, so that a run can tell the start of a word from its middle.
    """
    joined = "".join([f" {text} \0" for text in texts]) + "\0" * LONGEST_RUN
    codes = np.frombuffer(joined.encode("utf-32-le", "replace"), np.uint32).copy()
    sizes = np.fromiter(map(len, texts), np.int64, len(texts)) + 3
    ends = np.cumsum(sizes)
    codes[ends - 1] = _END
    count = len(codes) - LONGEST_RUN
    buckets = np.empty((LONGEST_RUN, count), np.int32)
    hashes = np.ones(count, np.uint32)
    crosses = np.zeros(count, bool)
    for length in range(LONGEST_RUN):
        following = codes[length : length + count]
        hashes = (hashes ^ (hashes >> np.uint32(15)) ^ following) * _MULTIPLIER
        crosses |= following == _END
        buckets[length] = np.where(crosses, N_BUCKETS, hashes >> np.uint32(32 - BUCKET_BITS))
    return buckets, ends - sizes


def text_blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Runs of texts that are small enough for their hashes to stay in the processor's cache."""
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 3)
    starts = np.flatnonzero(np.diff(ends // BLOCK_CHARACTERS, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(texts)], strict=False):
        yield texts[start:stop]


def run_sums(texts: Sequence[str], *tables: Array) -> Array:
    """For each table of N_BUCKETS + 1 values, its sum over each text's runs. The shape is (tables, texts)."""
    sums = [np.empty((len(tables), 0))]
    for block in text_blocks(texts):
        buckets, starts = hashed_runs(block)
        sums.append(np.array([np.add.reduceat(table.take(buckets).sum(axis=0), starts) for table in tables]))
    return np.concatenate(sums, axis=1)
