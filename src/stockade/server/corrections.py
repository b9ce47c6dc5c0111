"""TELL: keeping corrected mail in two Maildirs, spam and ham, for the next training."""

import fcntl
import hashlib
import os
from pathlib import Path

from stockade.core.files import PathLike, replace_atomically, sync_folder
from stockade.server.headers import with_spam_headers
from stockade.server.protocol import IO_ERROR, PROTOCOL, Refusal, Request, success

LABELS = ("spam", "ham")


class Corrections:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        for relative in ("", *(f"{label}/{part}" for label in LABELS for part in ("", "cur", "new", "tmp"))):
            (self.folder / relative).mkdir(0o700, exist_ok=True)
            sync_folder((self.folder / relative).parent)

    def tell(self, request: Request, message: bytes) -> bytes:
        """Replies only once the change is on disk. There is no remote database to set or remove."""
        label = request.headers.get("message-class")
        adding, removing = ("local" in request.headers.get(action, "") for action in ("set", "remove"))
        if (adding and (removing or label not in LABELS or not message.strip())) or not request.headers.keys() & {
            "set",
            "remove",
        }:
            raise Refusal(PROTOCOL, "TELL needs a message with Set and Message-class, or with Remove")
        try:
            if adding or removing:
                self._file(with_spam_headers(message, ()), label if adding else None)
        except OSError as error:
            raise Refusal(IO_ERROR, f"Cannot store the message: {os.strerror(error.errno or 0)}") from None
        return success(*["DidSet: local"] * adding, *["DidRemove: local"] * removing)

    def _file(self, message: bytes, label: str | None) -> None:
        """The name follows from the content, so a second word on a message replaces the first."""
        name = hashlib.sha256(message.replace(b"\r\n", b"\n").strip()).hexdigest()[:40]
        with (self.folder / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            copies = [self.folder / own / "new" / name for own in LABELS] + list(self.folder.glob(f"*/cur/{name}*"))
            copies, target = [copy for copy in copies if copy.exists()], label and self.folder / label / "new" / name
            if target and copies:  # one rename, so that it is never under both labels or neither
                copies[0].replace(target)
                sync_folder(target.parent)
            elif target:
                with replace_atomically(target, private=True) as file:
                    file.write(message)
            for copy in copies:
                if copy != target:
                    copy.unlink(missing_ok=True)
                    sync_folder(copy.parent)
