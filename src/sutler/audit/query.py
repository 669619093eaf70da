"""Reads and filters the audit log, from its end backwards. A damaged line is skipped."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from sutler.audit.log import Audit
from sutler.core.data import Json, decode

BLOCK = 1 << 18
DISORDER_SECONDS = 60  # processes append in nearly, not exactly, the order of their clocks
_DETAIL = re.compile(r'"detail":"(\w+)"')


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """Which records to read. Empty fields match all; `capability` may be a pattern; `text` is sought anywhere."""

    alias: str = ""
    capability: str = ""
    event: str = ""
    status: str = ""
    door: str = ""
    text: str = ""
    details: frozenset[str] = frozenset()  # a record with one of these as its `detail` counts as holding `text`
    since: float | None = None

    def may_match(self, data: bytes) -> bool:
        """A cheap test of a line, or of a whole block, before it is parsed."""
        exact = (self.alias, self.event, self.status, self.door, *re.split(r"[*?]|\[.*\]", self.capability))
        if not all(msgspec.json.encode(word)[1:-1] in data for word in exact if word):
            return False
        if not self.text:
            return True
        text = data.decode(errors="replace")
        if self.details and not self.details.isdisjoint(_DETAIL.findall(text)):
            return True
        return msgspec.json.encode(self.text).decode()[1:-1].lower() in text.lower()

    def matches(self, record: Json) -> bool:
        exact = {"alias": self.alias, "event": self.event, "status": self.status, "door": self.door}
        if any(wanted and record.get(name) != wanted for name, wanted in exact.items()):
            return False
        if self.since is not None and str(record.get("time", "")) < stamp(self.since):
            return False
        name = str(record.get("capability", ""))
        spellings = (name, name.partition(".")[2]) if name else ()
        return not self.capability or any(fnmatchcase(spelling, self.capability) for spelling in spellings)


def stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(max(moment, 0)))


def latest(audit: Audit, wanted: Filter, limit: int | None) -> list[Json]:
    """The last `limit` records that match, the oldest first."""
    return list(islice(newest_first(audit, wanted), limit))[::-1]


def newest_first(audit: Audit, wanted: Filter) -> Iterator[Json]:
    too_old = "" if wanted.since is None else stamp(wanted.since - DISORDER_SECONDS)
    for path in reversed(audit.files()):
        for block in _blocks_backwards(path):
            if wanted.may_match(block):
                yield from _matching(reversed(block.split(b"\n")), wanted)
            first = _parse(block.partition(b"\n")[0]) if too_old else None
            if first and str(first.get("time", too_old)) < too_old:
                return


def newest_of_sources(audit: Audit, aliases: set[str], events: Iterable[str], max_bytes: int) -> Iterator[Json]:
    """Records of these events and sources, from the audit's end. The caller may take aliases out as it goes."""
    line = re.compile(rb'"event":"(?:%b)",[^\n]*?"alias":"([^"]*)"' % "|".join(events).encode())
    blocks = (block for path in reversed(audit.files()) for block in _blocks_backwards(path))
    for block in islice(blocks, max_bytes // BLOCK):
        if not any(f'"alias":"{alias}"'.encode() in block for alias in aliases):
            continue
        for text in reversed(block.split(b"\n")):
            if (found := line.search(text)) and found[1].decode(errors="replace") in aliases:
                if (record := _parse(text)) and record.get("alias") in aliases:
                    yield record
                if not aliases:
                    return


class Follower:
    """For `sutler log --follow`: each `read` gives the records added since the last, also across a rotation."""

    def __init__(self, audit: Audit, wanted: Filter) -> None:
        self._audit = audit
        self._wanted = wanted
        self._inode, self._offset = 0, 0
        if audit.path.exists():
            status = audit.path.stat()
            self._inode, self._offset = status.st_ino, status.st_size

    def read(self) -> list[Json]:
        lines: list[bytes] = []
        for path in self._audit.files()[-2:]:
            with _opened(path) as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode and path != self._audit.path:
                    continue
                if status.st_ino != self._inode or status.st_size < self._offset:
                    self._inode, self._offset = status.st_ino, 0
                file.seek(self._offset)
                whole, newline, _ = file.read().rpartition(b"\n")
                self._offset += len(whole) + len(newline)
                lines += whole.split(b"\n")
        return list(_matching(iter(lines), self._wanted))


def _opened(path: Path) -> BinaryIO:
    """A file that was rotated away this instant reads as empty."""
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return open(os.devnull, "rb")


def _blocks_backwards(path: Path) -> Iterator[bytes]:
    """Each block holds whole lines."""
    with _opened(path) as file:
        position, rest = file.seek(0, os.SEEK_END), b""
        while position:
            size = min(max(BLOCK, len(rest)), position)
            position = file.seek(position - size)
            data = file.read(size) + rest
            rest, _, block = data.partition(b"\n") if position else (b"", b"", data)
            yield block


def _matching(lines: Iterator[bytes], wanted: Filter) -> Iterator[Json]:
    for line in lines:
        if line and wanted.may_match(line) and (record := _parse(line)) and wanted.matches(record):
            yield record


def _parse(line: bytes) -> Json | None:
    try:
        record = decode(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None
