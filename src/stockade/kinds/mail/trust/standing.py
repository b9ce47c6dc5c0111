"""How far a site trusts one message's sender, for a mail server that overrules the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from stockade.formats.mail.authentication import Address, addresses, header_fields, sole_author
from stockade.formats.mail.mime.headers import MAX_HEADER_BYTES, Field
from stockade.kinds.mail.trust.address_lists import AddressList
from stockade.kinds.mail.trust.envelope import Envelope, Trace
from stockade.kinds.mail.trust.route import Arrival
from stockade.kinds.mail.trust.signs import FIRES_ABOVE, SIGNS
from stockade.kinds.mail.trust.site import Site, vouched_for

Listing = Literal["deny", "allow", "unproven"]

_BLANK_LINE = re.compile(rb"^\r?\n", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Standing:
    """A message's sender and signs. Each is worked out when it is asked for.

    The sender is read from the header alone, so the allow and deny lists apply to unreadable mail too.
    """

    site: Site
    message: bytes
    envelopes: Sequence[Envelope]  # the message's, if a model that reads signs has read it

    @cached_property
    def authors(self) -> tuple[Address, ...]:
        """Every address in From, unproven."""
        return tuple(address for value in self._from_fields for address in addresses(value))

    @cached_property
    def address(self) -> str | None:
        """The From address, if the site's own server proved it."""
        author = self._author
        return str(author) if author and vouched_for(author, self._arrival.proven_domains()) else None

    @cached_property
    def is_known(self) -> bool:
        """Whether it is from a colleague or a regular sender, and authenticated."""
        author = self._author
        return bool(author and self.site.knows(author) and self.site.authenticated(author, self._arrival))

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """The names of its signs, but for those that the admin has switched off."""
        signs = (sign for envelope in self.envelopes for sign in self.site.signs(envelope))
        return tuple(filter(self.site.weight_of, signs))

    @property
    def attachment_flags(self) -> bool:
        """Whether the signs in its attachments flag it by themselves."""
        attached = (sign for sign in self.warnings if SIGNS[sign].group == "ATTACHMENTS")
        return sum(SIGNS[sign].flagging_weight(self.site.weight_of(sign)) for sign in attached) > FIRES_ABOVE

    def listing(self, allow: AddressList, deny: AddressList) -> Listing | None:
        """Denial wins, and needs no proof of who sent the message. An allowed address without proof is "unproven"."""
        if deny and any(address in deny for address in self.authors):
            return "deny"
        author = self._author if allow else None
        if author is None or author not in allow:
            return None
        # An entry that asks for subdomains lets any part of that domain vouch for another.
        families = [pattern.lstrip("*") for pattern in allow.matches(author) if pattern.startswith((".", "*."))]
        for domain in self._arrival.proven_domains():
            if domain == author.domain or any(_vouches(domain, author.domain, family) for family in families):
                return "allow"
        return "unproven"

    @cached_property
    def _head(self) -> bytes:
        """The header block, or one byte more than its limit."""
        end = _BLANK_LINE.search(self.message, 0, MAX_HEADER_BYTES + 1)
        return self.message[: end.start() if end else MAX_HEADER_BYTES + 1]

    @cached_property
    def _fields(self) -> list[Field]:
        head = self._head.decode("utf-8-sig", "replace")
        return header_fields(head if "\n" in head.rstrip() else head.partition("\r\r")[0])

    @property
    def _from_fields(self) -> list[str]:
        return [value for name, value in self._fields if name == "from"]

    @cached_property
    def _author(self) -> Address | None:
        return sole_author(self._from_fields) if len(self._head) <= MAX_HEADER_BYTES else None

    @cached_property
    def _arrival(self) -> Arrival:
        return self.site.arrival(Trace.of(self._fields))


def _vouches(proven: str, claimed: str, family: str) -> bool:
    """A parent or a child may vouch, but not a sibling, which under a shared domain can be anyone's."""
    related = claimed.endswith(f".{proven}") or proven.endswith(f".{claimed}")
    return related and f".{proven}".endswith(family)
