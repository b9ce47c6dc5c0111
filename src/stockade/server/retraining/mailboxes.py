"""Finding users' mail, and their reports, within a window of dates."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from stockade.core.errors import StockadeError
from stockade.core.notes import audience
from stockade.formats.documents.folders import Unlisted, files_in
from stockade.formats.documents.left_out import LeftOut
from stockade.server.reports.corrections import Corrections
from stockade.server.retraining.plan import RetrainPlan

_READ = re.compile(r"[:;!]2,[A-Z]*[FPRS]")  # flagged, passed on, replied to or seen


class Filed(NamedTuple):
    """One message, and the class that its folder or its report gives it."""

    path: str
    is_spam: bool
    time: float  # of its arrival, or of the report
    owner: str | None  # a Maildir's path, or a reporter's name; None is the admin
    is_read: bool = True
    is_report: bool = False


def filed_mail(plan: RetrainPlan, since: float) -> list[Filed]:
    """The mail of every user's Maildir, the latest first, up to the plan's limit for each class."""
    matches = {path for pattern in plan.maildirs for path in glob.glob(pattern)}  # noqa: PTH207  (they are absolute)
    maildirs = sorted(path for path in matches if _folders(Path(path)))
    if not maildirs:
        raise StockadeError(f"No Maildir that this user may read matches {', '.join(plan.maildirs)}.")
    mail = [filed for maildir in maildirs for filed in _in_maildir(maildir, plan) if filed.time >= since]
    mail.sort(key=lambda filed: filed.time, reverse=True)
    spam = [filed for filed in mail if filed.is_spam]
    ham = [filed for filed in mail if not filed.is_spam]
    audience().status(f"{len(maildirs):,} Maildirs hold {len(mail):,} messages of the last {plan.days} days.")
    return spam[: plan.max_messages] + ham[: plan.max_messages]


def reported_mail(folder: str, since: float) -> list[Filed]:
    corrections = Corrections.existing(folder)
    corrections.ensure_index()
    index = corrections.index()
    files = corrections.files()
    return [
        Filed(str(files[report.name]), report.label == "spam", report.time, report.user, is_report=True)
        for report in (index.since(since) if index else [])
        if report.name in files
    ]


def _in_maildir(maildir: str, plan: RetrainPlan) -> Iterator[Filed]:
    for name, folder in _folders(Path(maildir)):
        is_spam = _is_among(name, plan.spam_folders)
        if not is_spam and not _is_among(name, plan.ham_folders):
            continue
        for entry in files_in(str(folder), LeftOut()):
            if isinstance(entry, Unlisted):
                audience().notes([f"Left out {entry.path}: {entry.problem}."])
            elif (arrival := _arrival(entry[0])) is not None:
                yield Filed(entry[0], is_spam, arrival, maildir, is_read=bool(_READ.search(Path(entry[0]).name)))


def _folders(maildir: Path) -> list[tuple[str, Path]]:
    """Each folder's name and path, whether subfolders are kept as `.Junk`, `.INBOX.Junk` or `Junk`."""
    found = []
    for messages in sorted([*maildir.glob("cur"), *maildir.glob("*/cur")]):
        folder = messages.parent
        if folder == maildir:
            found.append(("INBOX", folder))
        elif not folder.is_symlink():  # a user's link must not lead into somebody else's mail
            found.append((folder.name.removeprefix(".").removeprefix("INBOX."), folder))
    return found


def _is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _arrival(path: str) -> float | None:
    """IMAP servers keep it as the file's time, which no sender can choose. None for a link, or a file that has gone."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_mtime if stat.S_ISREG(status.st_mode) else None
