"""The allow and deny lists."""

from typing import Literal

from stockade.formats.mail.mime.message import MAX_HEADER_BYTES
from stockade.kinds.mail.trust.authentication import (
    addresses,
    header_fields,
    proven_domains,
    sole_author,
    trusted_results,
)
from stockade.server.headers import header_length
from stockade.server.settings import Settings

Listing = Literal["deny", "allow", "unproven"]


def listed(message: bytes, settings: Settings) -> Listing | None:
    """Denial wins, and needs no proof of who sent the message. An allowed address without proof is "unproven"."""
    if not (settings.allow or settings.deny):
        return None
    length = header_length(message)
    head = message[: min(length, MAX_HEADER_BYTES)].decode("utf-8-sig", "replace")
    fields = header_fields(head if "\n" in head.rstrip() else head.partition("\r\r")[0])
    authors = {address for name, value in fields if name == "from" for address in addresses(value)}
    if any(any(settings.denied.matches(address)) for address in authors):
        return "deny"
    author = sole_author(fields) if settings.allow and length <= MAX_HEADER_BYTES else None
    patterns = list(settings.allowed.matches(author)) if author else []
    if not author or not patterns:
        return None
    server = settings.authserv_id or ""
    results = trusted_results(fields, server, settings.trusted_relays, below_received=settings.results_below_received)
    # An entry that asks for subdomains lets any part of that domain vouch for another.
    families = tuple(pattern.lstrip("*") for pattern in patterns if pattern.startswith((".", "*.")))
    for domain in proven_domains(results):
        if domain == author.domain or any(_vouches(domain, author.domain, family) for family in families):
            return "allow"
    return "unproven"


def _vouches(proven: str, claimed: str, family: str) -> bool:
    """A parent or a child may vouch, but not a sibling, which under a shared domain can be anyone's."""
    related = claimed.endswith(f".{proven}") or proven.endswith(f".{claimed}")
    return related and f".{proven}".endswith(family)
