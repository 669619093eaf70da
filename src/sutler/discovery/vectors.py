"""Vectors as bytes, stored under the fingerprint of their text, so that no text is embedded twice."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sutler.core.data import dumps
from sutler.discovery.cache import Cache
from sutler.discovery.model import Encoder
from sutler.discovery.shelf import IN_LIST

if TYPE_CHECKING:
    from sutler.discovery.model import Floats

SCALE = 320  # no component of a MiniLM vector is much above 0.3
BLOCK = 512  # rows widened to floats at a time: few enough to stay in the processor's cache
SPARE = 50_000  # vectors kept beyond the mirror's: those of connected capabilities, and of texts since changed
SCHEMA = """
CREATE TABLE vectors (key INTEGER NOT NULL UNIQUE, vector BLOB NOT NULL);
CREATE TABLE wanted (key INTEGER PRIMARY KEY, gist TEXT NOT NULL);
"""


class Vectors:
    def __init__(self, folder: Path, encoder: Encoder) -> None:
        self.cache = Cache(folder / f"vectors-1-{encoder.identity}.db", SCHEMA)
        self._encoder = encoder

    def embed(self, gist: str) -> bytes:
        """May be called from any thread."""
        return bytes(np.clip(np.rint(self._encoder.encode([gist])[0] * SCALE), -127, 127).astype(np.int8))

    def get(self, keys: Iterable[int]) -> dict[int, bytes]:
        return dict(self.cache.rows(f"SELECT key, vector FROM vectors WHERE key {IN_LIST}", dumps(list(keys))))

    def keys(self) -> set[int]:
        return {key for (key,) in self.cache.rows("SELECT key FROM vectors")}

    def put(self, vectors: dict[int, bytes]) -> None:
        sql = "INSERT OR IGNORE INTO vectors VALUES (?, ?)"
        if vectors:
            self.cache.write(lambda store: store.db.executemany(sql, vectors.items()))

    def want(self, gists: dict[int, str]) -> None:
        """Leave texts that are not in the mirror for the process that embeds."""
        sql = "INSERT OR IGNORE INTO wanted VALUES (?, ?)"
        if gists:
            self.cache.write(lambda store: store.db.executemany(sql, gists.items()))

    def wanted(self) -> dict[int, str]:
        self.cache.rows("DELETE FROM wanted WHERE key IN (SELECT key FROM vectors)")
        return dict(self.cache.rows("SELECT key, gist FROM wanted"))

    def prune(self, mirrored: set[int]) -> None:
        others = [key for (key,) in self.cache.rows("SELECT key FROM vectors ORDER BY rowid") if key not in mirrored]
        if oldest := others[:-SPARE]:
            self.cache.rows(f"DELETE FROM vectors WHERE key {IN_LIST}", dumps(oldest))


def unpack(vectors: Sequence[bytes]) -> "Floats":
    packed = np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), -1)
    return packed.astype(np.float32) / np.float32(SCALE)


class Matrix:
    """The vectors of one lot. A search reads every row, so it is exact and its time is linear."""

    def __init__(self, keys: Sequence[tuple[int, int]], vectors: Vectors) -> None:
        self._blocks = []
        numbers: list[int] = []
        for start in range(0, len(keys), BLOCK):
            found = vectors.get(key for _, key in keys[start : start + BLOCK])
            if rows := [(number, found[key]) for number, key in keys[start : start + BLOCK] if key in found]:
                numbers += [number for number, _ in rows]
                self._blocks.append(np.frombuffer(b"".join(row for _, row in rows), np.int8).reshape(len(rows), -1))
        self._numbers = np.array(numbers, np.int64)
        self.missing = len(keys) - len(numbers)

    def nearest(self, query: "Floats", count: int) -> list[tuple[float, int]]:
        """Similarities, each with its document's id."""
        if not self._blocks:
            return []
        scores = np.concatenate([block.astype(np.float32) @ query for block in self._blocks])
        best = np.argpartition(-scores, count)[:count] if count < len(scores) else slice(None)
        return list(zip(scores[best].tolist(), self._numbers[best].tolist(), strict=True))
