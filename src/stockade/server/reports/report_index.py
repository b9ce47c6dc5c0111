"""An SQLite index of the reported messages. Every process reads it for each message, so a report applies at once."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stockade.server.reports import copies
from stockade.server.reports.copies import Sketch

WAIT_SECONDS = 20  # for another process to finish writing
MAX_CANDIDATES = 16

_TABLES = (
    """CREATE TABLE reports (id INTEGER PRIMARY KEY, name TEXT UNIQUE, label TEXT, user TEXT, time REAL,
       identity INTEGER, sender INTEGER, parent INTEGER, features BLOB, payload BLOB)""",
    "CREATE INDEX by_user ON reports (user, label, time)",
    "CREATE TABLE keys (key INTEGER, report INTEGER, PRIMARY KEY (key, report)) WITHOUT ROWID",
)
_COLUMNS = "name, label, user, time, identity, sender, parent, features, payload"


class Report(NamedTuple):
    """One user's word on one message."""

    name: str  # of its file
    label: str
    user: str
    time: float
    sketch: Sketch


class ReportIndex:
    """Queries and changes, on one connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def is_empty(self) -> bool:
        return not self._connection.execute("SELECT 1 FROM reports LIMIT 1").fetchall()

    def labels(self) -> dict[str, str]:
        return dict(self._connection.execute("SELECT name, label FROM reports"))

    def tally(self) -> list[tuple[str, str, int]]:
        """How many reports each user has made with each label."""
        return self._connection.execute("SELECT user, label, count(*) FROM reports GROUP BY 1, 2").fetchall()

    def names_by(self, user: str) -> list[str]:
        return [name for (name,) in self._connection.execute("SELECT name FROM reports WHERE user = ?", (user,))]

    def n_recent(self, user: str, label: str, seconds: float) -> int:
        query = "SELECT count(*) FROM reports WHERE user = ? AND label = ? AND time > ?"
        return self._connection.execute(query, (user, label, time.time() - seconds)).fetchall()[0][0]

    def same_as(self, sketch: Sketch) -> list[Report]:
        return self._select("id IN (SELECT report FROM keys WHERE key = ?)", sketch.identity)

    def candidates(self, sketch: Sketch) -> list[Report]:
        """The reports that share most keys with the message, and above all any of this very message."""
        keys = sketch.keys
        sharing = f"SELECT report FROM keys WHERE key IN ({','.join('?' * len(keys))}) GROUP BY report"
        best = f"{sharing} ORDER BY max(key = ?) DESC, count(*) DESC, report DESC LIMIT {MAX_CANDIDATES}"
        return self._select(f"id IN ({best})", *keys, sketch.identity)

    def add(self, report: Report) -> None:
        self.remove(report.name)
        sketch = report.sketch
        values = (*report[:4], *sketch[:3], sketch.features.tobytes(), sketch.payload.tobytes())
        number = self._connection.execute(
            f"INSERT INTO reports ({_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?)", values
        ).lastrowid
        self._connection.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", [(key, number) for key in sketch.keys])

    def remove(self, name: str) -> None:
        for report in self._select("name = ?", name):
            query = "DELETE FROM keys WHERE key = ? AND report = (SELECT id FROM reports WHERE name = ?)"
            self._connection.executemany(query, [(key, name) for key in report.sketch.keys])
            self._connection.execute("DELETE FROM reports WHERE name = ?", (name,))

    def _select(self, condition: str, *values: object) -> list[Report]:
        reports = []
        rows = self._connection.execute(f"SELECT {_COLUMNS} FROM reports WHERE {condition}", values)
        for name, label, user, when, *hashes, features, payload in rows:
            sketch = Sketch._make([*hashes, np.frombuffer(features, "<u4"), np.frombuffer(payload, "<u4")])
            reports.append(Report(name, label, user, when, sketch))
        return reports


class IndexFile(threading.local):
    """Opens the index. A connection serves one thread and must not cross a fork, so a supervisor never reads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader: ReportIndex | None = None
        self._inode = 0

    def reading(self) -> ReportIndex | None:
        """None if there is no index yet. It may be deleted and built again at any time."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        if status.st_ino != self._inode:
            self._reader = ReportIndex(self._connect())
            self._inode = status.st_ino
        return self._reader if status.st_size else None

    @contextmanager
    def changing(self) -> Iterator[ReportIndex]:
        """One transaction. It shuts out other writers, so it also guards the files that the index describes."""
        if not self.path.exists():  # closing a second descriptor would drop this process's locks
            self.path.touch(0o600)
        with closing(self._connect()) as connection:
            connection.execute("PRAGMA page_size = 1024")
            connection.execute("PRAGMA cache_spill = OFF")  # which would shut out readers until the end
            connection.execute("BEGIN IMMEDIATE")
            if connection.execute("PRAGMA user_version").fetchall() != [(copies.VERSION,)]:
                for statement in ("DROP TABLE IF EXISTS reports", "DROP TABLE IF EXISTS keys", *_TABLES):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {copies.VERSION}")
            yield ReportIndex(connection)
            connection.execute("COMMIT")

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=rw", WAIT_SECONDS, isolation_level=None, uri=True)
