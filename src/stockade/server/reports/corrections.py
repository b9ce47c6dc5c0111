"""The folder of reports: two Maildirs, spam and ham, and an index of them.

A file is named `DIGEST=USER`. Any other, such as one put there by hand, is the admin's report.
"""

import hashlib
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, replace_atomically, sync_folder
from stockade.server.headers import with_spam_headers
from stockade.server.reports.copies import sketch_of
from stockade.server.reports.index import VERSION, IndexFile, Report, ReportIndex
from stockade.server.reports.users import same_user, user_name

LABELS = ("spam", "ham")
INDEX_NAME = ".index.sqlite"

_USERS_FILE = re.compile(r"[0-9a-f]{40}=(.*)")


class Corrections:
    """Keeps reports. The Maildirs are the record, and the index can always be built again from them."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._index = IndexFile(self.folder / INDEX_NAME)

    @classmethod
    def existing(cls, folder: PathLike) -> "Corrections":
        """Open a folder that must be there already, so that a mistyped one is not taken for an empty one."""
        if not Path(folder, "spam").is_dir():
            raise StockadeError(f"{folder} holds no reports; name the folder that serve has as --learn.")
        return cls(folder)

    def index(self) -> ReportIndex | None:
        """The index to read, or None while there is no report."""
        index = self._index.reading()
        return None if index is None or index.is_empty() else index

    def ensure_index(self) -> None:
        """`prepare`, if that has not been done. Otherwise it needs only the right to read."""
        with self._plain_errors():
            if self._index.version() != VERSION:
                self.prepare()

    def prepare(self) -> None:
        """Make the folder, and bring the index in line with whatever was added to it or deleted from it by hand."""
        self._make_folders()
        with self._plain_errors():
            if self._index.version() == 1:
                self._put_users_into_names()
        with self._changing() as index:
            indexed = index.labels()
            files = self.files()
            for name in indexed.keys() - files.keys():
                index.remove(name)
            for name, path in files.items():
                label = path.parent.parent.name
                if indexed.get(name) != label:
                    index.add(Report(name, label, _user_in(name), path.stat().st_mtime, sketch_of(path.read_bytes())))

    def report(self, message: bytes, label: str, user: str | None) -> None:
        """Keep a user's report, or with None the admin's. It replaces that person's earlier word on the message."""
        message = with_spam_headers(message, ())
        user = None if user is None else user_name(user)
        name = _file_name(hashlib.sha256(message.replace(b"\r\n", b"\n").strip()).hexdigest()[:40], user)
        sketch = sketch_of(message)
        with self._changing() as index:
            target = self.folder / label / "new" / name
            if earlier := self._paths_of(name):  # one rename, so that it is never under both labels or neither
                earlier[0].replace(target)
                target.touch()
                sync_folder(target.parent)
            else:
                with replace_atomically(target, private=True) as file:
                    file.write(message)
            index.add(Report(name, label, user, time.time(), sketch))
            replaced = [report for report in index.same_as(sketch) if same_user(report.user, user)]
            self._remove(index, [report for report in replaced if report.name != name])

    def withdraw(self, message: bytes, user: str | None = None) -> int:
        """Forget one user's reports of this message, or everyone's. Gives how many there were."""
        sketch = sketch_of(with_spam_headers(message, ()))
        with self._changing() as index:
            reports = index.same_as(sketch)
            return self._remove(index, reports if user is None else _made_by(user, reports))

    def withdraw_user(self, user: str) -> int:
        with self._changing() as index:
            return self._remove(index, _made_by(user, index.since(0)))

    def files(self) -> dict[str, Path]:
        """The file of each report, by its name."""
        folders = (self.folder / label / part for label in LABELS for part in ("new", "cur"))
        return {_name_of(path): path for folder in folders for path in folder.glob("[!.]*")}

    def message_of(self, report: Report) -> bytes | None:
        """The reported message, or None if it is being withdrawn."""
        try:
            return self._paths_of(report.name)[0].read_bytes()
        except (IndexError, FileNotFoundError):
            return None

    def _make_folders(self) -> None:
        self.folder.mkdir(0o700, exist_ok=True)
        if os.name == "posix" and os.geteuid() == 0 and self.folder.stat().st_uid != 0:
            raise StockadeError(
                f"{self.folder} belongs to another user, who could not read what root writes; run this as that user."
            )
        for label in LABELS:
            for part in ("", "cur", "new", "tmp"):
                (self.folder / label / part).mkdir(0o700, exist_ok=True)
            sync_folder(self.folder / label)
        sync_folder(self.folder)
        sync_folder(self.folder.parent)

    def _put_users_into_names(self) -> None:
        """Upgrade a folder in which only the index knew who made each report, and when."""
        files = self.files()
        for name, user, when in self._index.reporters():
            if user and name in files:
                os.utime(files[name], (when, when))
                files[name].replace(files[name].with_name(_file_name(name, user_name(user))))

    def _paths_of(self, name: str) -> list[Path]:
        """A mail client that opens the Maildir moves a message to cur, and adds flags to its name."""
        new = [self.folder / label / "new" / name for label in LABELS]
        seen = [path for label in LABELS for path in (self.folder / label / "cur").iterdir()]
        return [path for path in new + seen if _name_of(path) == name and path.exists()]

    def _remove(self, index: ReportIndex, reports: list[Report]) -> int:
        for report in reports:
            for path in self._paths_of(report.name):
                path.unlink(missing_ok=True)
                sync_folder(path.parent)
            index.remove(report.name)
        return len(reports)

    @contextmanager
    def _changing(self) -> Iterator[ReportIndex]:
        with self._plain_errors(), self._index.changing() as index:
            yield index

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StockadeError(f"Cannot use the reports in {self.folder}: {error.strerror}.") from None
        except sqlite3.OperationalError as error:
            raise StockadeError(f"Cannot use {self._index.path}: {error}.") from None
        except sqlite3.DatabaseError:
            raise StockadeError(f"{self._index.path} is damaged; delete it, and it will be built again.") from None


def _made_by(user: str, reports: Iterable[Report]) -> list[Report]:
    name = user_name(user)
    return [report for report in reports if same_user(report.user, name)]


def _file_name(digest: str, user: str | None) -> str:
    return digest if user is None else f"{digest}={quote(user, safe='@')}"


def _user_in(name: str) -> str | None:
    match = _USERS_FILE.fullmatch(name)
    return unquote(match[1]) if match else None


def _name_of(path: Path) -> str:
    return path.name.partition(":")[0]
