"""Recognising a reported message again, and its near copies.

Likeness is the share of two messages' phrases that both have, leaving out those that are common in ham.
MinHash keys find the few reports worth comparing: two messages share one of 32 keys of 4 minima with chance
1 - (1 - likeness^4)^32, which is 99.8% at 0.65 and 0.3% at 0.1.
"""

import hashlib
from typing import NamedTuple
from zlib import crc32

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import Unreadable
from stockade.core.hashing import key_stream
from stockade.formats.documents.finding import Document
from stockade.formats.mail.authentication import addresses
from stockade.formats.mail.content import Content, read_content
from stockade.formats.mail.links import domain_of
from stockade.formats.mail.phrases import MAX_WORDS, NO_PHRASES, phrases_of
from stockade.formats.sniffing import looks_like_mail
from stockade.server.headers import header_length

N_KEYS = 32
MINIMA_PER_KEY = 4
MIN_PHRASES = 9  # five words; a shorter message has exact copies only

_MULTIPLIERS = key_stream(b"minima", N_KEYS * MINIMA_PER_KEY).astype(np.uint32)[:, None]
_KEY_MIXERS = key_stream(b"keys", N_KEYS * MINIMA_PER_KEY).reshape(N_KEYS, MINIMA_PER_KEY)


class Sketch(NamedTuple):
    """What is kept of a message to know it by. It holds hashes only, and zero where the message has no such thing."""

    identity: int  # of the sender, the subject and the body: what delivery does not change
    sender: int = 0
    parent: int = 0  # the message that it replies to
    linked_domains: int = 0  # all of them together
    phrases: Array = NO_PHRASES
    payload: Array = NO_PHRASES  # each linked host and each attachment

    def lookup_keys(self, common: Array = NO_PHRASES) -> list[int]:
        """What to look the message up by. A key made only of `common` phrases would find every mail with a banner."""
        if len(self.phrases) < MIN_PHRASES:
            return [self.identity]
        least = self.phrases[(_MULTIPLIERS * self.phrases).argmin(axis=1)].reshape(N_KEYS, MINIMA_PER_KEY)
        keys = (least * _KEY_MIXERS).sum(axis=1).view(np.int64)
        return [self.identity, *keys[~_among(least, common).all(axis=1)].tolist()]

    def n_new_phrases(self, other: "Sketch") -> int:
        """How many of its phrases the other message lacks."""
        return int((~_among(self.phrases, other.phrases)).sum())

    def likeness(self, other: "Sketch", common: Array = NO_PHRASES) -> float:
        """From 0 to 1. It is 0 if either message has hardly any phrases but the `common` ones."""
        first, second = (phrases[~_among(phrases, common)] for phrases in (self.phrases, other.phrases))
        if min(len(first), len(second)) < MIN_PHRASES:
            return 0.0
        n_shared = int(_among(first, second).sum())
        return n_shared / (len(first) + len(second) - n_shared)


def sketch_of(message: bytes) -> Sketch:
    body = message[header_length(message) :].replace(b"\r\n", b"\n").strip()
    try:
        content = read_content(Document("", message).read())
    except Unreadable:
        known_by = body if body and looks_like_mail(message) else message
        return Sketch(_digest(known_by))
    headers = content.mail.headers
    sender = _text_hash(" ".join(map(str, addresses(headers.get("from", "")))))
    # Under other MIME headers the same bytes can show another text, so the number of words is part of the identity.
    heading = f"{sender} {_text_hash(content.subject)} {len(content.body.sequence())}\n"
    return Sketch(
        identity=_digest(heading.encode() + body),
        sender=sender,
        parent=_text_hash(headers.get("in-reply-to") or headers.get("references", "")),
        linked_domains=_text_hash(" ".join(sorted({domain_of(link.host) for link in content.links}))),
        phrases=phrases_of(content.body),
        payload=_payload(content),
    )


def _payload(content: Content) -> Array:
    """What a reader could be led to. Text too far on to have phrases counts here, so that nothing hides in it."""
    found = {crc32(f"link:{link.host}".encode(errors="replace")) for link in content.links}
    for part in content.mail.parts:
        if part.filename or not part.media_type.startswith("text/"):
            found.add(crc32(part.content()))
    if content.body.n_shown > MAX_WORDS:
        found.add(crc32(" ".join(content.words[MAX_WORDS:]).encode(errors="replace")))
    return np.array(sorted(found), "<u4")


def _among(values: Array, ordered: Array) -> Array:
    """`np.isin` for a sorted second array, at a fraction of its cost."""
    if not len(ordered):
        return np.zeros(values.shape, bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def _text_hash(text: str) -> int:
    words = text.split()
    return _digest(" ".join(words).encode(errors="replace")) if words else 0


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)
