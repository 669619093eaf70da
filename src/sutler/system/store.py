"""SQLite, shared by many processes. Each room owns its tables and numbers its own migrations."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sutler.core.errors import SutlerError
from sutler.system.formats import FORMAT, newer_state, refuse_newer
from sutler.system.stamp import Stamp

BUSY_SECONDS = 20
KEPT_LOG_BYTES = 8 << 20  # to which the write-ahead log shrinks after a large write
MIGRATIONS_TABLE = "CREATE TABLE IF NOT EXISTS migrations (room TEXT PRIMARY KEY, version INTEGER NOT NULL)"


class Store:
    """One connection, for the thread that made it. Never await inside a transaction."""

    def __init__(self, path: Path, *, durable: bool = True) -> None:
        """A `durable` commit holds through a power cut, which could otherwise bring back a spent approval."""
        self.path = path
        self._synchronous = "FULL" if durable else "NORMAL"
        with self._translated():
            path.parent.mkdir(parents=True, exist_ok=True)
            refuse_newer(path, BUSY_SECONDS)
            self.db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
            self.stamp = Stamp(path.with_name(f"{path.name}-stamp"))
            self._enter_wal()
            self.db.execute(f"PRAGMA synchronous = {self._synchronous}")
            self.db.execute(f"PRAGMA fullfsync = {durable:d}")  # on macOS, fsync alone leaves it in the drive's cache
            self.db.execute(f"PRAGMA journal_size_limit = {KEPT_LOG_BYTES}")
            if not self.value("PRAGMA user_version"):
                with self._repeatable():
                    self.db.execute(MIGRATIONS_TABLE)
                    self.db.execute(f"PRAGMA user_version = {self.value('PRAGMA user_version') or FORMAT}")

    def migrate(self, room: str, steps: Sequence[str]) -> None:
        """Run the steps that this file has not had. A step is SQL; a released one is never edited.

        A new step or room also goes into `formats.ROOMS`.
        """
        if self._version(room, steps) == len(steps):
            return
        with self._repeatable():
            for step in steps[self._version(room, steps) :]:
                for statement in _statements(step):
                    self.db.execute(statement)
            self.db.execute("INSERT OR REPLACE INTO migrations VALUES (?, ?)", (room, len(steps)))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Takes the write lock at once, so that what is read inside stays true. An inner one joins the outer."""
        if self.db.in_transaction:
            yield self.db
            return
        with self._translated():
            self.db.execute("BEGIN IMMEDIATE")
            before = self.db.total_changes
            try:
                yield self.db
                self.db.execute("COMMIT")
            except BaseException:
                if self.db.in_transaction:
                    self.db.execute("ROLLBACK")
                raise
            finally:
                if self.db.total_changes != before:
                    self.stamp.renew()

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Run one statement, which may also write."""
        before = self.db.total_changes
        try:
            return self.db.execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError:
            with self._translated():
                raise
        finally:
            if self.db.total_changes != before:
                self.stamp.renew()

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def close(self) -> None:
        self.db.close()
        self.stamp.close()

    def _version(self, room: str, steps: Sequence[str]) -> int:
        version: int = self.value("SELECT version FROM migrations WHERE room = ?", room) or 0
        if version > len(steps):
            raise newer_state(self.path)
        return version

    @contextlib.contextmanager
    def _repeatable(self) -> Iterator[None]:
        """A transaction that the next start would do again, so a first start need not wait for the disk."""
        if self.db.in_transaction:
            yield
            return
        self.db.execute("PRAGMA synchronous = NORMAL")
        try:
            with self.transaction():
                yield
        finally:
            self.db.execute(f"PRAGMA synchronous = {self._synchronous}")

    def _enter_wal(self) -> None:
        # The switch ignores the busy timeout when several processes create the file at once.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            if isinstance(error, OSError) and hasattr(self, "stamp"):  # the caller's own, from inside a transaction
                raise
            damaged = not isinstance(error, sqlite3.OperationalError | OSError)
            next = "Restore it from a backup, or move it away." if damaged else "Check the disk and try again."
            code = "damaged_state" if damaged else "bad_state"
            raise SutlerError(code, f"{self.path} cannot be used: {error}.", next) from error


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit the transaction, so statements run one by one."""
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
