"""A few shared bytes that change with every write to a database. Unlike a query, reading them costs no system call."""

import contextlib
import mmap
import os
from pathlib import Path

SIZE = 8


class Stamp:
    """A process killed between its commit and `renew` leaves the stamp old, so trust it for a second at most."""

    def __init__(self, path: Path) -> None:
        self._file = open(os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600), "r+b", 0)  # noqa: SIM115
        self._view: mmap.mmap | None = None
        with contextlib.suppress(OSError, ValueError):  # a full disk
            if os.fstat(self._file.fileno()).st_size < SIZE:
                self.renew()
            self._view = mmap.mmap(self._file.fileno(), SIZE, access=mmap.ACCESS_READ)

    def read(self) -> bytes:
        return self._view[:] if self._view else os.urandom(SIZE)

    def renew(self) -> None:
        with contextlib.suppress(OSError):
            self._file.seek(0)
            self._file.write(os.urandom(SIZE))

    def close(self) -> None:
        if self._view:
            self._view.close()
            self._view = None
        self._file.close()
