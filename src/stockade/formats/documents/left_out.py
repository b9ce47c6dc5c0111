"""What was passed over in the user's mailboxes and folders, counted so that none of it goes in silence."""

from collections import Counter
from enum import Enum


class LeftOutReason(Enum):
    """Why something was left out. Each value is the note for it, given the count and the first example."""

    DELETED = "Deleted messages left out: {count:,}; the first is {first}."
    TRASH = "Messages in Gmail's trash left out: {count:,}. To read them, give {first}#Trash."
    OTHER_LABEL = "Messages left out by their Gmail labels: {count:,}."
    SUBFOLDER = "Maildir subfolders skipped: {count:,}; the first is {first}. To include one, give its path too."
    LINKED_FOLDER = "Links to folders skipped: {count:,}; the first is {first}. To include one, give its path too."
    APPLE_ATTACHMENTS = "Apple Mail's Attachments folders skipped: {count:,}; the first is {first}."
    OUTLOOK_MESSAGE = "Outlook .msg files skipped: {count:,}; the first is {first}. Convert them with msgconvert."
    OUTLOOK_STORE = "Outlook .pst or .ost files skipped: {count:,}; the first is {first}. Convert them with readpst."


class LeftOut:
    """A tally that the readers add to as they go. Take its `notes` once the documents have been read."""

    def __init__(self) -> None:
        self.counts = Counter[LeftOutReason]()
        self._first: dict[LeftOutReason, str] = {}

    def add(self, reason: LeftOutReason, source: str) -> None:
        self.counts[reason] += 1
        self._first.setdefault(reason, source)

    def notes(self) -> list[str]:
        return [reason.value.format(count=count, first=self._first[reason]) for reason, count in self.counts.items()]
