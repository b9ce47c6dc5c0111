"""Recognising a reported message again, and its near copies.

A message's features are its words, its pairs of adjacent words, the hosts that it links to and its attachments.
Likeness is the share of two messages' features that both have. MinHash keys find the few reports worth comparing:
two messages share one of 32 keys of 4 minima with chance 1 - (1 - likeness^4)^32: 99.8% at 0.65 and 0.3% at 0.1.
"""

import hashlib
from typing import NamedTuple
from zlib import crc32

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.core.hashing import key_stream
from stockade.formats.documents.finding import Document
from stockade.formats.mail.content import Content, read_content
from stockade.formats.sniffing import looks_like_mail
from stockade.formats.text.lexicon import strings_in
from stockade.kinds.mail.trust.authentication import addresses
from stockade.server.headers import header_length

VERSION = 1  # of how a message becomes a sketch; an index of another version is built again
N_KEYS = 32
MINIMA_PER_KEY = 4
MIN_FEATURES = 9  # five words; a shorter message has exact copies only
MAX_WORDS = 20_000

_MULTIPLIERS = key_stream(b"minima", N_KEYS * MINIMA_PER_KEY).astype(np.uint32)[:, None]
_KEY_MIXERS = key_stream(b"keys", N_KEYS * MINIMA_PER_KEY).reshape(N_KEYS, MINIMA_PER_KEY)
_PAIR_MIXER = np.uint32(0x9E3779B1)
_NOTHING = np.empty(0, "<u4")


class Sketch(NamedTuple):
    """What is kept of a message to know it by. It holds hashes only."""

    identity: int  # of the sender, the subject and the body: what delivery does not change
    sender: int = 0
    parent: int = 0  # of the message that it replies to, if any
    features: Array = _NOTHING  # sorted and distinct
    payload: Array = _NOTHING  # the features that are links or attachments

    @property
    def keys(self) -> list[int]:
        """What to look the message up by."""
        if len(self.features) < MIN_FEATURES:
            return [self.identity]
        minima = (_MULTIPLIERS * self.features).min(axis=1).reshape(N_KEYS, MINIMA_PER_KEY)
        return [self.identity, *(minima * _KEY_MIXERS).sum(axis=1).view(np.int64).tolist()]

    def n_shared(self, other: "Sketch") -> int:
        return len(np.intersect1d(self.features, other.features, assume_unique=True))

    def likeness(self, other: "Sketch") -> float:
        shared = self.n_shared(other)
        return shared / max(1, len(self.features) + len(other.features) - shared)


def sketch_of(message: bytes) -> Sketch:
    body = message[header_length(message) :].replace(b"\r\n", b"\n").strip()
    try:
        content = read_content(Document("", message).read())
    except Unreadable:
        known_by = body if body and looks_like_mail(message) else message
        return Sketch(_digest(known_by))
    headers = content.mail.headers
    sender = _text_hash(" ".join(map(str, addresses(headers.get("from", "")))))
    subject = _text_hash(content.subject)
    parent = _text_hash(headers.get("in-reply-to") or headers.get("references", ""))
    wording = content.wording
    spellings = strings_in(wording.lines)
    sequence = wording.sequence()
    shown = sequence[: wording.n_shown]
    heading = f"{sender} {subject} {len(sequence)}\n"
    words = _letter_word_hashes(wording.visible_lines, spellings, shown[:MAX_WORDS])
    pairs = words[:-1] * _PAIR_MIXER + words[1:]
    payload = _payload(content, [spellings[number] for number in shown[MAX_WORDS:].tolist()])
    features = np.sort(np.concatenate([words, pairs, payload]))
    distinct = np.append(features[:1], features[1:][features[1:] != features[:-1]])
    return Sketch(_digest(heading.encode() + body), sender, parent, distinct, payload)


def _payload(content: Content, words_past_limit: list[str]) -> Array:
    """What a reader could be led to. Text past the limit counts here, so that nothing hides in it."""
    found = {crc32(f"link:{link.host}".encode(errors="replace")) for link in content.links}
    for part in content.mail.parts:
        if part.filename or not part.media_type.startswith("text/"):
            found.add(crc32(part.content()))
    if words_past_limit:
        found.add(crc32(" ".join(words_past_limit).encode(errors="replace")))
    return np.array(sorted(found), "<u4")


def _letter_word_hashes(lines: bytes, spellings: list[str], numbers: Array) -> Array:
    """Numbers and codes are left out, since they are what differs between the copies of a campaign."""
    hashes = np.fromiter(map(crc32, lines.split()), "<u4")
    is_letters = np.fromiter(map(str.isalpha, spellings), bool, len(hashes))
    return hashes[numbers[is_letters[numbers]]]


def _text_hash(text: str) -> int:
    """Zero for no text."""
    words = text.split()
    return _digest(" ".join(words).encode(errors="replace")) if words else 0


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)
