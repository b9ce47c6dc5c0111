"""An SQLite index of the reported messages. Every process reads it for each message, so a report applies at once."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.server.reports.copies import Sketch

VERSION = 2  # of the tables, and of how a message becomes a sketch; an index of another version is built again
WAIT_SECONDS = 20  # for another process to finish writing
MAX_CANDIDATES = 4  # of each user with each label, so that nobody's reports can crowd out another's

_TABLES = (
    """CREATE TABLE reports (id INTEGER PRIMARY KEY, name TEXT UNIQUE, label TEXT, user TEXT, time REAL,
       identity INTEGER, sender INTEGER, parent INTEGER, linked_domains INTEGER, phrases BLOB, payload BLOB)""",
    "CREATE INDEX by_sender ON reports (sender, time)",
    "CREATE TABLE keys (key INTEGER, report INTEGER, PRIMARY KEY (key, report)) WITHOUT ROWID",
)
_COLUMNS = "name, label, user, time, identity, sender, parent, linked_domains, phrases, payload"
_BEST_OF_EACH_USER = """id IN (
    SELECT id FROM (
        SELECT id,
            row_number() OVER (PARTITION BY user, label ORDER BY identity = ? DESC, n_keys DESC, id DESC) AS place
        FROM (SELECT report AS id, count(*) AS n_keys FROM keys WHERE key IN ({keys}) GROUP BY report)
        JOIN reports USING (id)
    ) WHERE place <= {most}
)"""


class Report(NamedTuple):
    """One person's word on one message."""

    name: str  # of its file
    label: str  # spam or ham
    user: str | None  # None is the admin
    time: float
    sketch: Sketch


class ReportIndex:
    """Queries and changes, on one connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def is_empty(self) -> bool:
        return not self._connection.execute("SELECT 1 FROM reports LIMIT 1").fetchall()

    def labels(self) -> dict[str, str]:
        """The label of each report, by the name of its file."""
        return dict(self._connection.execute("SELECT name, label FROM reports"))

    def tally(self) -> list[tuple[str | None, str, int]]:
        """How many reports each user has made with each label."""
        return self._connection.execute("SELECT user, label, count(*) FROM reports GROUP BY 1, 2").fetchall()

    def since(self, time: float) -> list[Report]:
        return self._select("time >= ?", time)

    def same_as(self, sketch: Sketch) -> list[Report]:
        return self._select("id IN (SELECT report FROM keys WHERE key = ?)", sketch.identity)

    def of_sender(self, sketch: Sketch, since: float) -> list[Report]:
        """The reports of mail with this message's From address, the latest first."""
        return self._select("sender = ? AND time >= ? ORDER BY time DESC", sketch.sender, since)

    def candidates(self, sketch: Sketch, common: Array) -> list[Report]:
        """Each user's reports that share most keys with the message, and above all any of this very message."""
        keys = sketch.lookup_keys(common)
        condition = _BEST_OF_EACH_USER.format(keys=",".join("?" * len(keys)), most=MAX_CANDIDATES)
        return self._select(condition, sketch.identity, *keys)

    def add(self, report: Report) -> None:
        self.remove(report.name)
        *hashes, phrases, payload = report.sketch
        values = (report.name, report.label, report.user, report.time, *hashes, phrases.tobytes(), payload.tobytes())
        insertion = f"INSERT INTO reports ({_COLUMNS}) VALUES ({','.join('?' * len(values))})"
        number = self._connection.execute(insertion, values).lastrowid
        keys = [(key, number) for key in report.sketch.lookup_keys()]
        self._connection.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", keys)

    def remove(self, name: str) -> None:
        for report in self._select("name = ?", name):
            query = "DELETE FROM keys WHERE key = ? AND report = (SELECT id FROM reports WHERE name = ?)"
            self._connection.executemany(query, [(key, name) for key in report.sketch.lookup_keys()])
            self._connection.execute("DELETE FROM reports WHERE name = ?", (name,))

    def _select(self, condition: str, *values: object) -> list[Report]:
        reports = []
        rows = self._connection.execute(f"SELECT {_COLUMNS} FROM reports WHERE {condition}", values)
        for name, label, user, when, *hashes, phrases, payload in rows:
            sketch = Sketch._make([*hashes, np.frombuffer(phrases, "<u4"), np.frombuffer(payload, "<u4")])
            reports.append(Report(name, label, user, when, sketch))
        return reports


class IndexFile(threading.local):
    """Opens the index. A connection serves one thread and must not cross a fork, so a supervisor never reads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader: ReportIndex | None = None
        self._inode = 0

    def version(self) -> int:
        """Zero if there is no index yet."""
        if not self.path.exists():
            return 0
        with closing(self._connect()) as connection:
            return connection.execute("PRAGMA user_version").fetchall()[0][0]

    def reporters(self) -> list[tuple[str, str, float]]:
        """The name, user and time of each report, from an index of any version."""
        with closing(self._connect()) as connection:
            return connection.execute("SELECT name, user, time FROM reports").fetchall()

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
            if connection.execute("PRAGMA user_version").fetchall() != [(VERSION,)]:
                for statement in ("DROP TABLE IF EXISTS reports", "DROP TABLE IF EXISTS keys", *_TABLES):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {VERSION}")
            yield ReportIndex(connection)
            connection.execute("COMMIT")

    def _connect(self) -> sqlite3.Connection:
        address = f"{self.path.resolve().as_uri()}?mode=rw"
        return sqlite3.connect(address, timeout=WAIT_SECONDS, isolation_level=None, uri=True)
