"""Pins: the tool definitions that are trusted. A new one is pinned if it is clean; a changed one needs the owner."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from sutler.core.data import Json, decode, digest, encode
from sutler.core.source import Capability
from sutler.runtime import Runtime

DENIED = "The owner denied this definition."  # a finding

Check = Callable[[Capability], list[str]]


class Held(msgspec.Struct, frozen=True):
    """A definition that waits for the owner."""

    name: str
    digest: str
    definition: Json
    pinned: Json | None  # what it was before, if it changed
    findings: tuple[str, ...] = ()

    @property
    def why(self) -> str:
        changed = ["Its definition changed since it was verified."] if self.pinned is not None else []
        found = (text if text == DENIED else f"A static check found: {text}" for text in self.findings)
        return " ".join([*changed, *found])


def fingerprint(capability: Capability) -> str:
    return digest([capability.definition, capability.effect])[:32]


class Pins:
    """The table of pins, by identity: neither a new alias nor an update resets them."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store

    def review(self, identity: str, capabilities: Sequence[Capability], check: Check, *, adding: bool) -> list[Held]:
        """Pin what is new and clean, and return the rest."""
        known = dict(self._store.rows("SELECT name, digests FROM pins WHERE identity = ?", identity))
        new, held = [], []
        for capability in capabilities:
            if capability.relay or (new_digest := fingerprint(capability)) in known.get(capability.name, ""):
                continue
            findings = check(capability)
            if findings or capability.name in known:
                held.append(self.hold(identity, capability, findings))
            else:
                new.append((identity, capability.name, new_digest, encode(capability.definition)))
        if new or adding or held != self.held(identity):
            with self._store.transaction() as db:
                # Only the first add after a grant brings marks that count: the agent can repeat an add at will.
                counts = (
                    db.execute("INSERT OR IGNORE INTO marks_taken VALUES (?)", (identity,)).rowcount if adding else 0
                )
                db.executemany(f"INSERT OR IGNORE INTO pins VALUES (?, ?, ?, {counts}, ?)", new)
                db.execute("DELETE FROM held WHERE identity = ?", (identity,))
                rows = [(identity, item.name, encode(item)) for item in held]
                db.executemany("INSERT OR REPLACE INTO held VALUES (?, ?, ?)", rows)
        return held

    def hold(self, identity: str, capability: Capability, findings: Iterable[str]) -> Held:
        before = self._store.value(
            "SELECT definition FROM pins WHERE identity = ? AND name = ?", identity, capability.name
        )
        redact = self._runtime.secrets.redact
        pinned = None if before is None else redact(decode(before))
        return Held(capability.name, fingerprint(capability), redact(capability.definition), pinned, tuple(findings))

    def held(self, identity: str) -> list[Held]:
        rows = self._store.rows("SELECT held FROM held WHERE identity = ? ORDER BY rowid", identity)
        return [msgspec.convert(decode(stored), Held) for (stored,) in rows]

    def has_any(self, identity: str) -> bool:
        return bool(self._store.value("SELECT 1 FROM pins WHERE identity = ? LIMIT 1", identity))

    def is_pinned(self, identity: str, capability: Capability) -> bool:
        return fingerprint(capability) in self._digests(identity, capability.name)

    def accept(self, identity: str, seen: Iterable[Held]) -> None:
        """The owner has read these. What was pinned before stays good, for another alias or a way back."""
        with self._store.transaction():
            for item in seen:
                digests = f"{self._digests(identity, item.name)} {item.digest}"
                row = identity, item.name, digests, encode(item.definition)
                self._store.rows("INSERT OR REPLACE INTO pins VALUES (?, ?, ?, 1, ?)", *row)
                self._store.rows("DELETE FROM held WHERE identity = ? AND name = ?", identity, item.name)

    def granted(self, identity: str, *, add_follows: bool) -> None:
        """The read-only marks of this moment count, and those that the add which was granted goes on to find."""
        self._store.rows("UPDATE pins SET mark_counts = 1 WHERE identity = ?", identity)
        if add_follows:
            self._store.rows("DELETE FROM marks_taken WHERE identity = ?", identity)

    def came_after_grant(self, identity: str, name: str) -> bool:
        query = "SELECT 1 FROM pins WHERE identity = ? AND name = ? AND NOT mark_counts"
        return bool(self._store.value(query, identity, name))

    def copy(self, identity: str, to: str) -> None:
        """For the edited form of a source, so that a definition which changes meanwhile is still held back."""
        columns = "name, digests, mark_counts, definition"
        self._store.rows(f"INSERT OR IGNORE INTO pins SELECT ?, {columns} FROM pins WHERE identity = ?", to, identity)

    def forget(self, identity: str, *, keep_pins: bool) -> None:
        for table in ("held",) if keep_pins else ("held", "pins", "marks_taken"):
            self._store.rows(f"DELETE FROM {table} WHERE identity = ?", identity)

    def _digests(self, identity: str, name: str) -> str:
        return self._store.value("SELECT digests FROM pins WHERE identity = ? AND name = ?", identity, name) or ""
