"""A message's phrases, and those that much mail shares, such as a gateway's banner or a list's footer.

A phrase is a shown word or a pair of adjacent ones, as a 32-bit hash. A set of them is a sorted array.
"""

import random
from zlib import crc32

import numpy as np

from stockade.core.arrays import Array
from stockade.formats.mail.body_words import BodyWords
from stockade.formats.text.lexicon import strings_in

MAX_WORDS = 20_000
SAMPLED_MESSAGES = 3000
COMMON_SHARE = 0.01
LEAST_MESSAGES = 5  # that hold a common phrase
NO_PHRASES = np.empty(0, "<u4")

_PAIR_MIXER = np.uint32(0x9E3779B1)


def phrases_of(body: BodyWords) -> Array:
    """The phrases of the first `MAX_WORDS` words. Numbers and codes are left out, since copies differ in them."""
    lines = body.visible_lines
    hashes = np.fromiter(map(crc32, lines.split()), "<u4")
    is_letters = np.fromiter(map(str.isalpha, strings_in(lines)), bool, len(hashes))
    shown = body.sequence(min(body.n_shown, MAX_WORDS))
    words = hashes[shown[is_letters[shown]]]
    phrases = np.sort(np.concatenate([words, words[:-1] * _PAIR_MIXER + words[1:]]))
    return np.append(phrases[:1], phrases[1:][phrases[1:] != phrases[:-1]])  # np.unique is slower, and imports more


class CommonPhrases:
    """Finds the common phrases of a stream of messages, from an even sample of them."""

    def __init__(self) -> None:
        self._sample: list[Array] = []
        self._n_seen = 0
        self._random = random.Random(0)

    def add(self, phrases: Array) -> None:
        self._n_seen += 1
        if len(self._sample) < SAMPLED_MESSAGES:
            self._sample.append(phrases)
        elif (place := self._random.randrange(self._n_seen)) < SAMPLED_MESSAGES:
            self._sample[place] = phrases

    def found(self) -> Array:
        phrases, counts = np.unique(np.concatenate([NO_PHRASES, *self._sample]), return_counts=True)
        return phrases[counts >= max(LEAST_MESSAGES, COMMON_SHARE * len(self._sample))]
