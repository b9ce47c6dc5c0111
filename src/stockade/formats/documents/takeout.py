"""Choosing the messages of a Google Takeout mbox by label: `All.mbox#Spam`, `All.mbox#Inbox,Sent`, `All.mbox#-Spam`."""

import csv
import os
from collections import Counter

from stockade.core.errors import StockadeError, quote_some
from stockade.formats.documents.left_out import LeftOutReason

_TRASH = frozenset({"trash", "bin"})
_SPAM = "spam"


def split_labels(path: str) -> tuple[str, list[str]]:
    """The file that a path names, and the labels after its `#`. A file that has `#` in its name comes first."""
    if "#" not in path or os.path.lexists(path):
        return path, []
    end = len(path)
    while (end := path.rfind("#", 0, end)) > 0:
        if os.path.isfile(path[:end]):  # noqa: PTH113  (it is False for a name that is too long)
            labels = next(csv.reader([path[end + 1 :]], skipinitialspace=True))
            return path[:end], [label.strip() for label in labels if label.strip()]
    return path, []


class LabelChoice:
    """Keeps the messages with any wanted label and no `-unwanted` one. The trash is kept only if it is wanted."""

    def __init__(self, path: str, labels: list[str]) -> None:
        self._path = path
        self._labels = labels
        self._wanted = {label.casefold() for label in labels if not label.startswith("-")}
        self._unwanted = {label[1:].casefold() for label in labels if label.startswith("-")}
        self._seen = Counter[str]()
        self._n_spam = 0
        self._n_others = 0

    def reason_to_skip(self, labels: list[str]) -> LeftOutReason | None:
        """Why a message with these labels is left out, or None if it is kept."""
        if not labels and not self._wanted:
            return None
        self._seen.update(labels)
        folded = {label.casefold() for label in labels}
        if folded & self._unwanted or (self._wanted and not folded & self._wanted):
            return LeftOutReason.OTHER_LABEL
        if folded & _TRASH and not self._wanted & _TRASH:
            return LeftOutReason.TRASH
        if _SPAM in folded:
            self._n_spam += 1
        elif folded:
            self._n_others += 1
        return None

    def require_known_labels(self) -> None:
        """Once all is read, raise if no message had a chosen label, which was then probably mistyped."""
        unknown = (self._wanted | self._unwanted) - {label.casefold() for label in self._seen}
        if unknown and not self._seen:
            raise StockadeError(f"{self._path} has no Gmail labels; give its path without the # and what follows.")
        if unknown:
            known = quote_some((label for label, _ in self._seen.most_common()), 12)
            raise StockadeError(
                f"No message in {self._path} has the label {quote_some(sorted(unknown))}; it has {known}."
            )

    def require_one_class(self) -> None:
        """Once all is read, raise if spam and other mail were both kept, as from a whole account."""
        if self._n_spam and self._n_others and not self._labels:
            raise StockadeError(
                f"{self._path} mixes {self._n_spam:,} messages labelled Spam with {self._n_others:,} others; "
                f"choose by label, as in '{self._path}#Spam' and '{self._path}#-Spam'."
            )
