"""The `[retrain]` table of the settings."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike
from stockade.server.settings import require_known

_REQUIRED = ("maildirs", "trusted_spam", "trusted_ham")
_PATHS = (*_REQUIRED, "extra_spam", "extra_ham")
_FOLDERS = ("spam_folders", "ham_folders")
_COUNTS = ("days", "latest_days", "max_corrections", "max_messages")


@dataclass(frozen=True)
class RetrainPlan:
    """Where the mail is, and how much of it to believe.

    Settings
    --------
    maildirs : Patterns that match one Maildir for each user, such as `"/var/vmail/*/*/Maildir"`.
    trusted_spam, trusted_ham : Mailboxes that you have checked yourself. Both models are measured on them, and their
        messages are never trained on, even those that also lie in a Maildir.
    extra_spam, extra_ham : Mailboxes that are always trained on, whatever their age, such as the first training mail.
    reports : The folder that the daemon is given as `--learn`.
    spam_folders : Each user's folders of spam; `*` is a wildcard.
    ham_folders : Each user's folders of wanted mail. No other folder is read, since it may be the trash.
    days : How far back to read, by each file's time, which IMAP servers keep as the time of its arrival.
    latest_days : A fifth of the mail of this many latest days is kept out of training, to compare the models on.
    max_corrections : The most corrections to believe from one user. The latest are kept.
    max_messages : The most messages of each class to train on. The latest are kept.
    max_fpr : The false-positive rate to aim at. Default: the one that the live model was trained for.
    """

    maildirs: tuple[str, ...]
    trusted_spam: tuple[str, ...]
    trusted_ham: tuple[str, ...]
    extra_spam: tuple[str, ...] = ()
    extra_ham: tuple[str, ...] = ()
    reports: str | None = None
    spam_folders: tuple[str, ...] = ("Junk", "Spam")
    ham_folders: tuple[str, ...] = ("INBOX", "Archive*")
    days: int = 180
    latest_days: int = 7
    max_corrections: int = 25
    max_messages: int = 50_000
    max_fpr: float | None = None

    @classmethod
    def parse(cls, table: Mapping[str, Any], config: PathLike) -> Self:
        """Check the table. A relative path starts from the folder of `config`."""
        folder = Path(config).absolute().parent
        try:
            require_known(table, [setting.name for setting in fields(cls)])
            if missing := [name for name in _REQUIRED if not table.get(name)]:
                raise StockadeError(f"set {', '.join(missing)}; docs/day-to-day.md has an example.")
            return cls(**{name: _checked(name, value, folder) for name, value in table.items()})
        except StockadeError as error:
            raise StockadeError(f"{config}: under [retrain], {error}") from None


def _checked(name: str, value: Any, folder: Path) -> Any:
    if name in _PATHS or name in _FOLDERS:
        entries = [value] if isinstance(value, str) else value
        if not isinstance(entries, list) or not all(isinstance(entry, str) and entry for entry in entries):
            raise StockadeError(f"{name} must be a list of names in quotes.")
        return tuple(entry if name in _FOLDERS else str(folder / Path(entry).expanduser()) for entry in entries)
    if name in _COUNTS:
        if type(value) is not int or value < 1:
            raise StockadeError(f"{name} must be a whole number above 0.")
        return value
    if name == "max_fpr":
        if type(value) is not float or not 0 < value < 1:
            raise StockadeError("max_fpr must be a share, such as 0.005.")
        return value
    if not isinstance(value, str):
        raise StockadeError(f"{name} must be one folder in quotes.")
    return str(folder / Path(value).expanduser())
