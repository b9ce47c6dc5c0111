"""Signs of phishing. Their weights are set and not learned, since training mail seldom has an example of one.

Every sign adds its weight to the model's guard. Those that can flag a message are also summed on their own, and flag
it above `FIRES_ABOVE`. The others only warn, since ordinary mail shows them too.
"""

from collections.abc import Mapping
from typing import NamedTuple

FIRES_ABOVE = 1.0
STRONG = 1.5
WEAK = 0.6  # two of these flag a message
SLIGHT = 0.3
WARNING = 0.4
HINT = 0.2


class Sign(NamedTuple):
    weight: float
    group: str  # its broad name in mail headers
    reason: str
    only_warns: bool = False

    def flagging_weight(self, weight: float) -> float:
        """What it counts for among the signs alone. An admin's weight that is high enough makes any sign flag."""
        return 0.0 if self.only_warns and weight <= FIRES_ABOVE else weight


def _warning(weight: float, group: str, reason: str) -> Sign:
    return Sign(weight, group, reason, only_warns=True)


# A reason names no stored sender: anyone who can send mail may get to read it.
SIGNS = {
    "protected_name": Sign(STRONG, "SENDER", "a protected name, used from an address that may not use it"),
    "impersonation": Sign(STRONG, "SENDER", "a known name on a domain that looks like a known one"),
    "lookalike_domain": Sign(STRONG, "SENDER", "the sender's domain is a known one in look-alike letters"),
    "own_domain_forged": Sign(STRONG, "SENDER", "it claims one of your own domains, and failed DMARC"),
    "trusted_name": _warning(WARNING, "SENDER", "the name of a colleague or a regular service, from another address"),
    "titled_name": _warning(WARNING, "SENDER", "a colleague's or a service's name with a title, from another address"),
    "known_name": _warning(HINT, "SENDER", "the name of a known sender, from another address"),
    "near_domain": _warning(WARNING, "SENDER", "the sender's domain is one letter from a known one"),
    "similar_domain": _warning(HINT, "SENDER", "the sender's domain has a known one's name in it"),
    "dmarc_failed": _warning(WARNING, "SENDER", "your server's DMARC check failed"),
    "forged_sender": _warning(HINT, "SENDER", "the domain that failed DMARC is a known sender's"),
    "executable": Sign(STRONG, "ATTACHMENTS", "an attached program or launcher"),
    "script": Sign(STRONG, "ATTACHMENTS", "an attached script"),
    "double_ending": Sign(STRONG, "ATTACHMENTS", "an attachment whose name hides its real type"),
    "macros": Sign(STRONG, "ATTACHMENTS", "an attached document with macros"),
    "login_form": Sign(STRONG, "ATTACHMENTS", "an attached web page that asks for a password"),
    "pdf_script": Sign(WEAK, "ATTACHMENTS", "an attached PDF with a script"),
    "known_script": _warning(WARNING, "ATTACHMENTS", "an attached script, from a known sender"),
    "known_macros": _warning(WARNING, "ATTACHMENTS", "an attached document with macros, from a known sender"),
    "source_code": _warning(WARNING, "ATTACHMENTS", "scripts or libraries in an attached archive of software"),
    "own_form": _warning(WARNING, "ATTACHMENTS", "an attached web page that sends a password to the sender's domain"),
    "excepted": _warning(WARNING, "SENDER", "a sign of phishing that this sender's wanted mail has shown before"),
    "ambiguous_mime": Sign(SLIGHT, "STRUCTURE", "a structure that mail programs read in different ways"),
    "unexplained_bytes": Sign(SLIGHT, "STRUCTURE", "content that no mail program would show"),
    "direction_override": Sign(WEAK, "HIDDEN_TEXT", "text that is shown in reverse order"),
    # Reaching one of the reader's limits never flags a message by itself.
    "unreadable_pdf": _warning(SLIGHT, "ATTACHMENTS", "an attached PDF that cannot be opened"),
    "closed_archive": _warning(SLIGHT, "ATTACHMENTS", "an attached archive that cannot be opened"),
    "long_field": _warning(WEAK, "STRUCTURE", "a subject or a sender of thousands of characters"),
    "too_complex": _warning(WEAK, "STRUCTURE", "a layout too complex to be read in full"),
}
FROM_KNOWN_SENDER = {"script": "known_script", "macros": "known_macros"}
# A model of format 2 has no column for these, and took each for another sign.
IN_FORMAT_2 = {
    "near_domain": "lookalike_domain",
    "script": "executable",
    "known_script": "executable",
    "known_macros": "macros",
    "own_form": "login_form",
}


def sign_token(name: str) -> str:
    return "sign:" + name


def _tokens(*names: str) -> tuple[str, ...]:
    return tuple(map(sign_token, names))


SIGN_TOKENS = _tokens(*SIGNS)
# What an attacker's edits can take away. A name can be made to hide its address, which is then not authenticated.
MOVED_BY_NAME = _tokens(
    *("protected_name", "impersonation", "trusted_name", "titled_name", "known_name"),
    *("known_script", "known_macros", "own_form", "excepted"),
)
MOVED_BY_FORGING = _tokens(*(name for name, sign in SIGNS.items() if sign.group == "SENDER"))


def sign_weights(given: Mapping[str, float] | None = None) -> dict[str, float]:
    """What each sign's token adds to the guard. `given` holds an admin's weights, by the signs' names."""
    return {sign_token(name): (given or {}).get(name, sign.weight) for name, sign in SIGNS.items()}


def flagging_weights(given: Mapping[str, float] | None = None) -> dict[str, float]:
    """What each sign's token adds to the sum of the signs alone."""
    weights = sign_weights(given).items()
    return {token: sign.flagging_weight(weight) for sign, (token, weight) in zip(SIGNS.values(), weights, strict=True)}
