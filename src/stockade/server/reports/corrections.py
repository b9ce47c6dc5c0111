"""Users' reports of mistakes: two Maildirs, spam and ham, for the next training, and an index that applies them now."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, replace_atomically, sync_folder
from stockade.server.headers import with_spam_headers
from stockade.server.reports.copies import Sketch, sketch_of
from stockade.server.reports.report_index import IndexFile, Report, ReportIndex

LABELS = ("spam", "ham")
INDEX_NAME = ".index.sqlite"

NEAR = 0.65  # the likeness of a near copy
VERY_NEAR = 0.9  # the likeness needed when a busy reporter calls spam what the model is sure is ham
SURE_SCORE = 1.0
BUSY_REPORTS = 20  # with one label, within BUSY_SECONDS
BUSY_SECONDS = 30 * 24 * 3600
MAX_NEW_FEATURES = 60  # in a copy of ham: about thirty words
MAX_SCORE_RISE = 0.5  # likewise


class Corrections:
    """The Maildirs are the record, and the index can always be built again from them."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._index = IndexFile(self.folder / INDEX_NAME)

    def is_indexed(self) -> bool:
        return self._index.path.exists()

    def prepare(self) -> None:
        """Make the folder, and bring the index in line with whatever was added to it or deleted from it by hand."""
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
        with self._changing() as index:
            indexed = index.labels()
            files = {
                path.name.partition(":")[0]: (label, path)
                for label in LABELS
                for part in ("new", "cur")
                for path in (self.folder / label / part).glob("[!.]*")
            }
            for name in indexed.keys() - files.keys():
                index.remove(name)
            for name, (label, path) in files.items():
                if indexed.get(name) != label:
                    index.add(Report(name, label, "", path.stat().st_mtime, sketch_of(path.read_bytes())))

    def report(self, message: bytes, label: str, user: str) -> None:
        """A later word on a message replaces an earlier one, even if delivery has added headers since."""
        message = with_spam_headers(message, ())
        name = hashlib.sha256(message.replace(b"\r\n", b"\n").strip()).hexdigest()[:40]
        sketch = sketch_of(message)
        with self._changing() as index:
            target = self.folder / label / "new" / name
            if earlier := self._files(name):  # one rename, so that it is never under both labels or neither
                earlier[0].replace(target)
                sync_folder(target.parent)
            else:
                with replace_atomically(target, private=True) as file:
                    file.write(message)
            for path in self._files(name):
                if path != target:
                    _delete(path)
            index.add(Report(name, label, user, time.time(), sketch))
            self._remove(index, [other.name for other in index.same_as(sketch) if other.label != label])

    def withdraw(self, message: bytes) -> int:
        """Forget every report of this message. Gives how many there were."""
        sketch = sketch_of(with_spam_headers(message, ()))
        with self._changing() as index:
            return self._remove(index, [report.name for report in index.same_as(sketch)])

    def withdraw_user(self, user: str) -> int:
        with self._changing() as index:
            return self._remove(index, index.names_by(user))

    def tally(self) -> list[tuple[str, str, int]]:
        index = self._index.reading()
        return index.tally() if index else []

    def taught(self, message: bytes, score: float, score_of: Callable[[bytes], float]) -> str | None:
        """The label of the report that best covers a message, if any. `score` is what `score_of` gives it."""
        index = self._index.reading()
        if index is None or index.is_empty():
            return None
        sketch = sketch_of(message)
        ranked = [
            (report.sketch.identity == sketch.identity, sketch.likeness(report.sketch), report.time, report)
            for report in index.candidates(sketch)
        ]
        for same, likeness, _, report in sorted(ranked, key=lambda entry: entry[:3], reverse=True):
            if same:
                return report.label
            if likeness < NEAR:
                break
            contradiction = -score if report.label == "spam" else score
            if contradiction > SURE_SCORE and not _may_overrule_sure_model(index, report, sketch, likeness):
                continue
            if report.label == "spam" or self._adds_nothing_harmful(report, sketch, score, score_of):
                return report.label
        return None

    def _adds_nothing_harmful(
        self, report: Report, sketch: Sketch, score: float, score_of: Callable[[bytes], float]
    ) -> bool:
        """Whether a copy of ham may pass. Otherwise any spam could, padded with a message known to be reported."""
        if sketch.sender != report.sketch.sender or not set(sketch.payload) <= set(report.sketch.payload):
            return False
        if len(sketch.features) - sketch.n_shared(report.sketch) > MAX_NEW_FEATURES:
            return False
        try:
            return score <= score_of(self._files(report.name)[0].read_bytes()) + MAX_SCORE_RISE
        except (IndexError, FileNotFoundError):  # it is being withdrawn
            return False

    def _files(self, name: str) -> list[Path]:
        """A mail client that opens the Maildir moves a message to cur, and adds flags to its name."""
        new = [self.folder / label / "new" / name for label in LABELS]
        seen = [path for label in LABELS for path in (self.folder / label / "cur").iterdir()]
        return [path for path in new + seen if path.name.partition(":")[0] == name and path.exists()]

    def _remove(self, index: ReportIndex, names: list[str]) -> int:
        for name in names:
            for path in self._files(name):
                _delete(path)
            index.remove(name)
        return len(names)

    @contextmanager
    def _changing(self) -> Iterator[ReportIndex]:
        try:
            with self._index.changing() as index:
                yield index
        except OSError as error:
            raise StockadeError(f"Cannot change the reports in {self.folder}: {error.strerror}.") from None
        except sqlite3.OperationalError as error:
            raise StockadeError(f"Cannot change {self._index.path}: {error}.") from None
        except sqlite3.DatabaseError:
            raise StockadeError(f"{self._index.path} is damaged; delete it, and it will be built again.") from None


def _may_overrule_sure_model(index: ReportIndex, report: Report, sketch: Sketch, likeness: float) -> bool:
    """Most real mistakes lie near the threshold, so one far from it takes more to believe."""
    if sketch.parent not in (0, report.sketch.parent):  # a reply that quotes the report is no copy of it
        return False
    if index.n_recent(report.user, report.label, BUSY_SECONDS) <= BUSY_REPORTS:
        return True
    return report.label == "spam" and likeness >= VERY_NEAR


def _delete(path: Path) -> None:
    path.unlink(missing_ok=True)
    sync_folder(path.parent)
