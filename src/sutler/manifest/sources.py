"""Converts between a source's entry in `sutler.toml` and a connected source, and finds where the two differ."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sutler.broker.access import parse_access
from sutler.broker.catalog import CatalogEntry, tools_of
from sutler.broker.projects import follow
from sutler.config.home import Home
from sutler.connectors.identifiers import Identified, identify, without_arguments
from sutler.core.access import Access
from sutler.core.data import Json, digest
from sutler.core.errors import Code, SutlerError
from sutler.core.source import Capability, SourceRecord
from sutler.core.tool_rules import EVERY_TOOL, ToolRule, always_asks, is_off, literal
from sutler.files.opening import within
from sutler.files.repositories import main_folder
from sutler.guard.policy import covers, is_url
from sutler.manifest.definitions import changed_tools, definition_hashes
from sutler.manifest.imported import shareable_inputs
from sutler.manifest.project_files import inside, with_placeholder, with_project
from sutler.manifest.schema import SourceEntry, SourceLock
from sutler.packages.locking import is_installed, is_package
from sutler.process.programs import split_command
from sutler.runtime import Runtime
from sutler.secrets.store import LOGIN


class WantedSource(msgspec.Struct, frozen=True):
    """An entry with its pins, and with the arguments of its add in this project."""

    name: str
    entry: SourceEntry
    written_lock: SourceLock | None
    identifier: str
    settings: Json
    access: Access

    @property
    def lock(self) -> SourceLock | None:
        """The pins that still count. Other settings can bring other tools."""
        if not (lock := self.written_lock) or lock.identifier != self.entry.identifier:
            return None
        same_tools = self.entry.pin_tools and lock.settings == settings_digest(self.entry.settings)
        return lock if same_tools else replace(lock, tools=None)

    @property
    def is_pinned(self) -> bool:
        return self.lock is not None and (self.lock.tools is not None or not self.entry.pin_tools)

    @property
    def fingerprint(self) -> str:
        """Of all that the files say of it."""
        return digest([self.entry, self.written_lock])


def settings_digest(settings: Json) -> str:
    return digest(settings)[:16] if settings else ""


def wanted_source(alias: str, entry: SourceEntry, lock: SourceLock | None, project: Path, home: Home) -> WantedSource:
    identifier = _each_word(entry.identifier, project, lambda word: with_project(word, project))
    settings, more = with_project(entry.settings, project), entry.settings.get("args", [])
    meant = identify(identifier, project)
    if meant.scheme == "openapi" and not (_is_local(meant) or is_url(meant.target.lower())):
        raise _inline_document()
    if meant.args and isinstance(more, list):  # of an npx or uvx line
        settings["args"] = [*meant.args, *settings.get("args", ())]
    return WantedSource(alias, entry, lock, without_arguments(identifier), settings, access_of(entry, project, home))


def access_of(entry: SourceEntry, project: Path, home: Home) -> Access:
    """Its folders need not exist yet, since git keeps no empty one."""
    read = {str(inside(project, folder, to_write=False)) for folder in entry.read}
    write = {str(inside(project, folder, to_write=True)) for folder in entry.write}
    for file in filter(os.path.isfile, read | write):
        raise SutlerError(Code.BAD_ACCESS, f"Access is given to folders, and {file} is a file.", "Name its folder.")
    hosts = entry.network if isinstance(entry.network, bool) else list(entry.network)
    network = parse_access({"network": hosts}, project, home).network
    return Access(tuple(sorted(read - write)), tuple(sorted(write)), network, entry.sandbox)


def projects_using(record: SourceRecord) -> set[str]:
    """Each by its repository's main working tree. "" stands for callers outside any project, and for unknown ones."""
    unknown = [""] if record.mount.used_in is None and record.mount.mode == "auto" else []
    return set(map(main_folder, (record.project, *record.grants_by_project, *(record.mount.used_in or unknown))))


def entry_for(runtime: Runtime, stored: CatalogEntry, project: Path) -> SourceEntry:
    """The entry that would make this source as it runs in this project. Raises if there can be none."""
    record, tools = stored.record, tools_of(stored.listing)
    if record.as_in_host and record.runs_code:
        next = f"Run `sutler edit {record.alias} --sandbox` first."
        raise SutlerError(Code.UNSUPPORTED, "It is imported from a host, and runs with no sandbox.", next)
    here, lack = follow(record, project, runtime.home)
    if lack:
        raise lack.error()
    for folder in (folder for folder in here.access.folders if not within(folder, str(project))):
        next = f"Narrow it with `sutler edit {record.alias}`."
        raise SutlerError(Code.UNSUPPORTED, f"It reaches {folder}, which is outside the project.", next)
    read, write = (
        tuple(Path(folder).relative_to(project).as_posix() for folder in folders)
        for folders in (here.access.read, here.access.write)
    )
    settings = {name: value for name, value in record.settings.items() if value is not None}
    secrets = [name for name in runtime.secrets.names(record.identity) if not name.startswith(LOGIN)]
    if record.imported:
        settings, secrets = shareable_inputs(record, secrets)
    follows = here.access.folders or _is_same_repository(record, project)
    entry = SourceEntry(
        identifier=_portable_identifier(record, project),
        read=read,
        write=write,
        network=True if record.access.network == ("*",) else record.access.network or False,
        sandbox=record.access.sandbox,
        secrets=tuple(secrets),
        settings=with_placeholder(settings, record.project if follows else project),
    )
    return _with_switches(entry, record.tool_rules, tools)


def differing_keys(runtime: Runtime, wanted: WantedSource, stored: CatalogEntry, project: Path) -> dict[str, bool]:
    """The keys of its entry that the connected source differs in, each with whether `up` must act on that.

    It need not where the owner has given more secrets or switched more tools off.
    """
    actual = wanted_source(wanted.name, entry_for(runtime, stored, project), None, project, runtime.home)
    asked, has, tools = wanted.access, actual.access, tools_of(stored.listing)
    keys = {key: True for key in Access.__struct_fields__ if getattr(asked, key) != getattr(has, key)}
    if "network" in keys and not stored.record.runs_code:  # its own address decides what it reaches
        keys["network"] = not reaches_only(has, asked)
    if identify(wanted.identifier, project) != identify(actual.identifier, project):
        keys["from"] = True
    if wanted.settings != actual.settings:
        keys["settings"] = True
    if set(wanted.entry.secrets) != set(actual.entry.secrets):
        keys["secrets"] = False
    (off, ask), (is_off_now, asks_now) = (_switched(one.entry.tool_rules, tools) for one in (wanted, actual))
    if off != is_off_now:
        keys |= dict.fromkeys(("off", "only"), not off <= is_off_now)
    if ask != asks_now:
        keys["ask"] = not ask <= asks_now | is_off_now
    return keys


def differing_pins(home: Home, lock: SourceLock, stored: CatalogEntry) -> list[str]:
    record, found = stored.record, []
    if lock.package and not (is_package(record) and is_installed(home, record, lock.package)):
        found.append("its package")
    hashes = definition_hashes(record, tools_of(stored.listing), home)
    if lock.tools is not None and (changed := changed_tools(lock.tools, hashes)):
        found.append(f"its tools ({changed})")
    return found


def reaches_only(access: Access, asked: Access) -> bool:
    """For a service, whose entry need not list its hosts. If it does, they are all that it may reach."""
    return not asked.network or covers(Access(network=asked.network), Access(network=access.network))


def _is_same_repository(record: SourceRecord, project: Path) -> bool:
    return main_folder(record.project) == main_folder(str(project))


def _portable_identifier(record: SourceRecord, project: Path) -> str:
    added_in = Path(record.project) if record.project else project
    meant = identify(record.identifier, added_in)
    if record.imported and record.kind == "remote":
        return f"mcp:{record.origin}"
    if record.is_inline:
        raise _inline_document()
    if _is_local(meant) and not _is_same_repository(record, project):
        raise SutlerError(Code.UNSUPPORTED, "Its command or its file is another project's.", "Add it in this one.")
    if meant.scheme == "command":
        return _each_word(record.identifier, added_in, lambda word: with_placeholder(word, added_in))
    if _is_local(meant) and within(meant.target, str(added_in)):
        return f"{meant.scheme}:{Path(os.path.normpath(meant.target)).relative_to(added_in).as_posix()}"
    return record.identifier.strip()


def _inline_document() -> SutlerError:
    return SutlerError(
        Code.UNSUPPORTED, "Its document is given as text.", "Save it in the project, and name that file."
    )


def _is_local(meant: Identified) -> bool:
    return meant.scheme == "command" or (meant.scheme in ("openapi", "mcpb") and os.path.isabs(meant.target))


def _each_word(identifier: str, project: Path, change: Callable[[str], str]) -> str:
    """A command is changed word by word, since the project's path may hold a space."""
    if change(identifier) == identifier or (meant := identify(identifier, project)).scheme != "command":
        return change(identifier).strip()
    try:
        return "cmd:" + shlex.join(map(change, split_command(meant.target)))
    except ValueError as error:
        raise SutlerError(Code.BAD_IDENTIFIER, f"The command cannot be read: {error}.", "Correct it.") from error


def _switched(rules: Sequence[ToolRule], tools: Sequence[Capability]) -> tuple[set[str], set[str]]:
    """The tools that are off, and those that always ask."""
    off = {tool.name for tool in tools if is_off(rules, tool.name)}
    return off, {tool.name for tool in tools if always_asks(rules, tool.name, read_only=tool.effect == "read")}


def _with_switches(entry: SourceEntry, rules: Sequence[ToolRule], tools: Sequence[Capability]) -> SourceEntry:
    """A rule with exceptions that an entry cannot state is written as the tools that it names now."""
    for rule in (rule for rule in rules if not rule.problem):
        if (rule.effect, rule.tools) == ("off", EVERY_TOOL) and rule.unless and not entry.only:
            entry = replace(entry, only=rule.unless)
            continue
        named = sorted(map(literal, set().union(*_switched([rule], tools))))
        patterns = named if rule.unless or rule.writes_only else rule.tools
        entry = replace(entry, **{rule.effect: tuple(dict.fromkeys([*getattr(entry, rule.effect), *patterns]))})
    return entry
