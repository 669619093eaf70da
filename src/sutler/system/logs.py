"""A child's stderr goes to its log, redacted and rotated. A flood costs only the lines that are left out."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path

ROTATE_BYTES = 4 << 20  # one older file is kept
TAIL_CHARS = 32 << 10
FLUSH_SECONDS = 0.1
BURST_BYTES = 256 << 10  # what one flush may redact and write
OVERLAP = 8 << 10  # longer than any secret, so that none escapes redaction by lying across a cut


class StderrLog:
    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        self._path = path
        self._redact = redact
        self._pending = bytearray()
        self._dropped = 0
        self._tail = ""
        self._timer: asyncio.TimerHandle | None = None

    def sibling(self) -> "StderrLog":
        """For another stream into the same file."""
        return StderrLog(self._path, self._redact)

    def feed(self, data: bytes) -> None:
        self._pending += data
        if (excess := len(self._pending) - BURST_BYTES) > 0:
            del self._pending[:excess]
            self._dropped += excess
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush)

    def tail(self) -> str:
        self._flush()
        return (self._tail + self._redact(self._pending.decode(errors="replace")))[-TAIL_CHARS:]

    def close(self) -> None:
        self._flush(final=True)

    def _flush(self, final: bool = False) -> None:
        """An unfinished line waits, since it may end in half a secret."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        text = self._redact(self._pending.decode(errors="surrogateescape"))
        if self._dropped:
            text = f"[sutler: about {self._dropped + OVERLAP} bytes left out]\n{text[OVERLAP:]}"
            self._dropped = 0
        end = len(text) if final else max(text.rfind("\n") + 1, len(text) - OVERLAP)
        self._pending = bytearray(text[end:].encode(errors="surrogateescape"))
        if data := text[:end].encode(errors="surrogateescape"):
            self._tail = (self._tail + data.decode(errors="replace"))[-TAIL_CHARS:]
            with contextlib.suppress(OSError):  # a full disk must not stop the server
                self._append(data)

    def _append(self, data: bytes) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(self._path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            full = file.tell() > ROTATE_BYTES
        if full:
            self._path.replace(f"{self._path}.1")
            self._path.touch(0o600)
