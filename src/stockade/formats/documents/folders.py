"""The files of a folder or a Maildir that may hold a message or a PDF."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stockade.core.errors import StockadeError
from stockade.formats.documents.left_out import LeftOut, LeftOutReason

DBOX_ADVICE = "in Dovecot's mdbox or sdbox format; copy the mail out with `doveadm backup -u USER maildir:FOLDER`"

_DBOX_NAMES = frozenset(("dbox-Mails", "dbox-alt-root", "dovecot.map.index.log"))
_MAIL_FOLDERS = ("cur", "new")
_TRASHED = re.compile(r"[:;!]2,[A-Z]*T[A-Za-z]*$")  # where a colon is not allowed, one of the others stands in

# What mail programs and file managers keep beside mail.
_HOUSEKEEPING_ENDINGS = (".msf", ".lock")
_HOUSEKEEPING_STARTS = ("dovecot.index", "dovecot.list.index", "dovecot.mailbox.log", "dovecot-uid")
_HOUSEKEEPING_NAMES = frozenset(
    "msgFilterRules.dat popstate.dat filterlog.html junklog.html table_of_contents Info.plist".split()
    + "Thumbs.db desktop.ini".split()
)


class Unlisted(NamedTuple):
    """A folder that could not be listed."""

    path: str
    problem: str


def is_in_maildir(path: str) -> bool:
    """Whether a file is in a Maildir, where it is one message whatever it contains."""
    return _is_mail_folder(Path(path).absolute().parent)


def files_in(folder: str, left_out: LeftOut) -> Iterator[tuple[str, bool] | Unlisted]:
    """Each file at any depth, in order of name, and whether it is in a Maildir.

    A Maildir gives only its own mail: its subfolders, such as .Junk, may be of the other class.
    """
    pending = [_entries(folder, left_out)]
    while pending:
        entry = next(pending[-1], None)
        if entry is None:
            pending.pop()
        elif isinstance(entry, str):
            pending.append(_entries(entry, left_out))
        else:
            yield entry


def _is_maildir(folder: Path) -> bool:
    """Whether it has `cur`, and `new` or `tmp`: Thunderbird makes no `new`, and a copy may lose an empty `tmp`."""
    return _is_folder(folder / "cur") and (_is_folder(folder / "new") or _is_folder(folder / "tmp"))


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  (it is False where permission is lacking)


def _is_mail_folder(folder: Path) -> bool:
    return folder.name in _MAIL_FOLDERS and _is_maildir(folder.parent)


def _entries(folder: str, left_out: LeftOut) -> Iterator[tuple[str, bool] | Unlisted | str]:
    """One folder's files, and the paths of the folders to go on to."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        yield Unlisted(folder, error.strerror or str(error))
        return
    if not _DBOX_NAMES.isdisjoint(entry.name for entry in entries):
        raise StockadeError(f"{folder} is part of a mailbox {DBOX_ADVICE}.")
    is_maildir = _is_maildir(Path(folder))
    holds_mail = _is_mail_folder(Path(folder).absolute())
    for entry in entries:
        if is_maildir and entry.name in _MAIL_FOLDERS:
            yield entry.path
        elif is_maildir or entry.name.startswith("."):
            if _is_maildir(Path(entry.path)):
                left_out.add(LeftOutReason.SUBFOLDER, entry.path)
        elif _is_housekeeping(entry.name):
            continue
        elif entry.name == "Attachments" and any(Path(folder).glob("Messages/*.emlx")):
            left_out.add(LeftOutReason.APPLE_ATTACHMENTS, entry.path)
        elif entry.is_dir(follow_symlinks=False):
            yield entry.path
        elif entry.is_symlink() and _is_folder(Path(entry.path)):
            left_out.add(LeftOutReason.LINKED_FOLDER, entry.path)
        elif holds_mail and _TRASHED.search(entry.name):
            left_out.add(LeftOutReason.DELETED, entry.path)
        elif _is_file(entry):
            yield entry.path, holds_mail


def _is_housekeeping(name: str) -> bool:
    return name.endswith(_HOUSEKEEPING_ENDINGS) or name.startswith(_HOUSEKEEPING_STARTS) or name in _HOUSEKEEPING_NAMES


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Whether it is a plain file, and not a pipe or a device, which could be read for ever."""
    try:
        return entry.is_file()
    except OSError:  # such as a loop of links; opening it gives the reason
        return True
