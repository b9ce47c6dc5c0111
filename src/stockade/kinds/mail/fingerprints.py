"""What a split needs to know of a message: which others it is a copy of, and when it was sent."""

import hashlib
import math
from email.utils import mktime_tz, parsedate_tz

from stockade.kinds.mail.reading.content import Content


def fingerprint_of(content: Content) -> int:
    """Equal for copies of a mailing that differ only in their headers, or in words with digits."""
    words = sorted(filter(str.isalpha, content.visible | content.hidden))
    text = " ".join(words) if len(words) > 5 else " ".join([content.subject, *sorted(content.words)])
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def date_of(content: Content) -> float:
    """In seconds since 1970; NaN if the message does not say."""
    try:
        parts = parsedate_tz(content.mail.headers.get("date", ""))
        return math.nan if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError, IndexError):
        return math.nan
