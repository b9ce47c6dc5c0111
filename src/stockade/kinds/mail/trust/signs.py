"""Signs of phishing that have a weight of their own, since training mail seldom has an example to learn one from."""

from typing import NamedTuple

FIRES_ABOVE = 1.0  # the sum of weights at which the signs alone flag a message
STRONG = 1.5
WEAK = 0.6  # two of these flag a message
SLIGHT = 0.3


class Sign(NamedTuple):
    weight: float
    group: str  # its broad name in mail headers
    reason: str


# A reason names no stored sender: anyone who can send mail may get to read it.
SIGNS = {
    "trusted_name": Sign(STRONG, "SENDER", "the name of a colleague or a regular service, used from another domain"),
    "known_name": Sign(WEAK, "SENDER", "the name of a known sender, used from another domain"),
    "lookalike_domain": Sign(STRONG, "SENDER", "the sender's domain looks like a known one, and is not"),
    "similar_domain": Sign(WEAK, "SENDER", "the sender's domain has a known one's name in it"),
    "dmarc_failed": Sign(WEAK, "SENDER", "your server's DMARC check failed"),
    "forged_sender": Sign(WEAK, "SENDER", "the domain that failed DMARC is a known sender's"),
    "executable": Sign(STRONG, "ATTACHMENTS", "an attached program or script"),
    "double_ending": Sign(STRONG, "ATTACHMENTS", "an attachment whose name hides its real type"),
    "macros": Sign(STRONG, "ATTACHMENTS", "an attached document with macros"),
    "login_form": Sign(STRONG, "ATTACHMENTS", "an attached web page that asks for a password"),
    "pdf_script": Sign(WEAK, "ATTACHMENTS", "an attached PDF with a script"),
    "unreadable_pdf": Sign(SLIGHT, "ATTACHMENTS", "an attached PDF that cannot be opened"),
    "closed_archive": Sign(SLIGHT, "ATTACHMENTS", "an attached archive that cannot be opened"),
    "ambiguous_mime": Sign(SLIGHT, "STRUCTURE", "a structure that mail programs read in different ways"),
    "unexplained_bytes": Sign(SLIGHT, "STRUCTURE", "content that no mail program would show"),
    "direction_override": Sign(WEAK, "HIDDEN_TEXT", "text that is shown in reverse order"),
    "long_field": Sign(STRONG, "STRUCTURE", "a subject or a sender of thousands of characters"),
    "too_complex": Sign(WEAK, "STRUCTURE", "a layout too complex to be read in full"),
}
SIGN_TOKENS = tuple("sign:" + name for name in SIGNS)
