"""What the owner asks to change in a source, and the difference that it would make."""

import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sutler.broker.access import parse_access
from sutler.config.home import Home
from sutler.core.access import Access
from sutler.core.data import Json, dumps
from sutler.core.errors import not_found
from sutler.core.source import PRIVATE_HOME, SourceRecord
from sutler.guard.checks.settings import MASK, masked
from sutler.secrets.private_values import is_harmless

NONE = "none"


class AccessChange(msgspec.Struct, frozen=True, kw_only=True):
    """Folders and hosts to add or take away. `none` in a list takes away all that the source had of that kind."""

    whole: Json | None = None  # as `capability_add` takes it, in place of what the source has
    read: tuple[str, ...] = ()  # a folder that it could write becomes read-only
    write: tuple[str, ...] = ()
    network: tuple[str, ...] = ()  # "*" is the public internet; a host that is named takes its place
    revoke: tuple[str, ...] = ()

    def applied_to(self, access: Access, project: Path | None, home: Home) -> Access:
        if self.whole is not None:
            access = parse_access(self.whole, project, home)

        def parsed(kind: str, given: Iterable[str]) -> Access:
            return parse_access({kind: [one for one in given if one != NONE]}, project, home)

        read, write, hosts = parsed("read", self.read), parsed("write", self.write), parsed("network", self.network)
        gone = {_granted_as(text, access, project) for text in self.revoke}
        public = any(host not in hosts.endpoints for host in hosts.network)
        kept = Access(
            tuple(one for one in access.read if NONE not in self.read and one not in gone),
            tuple(one for one in access.write if NONE not in self.write and one not in {*gone, *read.read}),
            tuple(one for one in access.network if NONE not in self.network and one not in {*gone, "*" * public}),
            access.sandbox,
        )
        joined = kept | read | write | hosts
        return replace(joined, read=tuple(one for one in joined.read if one not in joined.write))


def _granted_as(text: str, access: Access, project: Path | None) -> str:
    """The grant that the owner means. A folder need not exist any longer."""
    granted, folder = (*access.folders, *access.network), str(((project or Path()) / Path(text).expanduser()).resolve())
    if found := next((one for one in (text.lower(), folder) if one in granted), None):
        return found
    raise not_found("granted folder or host", text, granted, f"It has {dumps(access.shown())}.")


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """All that is left at its default stays as it is."""

    settings: Json = {}  # None removes one
    access: AccessChange = AccessChange()
    version: str = ""  # or "latest"
    sandbox: bool | None = None
    data: tuple[str, ...] = ()  # files and folders in the home folder that an imported server takes into the sandbox
    off: tuple[str, ...] = ()  # tools, or patterns for them
    ask: tuple[str, ...] = ()
    on: tuple[str, ...] = ()

    def settings_from(self, settings: Json) -> Json:
        for name in (name for name, value in self.settings.items() if value is None and name not in settings):
            raise not_found("setting", name, settings, f"It has: {', '.join(settings) or 'none'}.")
        return {name: value for name, value in (settings | self.settings).items() if value is not None}


class Aspect(StrEnum):
    """What a line of a difference is about."""

    SOURCE = "source"
    VERSION = "version"
    CODE = "code"
    DESTINATION = "destination"
    SANDBOX = "sandbox"
    READ = "read"
    WRITE = "write"
    NETWORK = "network"
    SETTING = "setting"
    TOOLS = "tools"


class Line(msgspec.Struct, frozen=True):
    """One thing that is added (`before` is None), removed (`after` is None) or changed."""

    aspect: Aspect
    before: str | None
    after: str | None
    name: str = ""  # of a setting

    @property
    def sign(self) -> str:
        return "+" if self.before is None else "-" if self.after is None else "~"

    @property
    def text(self) -> str:
        values = [one for one in (self.before, self.after) if one is not None]
        text = "the public internet" if (self.aspect, values) == (Aspect.NETWORK, ["*"]) else " → ".join(values)
        return f"{self.name} = {text}" if self.name else text


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """What an edit would do, for the owner to read. It holds no secret's value."""

    alias: str
    lines: tuple[Line, ...]
    secrets: tuple[str, ...] = ()  # the names of those that it keeps
    reasons: tuple[str, ...] = ()  # what the owner grants by agreeing
    notes: tuple[str, ...] = ()


def lines_between(old: SourceRecord, new: SourceRecord, origins: tuple[str, str], *, granted: bool) -> tuple[Line, ...]:
    """`origins` are theirs, as they may be shown. Unless `old` is still `granted`, all access of `new` is added."""
    single = {
        Aspect.SOURCE: origins,
        Aspect.VERSION: (old.version, new.version or ("the newest" if new.kind == "package" else old.version)),
        Aspect.CODE: (old.code_hash[:16], new.code_hash[:16]),
        Aspect.DESTINATION: (masked(old.destination), masked(new.destination or old.destination)),
        Aspect.SANDBOX: (old.sandbox, new.sandbox),
    }
    lines = [Line(aspect, was or None, now or None) for aspect, (was, now) in single.items() if was != now]
    several = {
        Aspect.READ: (old.access.read, new.access.read),
        Aspect.WRITE: (old.access.write, new.access.write),
        Aspect.NETWORK: (old.access.network, new.access.network),
        Aspect.TOOLS: (tuple(map(str, old.tool_rules)), tuple(map(str, new.tool_rules))),
    }
    for aspect, (before, after) in several.items():
        lines += [Line(aspect, one, None) for one in before if one not in after]
        kept = before if granted or aspect == Aspect.TOOLS else ()
        lines += [Line(aspect, None, one) for one in after if one not in kept]
    for name in old.settings | new.settings:
        if (values := (old.settings.get(name), new.settings.get(name)))[0] != values[1]:
            lines.append(Line(Aspect.SETTING, _shown(values[0], old), _shown(values[1], old), name))
    return tuple(lines)


def shown_settings(record: SourceRecord, redact: Callable[[Any], Any]) -> Json:
    """With a mask for each value, or word among its arguments, that may hold a secret."""

    def shown(value: object) -> object:
        is_plain = not value or (redact(value) == value and MASK not in str(_shown(value, record)))
        return value if is_plain else MASK

    settings = {name: shown(value) for name, value in record.settings.items() if name != "args"}
    if args := record.settings.get("args"):
        settings["args"] = [word if shown([word]) != MASK else MASK for word in args]
    return settings


def _shown(value: object, record: SourceRecord) -> str | None:
    """Any value of an imported server may be a key."""
    if value is None:
        return None
    if record.imported and isinstance(value, list):
        return " ".join(
            word if re.fullmatch(r"--?[a-z-]+", word) else str(_shown(word, record)) for word in map(str, value)
        )
    text = value if isinstance(value, str) else dumps(value)
    return MASK if record.imported and not is_harmless(text.removeprefix(PRIVATE_HOME)) else masked(text)
