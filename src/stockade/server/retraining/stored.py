"""What the header of a stored message tells a retraining."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from stockade.core.errors import Unreadable
from stockade.formats.documents.finding import Document
from stockade.formats.mail.authentication import addresses
from stockade.formats.mail.mime.message import parse_mail
from stockade.server.headers import header_length

# Wanted mail that nobody writes by hand is seldom missed when it is flagged, and so seldom rescued.
BOUNCES = "bounces"
LISTS = "list posts"
NOTICES = "receipts and notices"
OTHER = "other ham"
CATEGORIES = (BOUNCES, NOTICES, LISTS, OTHER)

_BOUNCER = re.compile(r"(?:mailer-daemon|postmaster)(?:@|$)")
_LIST_FIELDS = ("list-post", "mailing-list", "x-mailing-list", "x-beenthere")  # newsletters use List-Id too
_ROBOT = re.compile(r"(?:no|do.?not).?reply|notif|alert|billing|receipt|invoice|orders?@")
_NOTICE_SUBJECT = re.compile(
    r"\b(?:receipt|invoice|your (?:order|booking|payment)|password|(?:verification|security|sign-in) code)\b",
    re.IGNORECASE,
)
_VERDICT_FIELDS = ("x-spam-flag", "x-spam", "x-spam-status")


class Stored(NamedTuple):
    """The facts of one stored message."""

    identity: int  # the same in a mailbox and among the reports
    sender: str
    category: str  # which of `CATEGORIES` it falls in, if it is ham
    was_flagged: bool | None  # on delivery; None if no filter has left its verdict


def stored_facts(document: Document) -> Stored | None:
    """None if the message cannot be read."""
    try:
        message = document.read()
        mail = parse_mail(message)
    except Unreadable:
        return None
    headers = dict(reversed(mail.fields))  # the topmost of each name, which is the latest
    sender = " ".join(map(str, addresses(headers.get("from", ""))))
    body = message[header_length(message) :].replace(b"\r\n", b"\n").strip()
    heading = f"{sender} {headers.get('message-id', '').strip()}\n".encode(errors="replace")
    verdicts = [headers[name].strip().lower().startswith("yes") for name in _VERDICT_FIELDS if name in headers]
    return Stored(
        identity=int.from_bytes(hashlib.sha256(heading + body).digest()[:8]),
        sender=sender,
        category=_category(headers, sender, mail.header("subject")),
        was_flagged=any(verdicts) if verdicts else None,
    )


def _category(headers: Mapping[str, str], sender: str, subject: str) -> str:
    is_report = headers.get("content-type", "").strip().lower().startswith("multipart/report")
    if is_report or _BOUNCER.match(sender) or headers.get("return-path", "").strip() == "<>":
        return BOUNCES
    if any(name in headers for name in _LIST_FIELDS):
        return LISTS
    is_automatic = headers.get("auto-submitted", "no").strip().lower() != "no"
    if is_automatic or _ROBOT.search(sender.partition("@")[0] + "@") or _NOTICE_SUBJECT.search(subject[:300]):
        return NOTICES
    return OTHER
