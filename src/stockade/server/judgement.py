"""A verdict in SpamAssassin's terms, which tell an attacker as little as they can."""

from typing import NamedTuple

REASONS = {
    "ALLOWED_SENDER": "The sender is on the allow list, and was authenticated",
    "ATTACHMENTS": "The attachments are like those of spam",
    "DENIED_SENDER": "The sender is on the deny list",
    "GTUBE": "It holds the standard test string for spam filters",
    "HIDDEN_TEXT": "Text is hidden from the reader",
    "LINKS": "The links are like those of spam",
    "PDF": "An attached PDF is like malicious ones",
    "PHISHING": "It shows the signs of phishing",
    "RESCUED_SENDER": "The recipient took mail from this sender out of Junk, and the sender was authenticated",
    "ROUTE": "It came by a route like those of spam",
    "SENDER": "The sender is like those of spam",
    "STRUCTURE": "It is put together as spam is",
    "SUBJECT": "The subject is like those of spam",
    "TAUGHT_HAM": "It, or a near copy, was reported as ham",
    "TAUGHT_SPAM": "It, or a near copy, was reported as spam",
    "UNREADABLE": "It could not be read",
    "WORDING": "The wording is like that of spam",
}


class Judgement(NamedTuple):
    """A verdict in points, with the names of its reasons."""

    spam: bool
    score: float
    threshold: float
    tests: tuple[str, ...]
    remark: str = ""
    unproven_sender: bool = False  # on the allow list, but not authenticated
    warnings: tuple[str, ...] = ()  # the signs of a message that is delivered all the same
    model_score: float = 0.0  # whatever overruled it
    account: str = ""  # the rule or report behind it; for the admin only, since it names users

    @property
    def verdict(self) -> str:
        if "UNREADABLE" in self.tests:
            return "unreadable"
        return "malicious" if self.spam else "benign"

    @property
    def test_list(self) -> str:
        return ",".join(self.tests) or "none"  # rspamd takes NONE for the name of a test

    @property
    def reasons(self) -> list[str]:
        """Plain ASCII lines: nothing from a message can start a line of its own."""
        lines = [f"{test}: {REASONS.get(test, 'It is like spam in this')}" for test in self.tests]
        if self.remark:
            lines.append(ascii(self.remark)[1:-1][:400])
        return lines + self._warning_header

    @property
    def _warning_header(self) -> list[str]:
        """It stands among the reasons too, since some mail servers pass on only those."""
        return [f"X-Spam-Warning: {', '.join(self.warnings)}"] if self.warnings else []

    @property
    def status_header(self) -> str:
        status = f"{'Yes' if self.spam else 'No'}, score={self.score:.1f} required={self.threshold:.1f}"
        warnings = f" warnings={','.join(self.warnings)}" if self.warnings else ""
        return f"X-Spam-Status: {status} tests={self.test_list} autolearn=no{warnings}"

    def headers(self) -> list[str]:
        fields = ["X-Spam-Flag: YES"] if self.spam else []  # spamass-milter takes any value for spam
        fields.append(self.status_header)
        fields.append(f"X-Spam-Level: {'*' * min(int(self.score), 50)}".rstrip())
        if reasons := self.reasons:
            fields.append(f"X-Spam-Report: {'; '.join(reasons)}")
        return fields + self._warning_header
