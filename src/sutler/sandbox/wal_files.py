"""Lets a sandbox read a SQLite database in WAL mode from a read-only grant.

SQLite needs a `-wal` and a `-shm` file beside such a database, and can do with read-only ones. They must be the real
ones, or the reader would miss what the owner writes meanwhile. So Sutler makes them, empty, as any reader would, and
removes them when nobody has the database open.
"""

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from sutler.core.errors import SutlerError
from sutler.files.opening import NO_LINKS, folder_holding, open_file, remove_file
from sutler.sandbox.view import View, covered

SUFFIXES = ("-wal", "-shm")
HEADER = re.compile(rb"SQLite format 3\x00...\x02", re.DOTALL)
LOCK_START, LOCK_BYTES = 1 << 30, 512  # each open connection holds a read lock among these bytes
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 1.0
MAX_WORDS = 200


class WalFiles:
    """The `-wal` and `-shm` files that were made for one sandbox."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._made: dict[str, tuple[int, list[str]]] = {}  # by database: a descriptor for its lock, and the files
        self._timer: asyncio.TimerHandle | None = None

    def provide(self, database: str) -> bool:
        """Whether it is such a database, and the sandbox may read it and its two files."""
        files, view = [database + suffix for suffix in SUFFIXES], self._view
        barred = {*view.writable, *view.hidden, *view.sealed}
        if not covered(database, view.granted) or any(covered(path, barred) for path in (database, *files)):
            return False
        with contextlib.suppress(OSError, SutlerError):
            with open_file(Path(database)) as file:
                if not HEADER.match(file.read(20)):
                    return False
            for path in files:
                if not os.path.lexists(path):
                    self._make(database, path)
            return True
        return False

    def provide_named(self, argv: Iterable[str], cwd: str) -> None:
        """With no supervisor to say which database is being opened, those that the command names."""
        words = dict.fromkeys(word for each in argv for word in (each, *re.split(r"""[\s'"=:?;,()]+""", each)))
        for path in (os.path.join(cwd, word) for word in list(words)[:MAX_WORDS]):
            if os.path.isfile(path):
                self.provide(os.path.realpath(path))

    def remove_when_unused(self, pause: float = FIRST_PAUSE) -> None:
        """Keeps trying, also after the sandbox has ended: another one may be reading."""

        def attempt() -> None:
            self.remove_unused()
            self.remove_when_unused(min(pause * 1.5, LONGEST_PAUSE))

        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(pause, attempt) if self._made else None

    def remove_unused(self) -> None:
        """Under the lock with which SQLite removes them. A log that the owner has written to stays."""
        for database, (descriptor, files) in list(self._made.items()):
            try:
                os.lseek(descriptor, LOCK_START, os.SEEK_SET)
                os.lockf(descriptor, os.F_TLOCK, LOCK_BYTES)
            except OSError:
                continue
            for path in files:
                with contextlib.suppress(OSError, SutlerError):
                    is_same = os.path.samestat(os.fstat(descriptor), os.stat(database))  # or the lock proves nothing
                    if is_same and not (path.endswith("-wal") and os.path.getsize(path)):
                        remove_file(Path(path))
            os.close(self._made.pop(database)[0])

    def _make(self, database: str, path: str) -> None:
        """With the database's owner and permissions, as SQLite would."""
        with folder_holding(Path(database), create=False) as (folder, name), contextlib.suppress(FileExistsError):
            if database not in self._made:
                self._made[database] = os.open(name, os.O_RDWR | NO_LINKS, dir_fd=folder), []
            descriptor, files = self._made[database]
            found = os.fstat(descriptor)
            with open(os.open(os.path.basename(path), os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "rb") as file:
                files.append(path)
                os.fchmod(file.fileno(), stat.S_IMODE(found.st_mode) & 0o666)
                if os.geteuid() == 0:
                    os.fchown(file.fileno(), found.st_uid, found.st_gid)
