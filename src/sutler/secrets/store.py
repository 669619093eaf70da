"""The secret store: each secret is bound to one source's identity, and redacted once this process has seen it.

state.db holds only names and references. Values are in a vault, and never in a record, a request or the audit.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from sutler.config.home import Home
from sutler.config.settings import Settings
from sutler.core.data import Json, decode, digest
from sutler.core.errors import Code, SutlerError
from sutler.secrets import templates, vaults
from sutler.secrets.vaults import REFERENCES, FileVault, KeyringVault, follow
from sutler.storage.store import Store

if TYPE_CHECKING:
    from sutler.core.source import SourceRecord
    from sutler.secrets.redaction import Redactor

LOGIN = "login:"  # the names under which OAuth logins are kept
TRASHED = "trash:"  # with the id of an item in the trash: the identity of its secrets, which no source has
COMMAND_CACHE_SECONDS = 300  # a password manager is not asked at every call


class Binding(msgspec.Struct, frozen=True):
    """All that may be shown of a secret."""

    identity: str
    name: str
    place: str  # keyring, file, reference or config
    reference: str  # for config: which `[[secrets]]` entry. For a vault: its key there, if that is not the usual one
    stamp: str  # changes whenever it is set

    @property
    def key(self) -> str:
        """Under which a vault keeps its value."""
        return self.reference or f"{self.identity}/{self.name}"


class ConfiguredSecret(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[secrets]]` entry. It fits only a source with exactly these settings, since a setting can redirect it."""

    source: str
    name: str
    value: str
    settings: Json = {}
    code_hash: str = ""

    @property
    def key(self) -> str:
        return digest([self.source, self.name, self.settings, self.code_hash])[:32]

    def fits(self, record: "SourceRecord") -> bool:
        return (
            self.source == record.origin
            and self.settings == record.settings
            and self.code_hash in ("", record.code_hash)
        )


class Secrets:
    """Stores, finds and redacts the secrets of all sources."""

    def __init__(self, home: Home, settings: Settings, store: Store) -> None:
        self.problems: list[str] = []  # with `[[secrets]]` entries
        self._store = store
        self._choice = settings.secret_store
        self._vaults: dict[str, FileVault | KeyringVault] = {
            "file": FileVault(home.root / "secrets"),
            "keyring": KeyringVault(home.root),
        }
        self._cache: dict[str, tuple[float, str]] = {}
        self._knows_any = False
        self._reading: threading.Thread | None = None  # the keyring, for `conceal_stored`
        self._read_stamps: set[str] = set()  # of the secrets that it has read
        self._configured = self._parse(settings)
        self._conceal_quick_ones()

    def get(self, identity: str, name: str) -> str | None:
        """None when it is not set. Raises SutlerError when it is set, but its keyring or reference fails."""
        return next((self._value(binding) for binding in self.bindings(identity) if binding.name == name), None)

    async def fetch(self, identity: str) -> None:
        """Read a source's slow secrets in a thread, so that `get` does not hold up the event loop."""
        for binding in self.bindings(identity):
            if not self._is_quick_to_read(binding):
                await asyncio.to_thread(self._value, binding)

    def names(self, identity: str) -> list[str]:
        return [binding.name for binding in self.bindings(identity)]

    def bindings(self, identity: str | None = None) -> list[Binding]:
        """Those of one identity; by default all that are not in the trash."""
        query = "SELECT identity, name, place, reference, stamp FROM secrets"
        if identity is None:
            rows = self._store.rows(f"{query} WHERE instr(identity, ?) != 1 ORDER BY identity, name", TRASHED)
        else:
            rows = self._store.rows(f"{query} WHERE identity = ? ORDER BY name", identity)
        return [Binding(*row) for row in rows if row[2] != "config" or row[3] in self._configured]

    def set(self, identity: str, name: str, value_or_reference: str, *, literal: bool = False) -> None:
        """Pass `literal` for a value that the owner did not type. A login is never taken for a reference."""
        former, keep = self._stage(identity, name, value_or_reference, literal)
        place, reference = keep()
        self._bind(identity, name, place, reference)
        if former and former.place != place:
            self._vaults[former.place].delete(former.key)

    async def save(self, identity: str, name: str, value_or_reference: str, *, literal: bool = False) -> None:
        """As `set`, without blocking the event loop while the database is locked or the keyring asks the owner."""
        former, keep = self._stage(identity, name, value_or_reference, literal)
        place, reference = await asyncio.to_thread(keep)
        await self._store.write(self._bind, identity, name, place, reference)
        if former and former.place != place:
            await asyncio.to_thread(self._vaults[former.place].delete, former.key)

    def _stage(
        self, identity: str, name: str, value: str, literal: bool
    ) -> tuple[Binding | None, Callable[[], tuple[str, str]]]:
        """The stored secret that it replaces, and a function that keeps the value and gives its place and reference."""
        if not value.strip() or "\0" in value:
            raise SutlerError(Code.BAD_SECRET, f"The value of {name} is empty or not text.", "Give its value again.")
        former = next((one for one in self.bindings(identity) if one.name == name and one.place in self._vaults), None)
        if value.startswith(REFERENCES) and not literal and not name.startswith(LOGIN):
            return former, lambda: ("reference", _anchored(value))
        self._remember(name, value)
        key = former.key if former else self._unused_key(identity, name)
        return former, lambda: (self._keep(key, value), "" if key == f"{identity}/{name}" else key)

    def move(self, identity: str, to: str, names: Collection[str] | None = None, prefix: str = "") -> list[str]:
        """Bind secrets to another identity, and return their names. No vault is touched, so a transaction covers it.

        Those of config.toml stay, and so does one whose name the other identity has already. `prefix` is put before
        each name.
        """
        with self._store.transaction() as db:
            taken = self.names(to)
            moving = [
                one for one in self.bindings(identity) if one.place != "config" and prefix + one.name not in taken
            ]
            moving = [one for one in moving if names is None or one.name in names]
            for one in moving:
                reference = one.key if one.place in self._vaults else one.reference
                db.execute(
                    "UPDATE OR REPLACE secrets SET (identity, name, reference) = (?, ?, ?) "
                    "WHERE identity = ? AND name = ?",
                    (to, prefix + one.name, reference, identity, one.name),
                )
        return [one.name for one in moving]

    def copy(self, identity: str, to: str) -> None:
        """Give another identity the secrets that it lacks. A reference or a template stays one."""
        taken = self.names(to)
        for one in (one for one in self.bindings(identity) if one.name not in taken):
            if one.place not in self._vaults:
                self.set(to, one.name, self._reference(one))
            elif (stored := self._vaults[one.place].read(one.key)) is not None:
                self.set(to, one.name, stored, literal=True)

    def remove(self, identity: str, name: str | None = None) -> None:
        for binding in self.bindings(identity):
            if name in (None, binding.name):
                self._store.rows("DELETE FROM secrets WHERE identity = ? AND name = ?", identity, binding.name)
                if binding.place in self._vaults:
                    self._vaults[binding.place].delete(binding.key)

    def adopt(self, record: "SourceRecord") -> None:
        """Bind the `[[secrets]]` entries that fit this source. Their values stay where config.toml says they are."""
        for key, entry in self._configured.items():
            if entry.fits(record) and entry.name not in self.names(record.identity):
                self._bind(record.identity, entry.name, "config", key)

    def resolve(self, value_or_reference: str) -> str:
        """For a key in config.toml."""
        value = value_or_reference
        if value.startswith("cmd:"):
            expiry, found = self._cache.get(value, (0.0, ""))
            if time.monotonic() >= expiry:
                found = follow(value)
                self._cache[value] = time.monotonic() + COMMAND_CACHE_SECONDS, found
            value = found
        elif value.startswith(REFERENCES):
            value = follow(value)
        self.conceal(value)
        return value

    def conceal(self, value: str) -> None:
        """Redact this too, such as a token that was derived from a secret."""
        if value:
            self._redactor.conceal(value)
            self._knows_any = True

    def conceal_stored(self) -> bool:
        """Redact also those in the keyring, and those set since this process began. No `cmd:` reference is run.

        False if the keyring has not given them. A locked one is waited for only briefly, and read once it is unlocked.
        """
        self._conceal_quick_ones()
        kept = [binding for binding in self.bindings() if binding.place == "keyring"]

        def read() -> None:
            with contextlib.suppress(SutlerError):
                for binding in kept:
                    self._value(binding)
                    self._read_stamps.add(binding.stamp)

        stamps = {binding.stamp for binding in kept}
        if stamps - self._read_stamps and not (self._reading and self._reading.is_alive()):
            self._reading = threading.Thread(target=read, daemon=True)
            self._reading.start()
            self._reading.join(vaults.KEYRING_SECONDS)
        return stamps <= self._read_stamps

    def redact(self, value: Any) -> Any:
        """Any JSON value, or bytes. The same object comes back when nothing in it is secret."""
        return self._redactor.redact(value) if self._knows_any else value

    @cached_property
    def _redactor(self) -> "Redactor":
        from sutler.secrets.redaction import Redactor

        return Redactor()

    def _value(self, binding: Binding) -> str | None:
        if binding.place not in self._vaults:
            return self.resolve(self._reference(binding))
        if binding.stamp not in self._cache:
            if (value := self._vaults[binding.place].read(binding.key)) is None:
                return None
            self._remember(binding.name, value)
            self._cache[binding.stamp] = 0.0, value
        value = self._cache[binding.stamp][1]
        return self._filled(binding.name, value) if value.startswith(templates.STORED) else value

    def _filled(self, name: str, stored: str) -> str | None:
        """A variable may as well hold a folder or a region, so only what may be a key is redacted."""
        from sutler.secrets.private_values import KEY_PLACEHOLDER, is_harmless, is_private

        if (filled := templates.fill(stored.removeprefix(templates.STORED))) is None:
            return None
        value, parts = filled
        is_key = not KEY_PLACEHOLDER.fullmatch(f"{{{name}}}") and is_private(name, value)
        for variable, part in parts.items():
            if is_private(variable, part) or (is_key and not is_harmless(part)):
                self.conceal(part)
        if is_key:
            self.conceal(value)
        return value

    def _reference(self, binding: Binding) -> str:
        return self._configured[binding.reference].value if binding.place == "config" else binding.reference

    def _is_quick_to_read(self, binding: Binding) -> bool:
        """Whether reading it can neither take long nor prompt anyone."""
        return binding.place != "keyring" and not self._reference(binding).startswith("cmd:")

    def _conceal_quick_ones(self) -> None:
        """A secret can turn up in the answer of a source that was never given it."""
        for binding in filter(self._is_quick_to_read, self.bindings()):
            with contextlib.suppress(SutlerError):
                self._value(binding)

    def _remember(self, name: str, value: str) -> None:
        self.conceal(value)
        if name.startswith(LOGIN):
            with contextlib.suppress(ValueError):
                for token in _tokens(decode(value)):
                    self.conceal(token)

    def _unused_key(self, identity: str, name: str) -> str:
        """A secret that was moved keeps its key, so a new one must not take that."""
        key = f"{identity}/{name}"
        taken = self._store.value("SELECT 1 FROM secrets WHERE reference = ?", key)
        return f"{key}/{os.urandom(4).hex()}" if taken else key

    def _keep(self, key: str, value: str) -> str:
        if self._choice == "keyring" or (self._choice == "auto" and KeyringVault.is_likely()):
            try:
                self._vaults["keyring"].write(key, value)
                return "keyring"
            except SutlerError:
                if self._choice == "keyring":
                    raise
        self._vaults["file"].write(key, value)
        return "file"

    def _bind(self, identity: str, name: str, place: str, reference: str) -> None:
        row = identity, name, place, reference, os.urandom(8).hex()
        self._store.rows("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?, ?)", *row)

    def _parse(self, settings: Settings) -> dict[str, ConfiguredSecret]:
        parsed = []
        for number, entry in enumerate(settings.secrets, 1):
            try:
                parsed.append(msgspec.convert(entry, ConfiguredSecret))
            except msgspec.ValidationError as error:
                self.problems.append(settings.entry_problem("secrets", number, str(error)))
        return {entry.key: entry for entry in parsed}


def _anchored(reference: str) -> str:
    """A file is named absolutely, since the reference is followed from other folders."""
    if reference.startswith("file:"):
        return "file:" + os.path.abspath(os.path.expanduser(reference.removeprefix("file:").strip()))
    return reference


def _tokens(login: Any) -> list[str]:
    if not isinstance(login, dict):
        return []
    own = [value for key, value in login.items() if isinstance(value, str) and key.endswith(("_token", "_secret"))]
    return own + [token for inner in login.values() for token in _tokens(inner)]
