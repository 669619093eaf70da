"""The part of a download that has arrived. It waits in Sutler's cache, so the outbox only ever holds whole files."""

import contextlib
import hashlib
import itertools
import os
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path

from sutler.system.locks import lock

KEEP_SECONDS = 7 * 24 * 3600


class Partial:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._validator = path.with_suffix(".validator")

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    @property
    def validator(self) -> str:
        """The ETag or date of the version that it is a part of; empty when the server gave none."""
        return self._validator.read_text("ascii", "ignore") if self._validator.exists() else ""

    def begin(self, validator: str) -> None:
        self.path.write_bytes(b"")
        self._validator.write_text(validator, "ascii")

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._validator.unlink(missing_ok=True)

    def sha256(self) -> str:
        with open(self.path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def deliver(self, outbox: Path, name: str) -> Path:
        """Under a name that is free: report.pdf, report-2.pdf ..."""
        suffix = "".join(Path(name).suffixes[-2 if ".tar." in name else -1 :])
        staged = outbox / f".sutler-{os.urandom(6).hex()}"
        try:
            shutil.move(self.path, staged)  # a copy, when the outbox is on another disk
            for number in itertools.count(1):
                path = outbox / (name if number == 1 else f"{name.removesuffix(suffix)}-{number}{suffix}")
                with contextlib.suppress(FileExistsError), open(path, "xb"):
                    break
            os.replace(staged, path)
        finally:
            staged.unlink(missing_ok=True)
        self.discard()
        return path


@contextlib.asynccontextmanager
async def partial_in(folder: Path, key: str) -> AsyncIterator[Partial]:
    """One holder at a time, across processes."""
    _sweep(folder)
    async with lock(held := folder / f"{key}.lock"):
        held.touch()
        yield Partial(folder / f"{key}.part")


def _sweep(folder: Path) -> None:
    for held in folder.glob("*.lock"):
        with contextlib.suppress(OSError):
            if time.time() - held.stat().st_mtime > KEEP_SECONDS:
                Partial(held.with_suffix(".part")).discard()
                held.unlink()
