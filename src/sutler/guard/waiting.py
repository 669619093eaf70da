"""Adds that wait for a secret or a login, kept so that the owner sees what would receive it."""

import re
import shlex
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from sutler.core.context import Context
from sutler.core.data import decode, digest, encode
from sutler.core.errors import Code, Missing, NeedsInput, SutlerError
from sutler.core.source import SourceRecord
from sutler.core.text import summary
from sutler.guard.notifications import is_owner_present, tell_owner
from sutler.runtime import Runtime
from sutler.secrets.store import LOGIN, Secrets

LIFE_SECONDS = 24 * 3600  # getting a key from a provider can take a while
MAX_WAITING = 100


class Wait(msgspec.Struct, frozen=True, omit_defaults=True):
    """What has become of a request for keys."""

    doubted: tuple[str, ...] = ()  # the stored ones that may be wrong, or optional ones that it turned out to need
    problem: str = ""  # what failed with them, redacted
    denied: bool = False  # the owner will not give them


class WaitingAdds:
    """The table of adds, and of connected sources, that wait for the owner to give or correct a secret or a login."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._clock = runtime.clock
        self._store = runtime.store

    def ask(self, record: SourceRecord, missing: Sequence[Missing], context: Context) -> SutlerError:
        """Keep the add for the owner to see, and return the error to raise. One that is stored already was refused."""
        if not (secrets := [item for item in missing if item.secret]):
            return needs_input(record.alias, missing)
        record = replace(record, secrets=tuple({item.name: item for item in (*record.secrets, *secrets)}.values()))
        absent = self.missing(record)
        refused = [item for item in secrets if item not in absent]
        if not self._open(record, Wait(tuple(item.name for item in refused)), context):
            return refusal(record.alias, secrets)
        error = needs_input(record.alias, missing)
        error.message += " It did not accept what is stored." * bool(refused)
        return error

    def doubt(self, record: SourceRecord, problem: str, context: Context, names: Collection[str] = ()) -> list[str]:
        """Something failed that a wrong or absent key would explain, so the owner is asked for it.

        By default that is all the keys that they gave. Returns the commands that set them.
        """
        keys = [item for item in (self._named(record, names) if names else self.given(record)) if item.kind != "login"]
        wait = Wait(tuple(item.name for item in keys), summary(self._runtime.secrets.redact(problem), 400))
        is_asked = keys and self._open(record, wait, context)
        return [command_for(record.alias, item) for item in keys if is_asked]

    def is_refused(self, record: SourceRecord) -> bool:
        wait = self.state(record)
        return bool(wait and wait.denied) or any(other.identity == record.identity for other in self.denied())

    def check_not_refused(self, record: SourceRecord, context: Context) -> None:
        """Before the owner is asked about an add. A new plan does not yet know that it needs what they refused."""
        for other in () if is_owner_present(context) else self.denied():
            if other.identity == record.identity and (missing := self.missing(other)):
                raise refusal(record.alias, missing)

    def _open(self, record: SourceRecord, wait: Wait, context: Context) -> bool:
        """False if the owner has refused it. Their own add asks again, since they may have changed their mind."""
        if self.is_refused(record) and not is_owner_present(context):
            return False
        if not (self.state(record) and self.wanted(self.get(record.alias) or record)):
            tell_owner(self._runtime, context, record.alias, "a key or a login")
        self._store.write_soon(self.put, replace(record, project=record.project or str(context.project or "")), wait)
        return True

    def put(self, record: SourceRecord, wait: Wait | None = None) -> None:
        """By default it keeps what has become of it so far."""
        with self._store.transaction():
            stored = record.stored() | {"wait": wait or self.state(record) or Wait()}
            self._store.rows("DELETE FROM waiting_adds WHERE alias = ?", _displaced(record))
            for other, its_wait in self._rows(record.alias):
                if its_wait.denied and other.origin != record.origin:
                    statement = "UPDATE OR REPLACE waiting_adds SET alias = ? WHERE alias = ?"
                    self._store.rows(statement, _displaced(other), record.alias)
            row = record.alias, self._clock(), encode(stored)
            self._store.rows("INSERT OR REPLACE INTO waiting_adds VALUES (?, ?, ?)", *row)
            newest = "SELECT alias FROM waiting_adds ORDER BY made DESC LIMIT ?"
            self._store.rows(f"DELETE FROM waiting_adds WHERE alias NOT IN ({newest})", MAX_WAITING)

    def settle(self, identity: str) -> None:
        """The owner has given a key, or the source has accepted one, so no doubt or refusal stands."""
        for record, wait in self._rows():
            if record.identity == identity and wait != Wait():
                self.put(record, Wait())

    def get(self, alias: str) -> SourceRecord | None:
        """Also one that was refused, since giving its key takes that back."""
        return next((record for record, _ in self._rows(alias)), None)

    def all(self) -> list[SourceRecord]:
        return [record for record, wait in self._rows() if not wait.denied]

    def denied(self) -> list[SourceRecord]:
        return [record for record, wait in self._rows() if wait.denied]

    def state(self, record: SourceRecord) -> Wait | None:
        """Other settings do not make it another request, as with a denied add."""
        rows = *self._rows(record.alias), *self._rows(_displaced(record))
        return next((wait for other, wait in rows if other.origin == record.origin), None)

    def missing(self, record: SourceRecord) -> list[Missing]:
        """The secrets that it needs and lacks."""
        names = self._runtime.secrets.names(record.identity)
        has_login = any(name.startswith(LOGIN) for name in names)
        return [item for item in record.secrets if not (has_login if item.kind == "login" else item.name in names)]

    def given(self, record: SourceRecord) -> list[Missing]:
        """The secrets and the login that the owner has given it, other than in config.toml."""
        declared = {item.name: item for item in (*record.optional_secrets, *record.secrets)}
        stored = [one.name for one in self._runtime.secrets.bindings(record.identity) if one.place != "config"]
        keys = [declared.get(name) or Missing(name, "variable", True) for name in stored if not name.startswith(LOGIN)]
        return keys + [Missing("login", "login", secret=True)] * (len(keys) < len(stored))

    def wanted(self, record: SourceRecord) -> list[Missing]:
        """What the owner is asked for now: the secrets that it lacks, and those that may be wrong."""
        wait = self.state(record) or Wait()
        doubted = self._named(record, wait.doubted) if wait.doubted else []
        return [] if wait.denied else [*self.missing(record), *doubted]

    def unused(self, record: SourceRecord) -> list[Missing]:
        """The optional keys that it has not been given."""
        taken = {*self._runtime.secrets.names(record.identity), *(item.name for item in record.secrets)}
        return [item for item in record.optional_secrets if item.kind != "login" and item.name not in taken]

    def _named(self, record: SourceRecord, names: Collection[str]) -> list[Missing]:
        return [item for item in (*self.given(record), *self.unused(record)) if item.name in names]

    def drop(self, record: SourceRecord) -> None:
        """Unless it is another source that waits for this alias."""
        for key in (record.alias, _displaced(record)):
            if (waiting := self.get(key)) and waiting.identity == record.identity:
                self._store.rows("DELETE FROM waiting_adds WHERE alias = ?", key)

    def _rows(self, alias: str | None = None) -> list[tuple[SourceRecord, Wait]]:
        query = "SELECT record FROM waiting_adds WHERE made > ? AND alias = coalesce(?, alias)"
        rows = [decode(stored) for (stored,) in self._store.rows(query, self._clock() - LIFE_SECONDS, alias)]
        return [(SourceRecord.from_stored(row), msgspec.convert(row.get("wait", {}), Wait)) for row in rows]


def _displaced(record: SourceRecord) -> str:
    """The table's key for a refusal, once another source waits under its alias. No alias has a space."""
    return f"{record.alias} {digest(record.origin)[:16]}"


def refusal(alias: str, secrets: Sequence[Missing]) -> SutlerError:
    next = "Do not repeat it or try another way. Tell the owner what is left undone."
    return SutlerError(Code.DENIED, f"The owner refused to give {alias} {names_of(secrets)}.", next, alias=alias)


def names_of(missing: Sequence[Missing]) -> str:
    return ", ".join("a login" if item.kind == "login" else item.name for item in missing)


def command_for(alias: str, missing: Missing) -> str:
    """A name comes from a stranger's entry, and the owner will paste this into a shell."""
    words = ["login", alias] if missing.kind == "login" else ["secret", "set", alias, missing.name]
    return shlex.join(["sutler", *words])


def needs_input(alias: str, missing: Sequence[Missing]) -> NeedsInput:
    secret = [item for item in missing if item.secret]
    plain = [item.name for item in missing if not item.secret]
    commands = " and ".join(f"`{command_for(alias, item)}`" for item in secret)
    if plain:  # settings are part of what a secret is bound to, so they come first
        next = f"Repeat the call with {', '.join(plain)} in `settings`."
        next += f" After that, the owner must run {commands}." if secret else ""
    else:
        next = f"Stop and ask the owner to run {commands} in a terminal, then repeat this call unchanged."
        next += " Never ask for the value yourself."
    return NeedsInput(missing, f"{alias} needs {names_of(missing)}.", next, alias=alias)


def refuse_secret_settings(record: SourceRecord, secrets: Secrets, waiting: WaitingAdds) -> None:
    """The add is kept without them, so that the owner can go straight to `secret set`."""
    if not record.settings:
        return
    from sutler.guard.checks import settings

    declared = [item.name for item in (*record.secrets, *record.optional_secrets)]
    found = settings.secret_settings(record.settings, declared, lambda value: secrets.redact(value) is not value)
    if not found:
        return
    variables = [key for key in found if key in declared or re.fullmatch(r"[A-Z_][A-Z0-9_]*", key)]
    missing = [Missing(name, "variable", secret=True) for name in variables or ["NAME"]]
    if variables == found:
        plain = {key: value for key, value in record.settings.items() if key not in found}
        wanted = tuple({item.name: item for item in (*missing, *record.secrets)}.values())
        setup = replace(record.setup, state={})
        waiting.put(replace(record, settings=plain, secrets=wanted, setup=setup, destination="", identifier=""))
    commands = " and ".join(f"`{command_for(record.alias, item)}`" for item in missing)
    message = f"`settings` must not carry a secret, and {', '.join(found)} holds one. It was not stored."
    next = f"Repeat the call without it. Only the owner gives a secret, in a terminal: {commands}."
    raise SutlerError(Code.SECRET_IN_SETTINGS, message, next, names=found)
