"""What a split needs to know of a message: which others it is a copy of, and when it was sent."""

import hashlib
import re

from stockade.formats.mail.content import Content
from stockade.formats.mail.received import seconds_of
from stockade.kinds.mail.trust.envelope import Envelope

_NOT_THE_THREAD = re.compile(r"^(?:\s*(?:re|fwd?)\s*:)+|[\W\d]+")


def fingerprint_of(content: Content) -> int:
    """Equal for copies of a mailing that differ only in their headers, or in words with digits."""
    words = sorted(filter(str.isalpha, content.body.lines.decode().split()))
    text = " ".join(words) if len(words) > 5 else " ".join([content.subject, *sorted(content.words)])
    return _hashed(text)


def identity_of(content: Content) -> int:
    """With the fingerprint, it tells one message filed twice from two that only share their words."""
    headers = content.mail.headers
    return _hashed(" ".join([headers.get("from", ""), headers.get("message-id", ""), content.subject.strip()]))


def sender_key(envelope: Envelope) -> int:
    """Equal for one sender's messages. Where the sender is not named, equal for one thread's or one series'."""
    return _hashed(envelope.mailbox or _NOT_THE_THREAD.sub("", envelope.subject.lower()))


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def date_of(content: Content) -> float:
    """In seconds since 1970; NaN if the message does not say."""
    return seconds_of(content.mail.headers.get("date", ""))
