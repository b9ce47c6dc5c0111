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
    """Where the mail is, and how much of it to believe."""

    maildirs: tuple[str, ...]  # patterns, which match one Maildir for each user
    trusted_spam: tuple[str, ...]  # mail that the admin has checked; it is measured on, and never trained on
    trusted_ham: tuple[str, ...]
    extra_spam: tuple[str, ...] = ()  # mail that is always trained on, whatever its age
    extra_ham: tuple[str, ...] = ()
    reports: str | None = None  # the folder that the daemon has as --learn
    spam_folders: tuple[str, ...] = ("Junk", "Spam")
    ham_folders: tuple[str, ...] = ("INBOX", "Archive*")
    days: int = 180
    latest_days: int = 7
    max_corrections: int = 25  # by each user
    max_messages: int = 50_000  # of each class, the latest
    max_fpr: float | None = None

    @classmethod
    def parse(cls, table: Mapping[str, Any], config: PathLike) -> Self:
        """Check the table. A relative path starts from the folder of `config`."""
        folder = Path(config).absolute().parent
        try:
            require_known(table, [setting.name for setting in fields(cls)])
            if missing := [name for name in _REQUIRED if not table.get(name)]:
                raise StockadeError(f"set {', '.join(missing)}; the manual's page on retraining has an example.")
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
