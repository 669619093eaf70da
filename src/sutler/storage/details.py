"""details.db: why something failed, and which files a call delivered.

These can quote the user's data, so they stay out of the audit, whose record holds only a `detail` id. They are kept
for a short time, and only the owner's command line and console read them.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from sutler.core.data import Json, decode, dumps
from sutler.core.errors import Code, SutlerError
from sutler.storage.store import Schema, Store
from sutler.tasks import warn

KEPT_SECONDS = 7 * 24 * 3600
MAX_KEPT = 5000
SCHEMA: Schema = {
    "details": [
        """CREATE TABLE details (id TEXT PRIMARY KEY, time REAL NOT NULL, detail TEXT NOT NULL);
        CREATE INDEX details_by_age ON details (time)"""
    ]
}


class Details:
    """The table of details. A database that cannot be used costs a warning, and nothing else."""

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self._path = path
        self._clock = clock

    def keep(self, detail: Json) -> str:
        """Returns its id. The caller does not wait for the write lock."""
        id = os.urandom(8).hex()
        if store := self._store:
            store.write_soon(self._insert, store, id, dumps(detail))
        return id

    def of(self, ids: Iterable[str]) -> dict[str, Json]:
        """Those that are still kept, by id."""
        return self._read("WHERE id IN (SELECT value FROM json_each(?))", dumps(list(ids)))

    def all(self) -> dict[str, Json]:
        return self._read("")

    async def close(self) -> None:
        if store := vars(self).get("_store"):
            await store.flush()
            store.close()

    @cached_property
    def _store(self) -> Store | None:
        try:
            try:
                store = Store(self._path, SCHEMA, durable=False)
            except SutlerError as error:
                if error.code != Code.DAMAGED_STATE:
                    raise
                self._path.unlink(missing_ok=True)
                store = Store(self._path, SCHEMA, durable=False)
            store.rows("PRAGMA secure_delete = ON")
        except (SutlerError, OSError, sqlite3.Error) as error:
            warn(f"The reasons of failures are not kept: {error}")
            return None
        return store

    def _read(self, where: str, *parameters: str) -> dict[str, Json]:
        if not (self._path.exists() and (store := self._store)):
            return {}
        oldest = self._clock() - KEPT_SECONDS
        try:
            if store.value("SELECT 1 FROM details WHERE time < ? LIMIT 1", oldest):
                store.write_soon(self._prune, store)
            rows = store.rows(f"SELECT id, time, detail FROM details {where}", *parameters)
        except SutlerError as error:
            warn(error.message)
            return {}
        return {id: decode(detail) for id, time, detail in rows if time >= oldest}

    def _insert(self, store: Store, id: str, detail: str) -> None:
        store.rows("INSERT INTO details VALUES (?, ?, ?)", id, self._clock(), detail)
        self._prune(store)

    def _prune(self, store: Store) -> None:
        store.rows("DELETE FROM details WHERE time < ?", self._clock() - KEPT_SECONDS)
        store.rows("DELETE FROM details WHERE rowid <= (SELECT max(rowid) FROM details) - ?", MAX_KEPT)
