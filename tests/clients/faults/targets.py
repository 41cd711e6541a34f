"""The two databases as their users see them, past the proxy."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Self

import psycopg

from .lake import COLUMNS, File

TABLE = "t"
TABLES = ("lakeview_fence", "lakeview_ledger", "lakeview_rejects", TABLE)
FILES = f"""
    SELECT _file, min(version), max(version), max(total), count(*), count(DISTINCT place), min(edition), max(edition)
    FROM {TABLE} GROUP BY _file"""

type Connection = psycopg.Connection[Any] | sqlite3.Connection


class Target:
    """As a context, it has a reader that watches the table. `refuses` are the flaws that make a file a reject."""

    def __init__(self, name: str, url: str, connect: Callable[[], Connection], refuses: set[str]) -> None:
        self.name, self.url, self._connect, self.refuses = name, url, connect, refuses
        self.violations: list[str] = []
        self.looks = 0
        # The newest version seen of each file, and the files of the last look.
        self._newest: dict[str, int] = {}
        self._present: set[str] = set()
        self._looking, self._done = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self._connection = self._connect()
        self._reader = threading.Thread(target=self._watch, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._reader.join()
        self._connection.close()

    def _watch(self) -> None:
        pause = 0.0
        try:
            with closing(self._connect()) as connection:
                while not self._done.wait(pause):
                    with self._looking:
                        started = time.monotonic()
                        self._look(connection.execute(FILES).fetchall())
                        # It leaves most of the processor to what it watches.
                        pause = min(1, 0.01 + 6 * (time.monotonic() - started))
        except Exception as error:
            self.violations.append(f"the reader failed: {error!r}")

    def _look(self, files: list[Any]) -> None:
        for path, version, highest, total, count, places, edition, last_edition in files:
            newest = self._newest.get(path, 0)
            if (version, edition) != (highest, last_edition):
                self.violations.append(f"{path} shows {version} ({edition}) beside {highest} ({last_edition})")
            elif not total == count == places:
                self.violations.append(f"{path} is torn: {count} rows in {places} places, of {total}")
            elif version < newest or (version == newest and path not in self._present):
                self.violations.append(f"{path} went back to version {version}, after {newest} was replaced or seen")
            self._newest[path] = version
        self._present = {file[0] for file in files}
        self.looks += 1

    def execute(self, sql: str) -> list[Any]:
        cursor = self._connection.execute(sql)
        return cursor.fetchall() if cursor.description else []

    def files(self) -> dict[str, tuple[int, int, str]]:
        """The version, row count and edition of each."""
        return {path: (version, count, edition) for path, version, _, _, count, _, edition, _ in self.execute(FILES)}

    def rows(self) -> list[Any]:
        return sorted(self.execute(f"SELECT _file, _row, {', '.join(COLUMNS)}, edition FROM {TABLE}"))

    def differences(self, files: dict[str, File], edition: str, excused: set[str]) -> list[str]:
        """A reject may have any earlier version's rows, or none."""
        bad = {path for path, file in files.items() if file.flaw in self.refuses}
        rejects = {path for (path,) in self.execute("SELECT file FROM lakeview_rejects")}
        due = {path: (file.version, file.total, edition) for path, file in files.items() if file.total}
        held = self.files()
        wrong = {path for path, _ in held.items() ^ due.items()} - bad - excused
        found = [f"{path} is {held.get(path)}, not {due.get(path)}" for path in wrong]
        found += [f"{path} is {'no' if path in bad else 'a'} reject" for path in (bad ^ rejects) - excused]
        return [f"{self.name}: {difference}" for difference in sorted(found)]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A transaction that keeps every writer out."""
        self.execute("BEGIN")
        try:
            self.execute("UPDATE lakeview_fence SET epoch = epoch")
            yield
        finally:
            self.execute("COMMIT")

    @contextmanager
    def refusing(self, message: str) -> Iterator[None]:
        """A trigger raises this for every row."""
        if isinstance(self._connection, sqlite3.Connection):
            action, removal = f"BEGIN SELECT RAISE(ABORT, '{message}'); END", "DROP TRIGGER refuse"
        else:
            action, removal = "EXECUTE FUNCTION refuse()", "DROP FUNCTION refuse CASCADE"
            self.execute(
                f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE '{message}'; END$$"
            )
        self.execute(f"CREATE TRIGGER refuse BEFORE INSERT ON {TABLE} FOR EACH ROW {action}")
        try:
            yield
        finally:
            self.execute(removal)

    def is_locked(self) -> bool:
        is_sqlite = isinstance(self._connection, sqlite3.Connection)
        with closing(self._connect()) as connection:
            connection.execute("PRAGMA busy_timeout = 50" if is_sqlite else "SET lock_timeout = 50")
            try:
                connection.execute("UPDATE lakeview_fence SET epoch = epoch")
            except (sqlite3.OperationalError, psycopg.errors.LockNotAvailable):
                return True
        return False

    def state(self) -> tuple[object, ...]:
        """It stays the same for as long as nobody writes."""
        with self.locked():
            ledger = sorted(self.execute("SELECT file, etag, view_hash FROM lakeview_ledger"))
            return self.files(), ledger, self.execute("SELECT lake, epoch, token FROM lakeview_fence")

    def back_up(self) -> None:
        with self.locked():
            for table in TABLES:
                self.execute(f"CREATE TABLE backup_{table} AS SELECT * FROM {table}")

    def restore(self) -> None:
        """The reader forgets what it has seen."""
        with self._looking, self.locked():
            for table in TABLES:
                self.execute(f"DELETE FROM {table}")
                self.execute(f"INSERT INTO {table} SELECT * FROM backup_{table}")
                self.execute(f"DROP TABLE backup_{table}")
            self._newest.clear()
