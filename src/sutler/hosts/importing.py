"""Which of the hosts' servers can move into Sutler, with what their hosts gave them, and why the others cannot."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sutler.core.data import Json, digest
from sutler.core.errors import Code, SutlerError
from sutler.core.mcp import member
from sutler.core.source import Imported
from sutler.core.tool_rules import ToolRule, merged
from sutler.files.repositories import checkout_of
from sutler.files.text import read_text
from sutler.hosts import registration
from sutler.hosts.entry_fields import unhonoured_fields
from sutler.hosts.known import Host, known_hosts
from sutler.hosts.rule_files import LAYOUTS, HostRules, hosts_of, may_hide_switches, projects_of, why_blocked
from sutler.hosts.server_lists import HostServer, fields_of, is_entry, parse, read_sections, server_from
from sutler.packages.inputs import looks_secret
from sutler.secrets.private_values import KEY_SHAPE, is_harmless, is_secret, keys_in_target
from sutler.secrets.templates import SLOT, fill, variables_in

EMPTY_FILE = (Code.NO_FILE, Code.NO_SERVERS)


class Place(msgspec.Struct, frozen=True):
    """Where an entry is written. Sutler edits the file only when it is a host's own, which `host` then names."""

    path: Path
    host: Host | None
    keys: tuple[str, ...]
    entry: Json


class ServerList(msgspec.Struct, frozen=True):
    """The entries under one key of a file."""

    path: Path
    keys: tuple[str, ...]
    entries: Json
    reader: Host | None  # the host that starts them, if that is known
    scope: str = ""  # the one project that they are for
    overrides: dict[str, tuple[str, ...]] = {}  # name → the projects that have their own server of that name

    def server(self, name: str, *, now: bool) -> HostServer | None:
        """With `now`, its variables are read. Raises ValueError."""
        if self.reader and not self.reader.expands_variables:
            return server_from(name, self.entries[name], self.path, "never")
        return server_from(name, self.entries[name], self.path, "now" if now else "later")

    def imported(self, name: str) -> Imported:
        mark = Imported(scope=self.scope, overridden_in=self.overrides.get(name, ()))
        if not (host := self.reader):
            return mark
        seconds = host.call_limit.seconds
        return replace(mark, roots=host.gives_roots, whole_environment=host.gives_environment, call_seconds=seconds)


class Candidate(msgspec.Struct):
    """A server that can be imported."""

    server: HostServer  # without its keys, and with slots for its variables
    secrets: dict[str, str]
    places: list[Place]
    imported: Imported
    tool_rules: tuple[ToolRule, ...] = ()
    unread_switches: tuple[str, ...] = ()  # the hosts in which some of its tools may be off without Sutler knowing

    def private_values(self) -> list[str]:
        """What to leave out when its command or address is shown."""
        values = (*self.server.env.values(), *self.server.headers.values(), *self.secrets.values())
        return [*keys_in_target(self.server.target), *(value for value in values if not is_harmless(value))]

    def variables(self) -> list[str]:
        """The names of those that it reads at each start."""
        return _variables_of(self.server, *self.secrets.values())

    def also_from(self, place: Place, imported: Imported) -> None:
        """A server that several hosts have gets what any of them gave it."""
        self.places.append(place)
        self.imported = replace(
            self.imported,
            roots=self.imported.roots or imported.roots,
            whole_environment=self.imported.whole_environment or imported.whole_environment,
            call_seconds=max(self.imported.call_seconds, imported.call_seconds),
            overridden_in=tuple(folder for folder in self.imported.overridden_in if folder in imported.overridden_in),
        )


def survey(files: Sequence[tuple[Path, Host | None]], only: Sequence[str] = ()) -> tuple[list[Candidate], list[str]]:
    """The servers to import, each once however many hosts have it, and why the others stay where they are."""
    candidates: dict[tuple[str, str], Candidate] = {}  # by scope and name
    staying: list[str] = []
    everywhere = dict.fromkeys([*(path for path, _ in files), *(path for host in known_hosts() for path in host.files)])
    rules, unread = _rules_by_server(everywhere), _hosts_with_unread_switches(everywhere)
    for path, host in files:
        for listed in _lists_or_problem(path, host, staying):
            for server, same in _usable_servers(listed, only, staying):
                tool_rules = rules.get(same, (ToolRule("off", problem="its file has just changed"),))
                if why := why_blocked(tool_rules):
                    staying.append(f"{server.name} stays in {path}: {why}.")
                    continue
                place = Place(path, host, (*listed.keys, server.name), listed.entries[server.name])
                imported = listed.imported(server.name)
                new = Candidate(*split_secrets(server), [], imported, tool_rules, unread.get(same, ()))
                _listed_as(new, candidates, host.id if host else "imported").also_from(place, imported)
    return list(candidates.values()), staying


def project_files(hosts: Sequence[Host], project: Path) -> list[Path]:
    """The files in which a project, or the repository around it, lists servers for these hosts."""
    top = Path(checkout.top) if (checkout := checkout_of(str(project))) else project
    folders = [folder for folder in (project, *project.parents) if folder.is_relative_to(top) and folder != Path.home()]
    names = [name for host in hosts if host.id in LAYOUTS for name in LAYOUTS[host.id].servers]
    return [path for folder in folders for name in names if (path := folder / name).is_file() and _lists_servers(path)]


def _lists_servers(path: Path) -> bool:
    try:
        return any(entries for _, entries in read_sections(path))
    except SutlerError as error:
        return error.code not in EMPTY_FILE


def _listed_as(new: Candidate, candidates: dict[tuple[str, str], Candidate], suffix: str) -> Candidate:
    """The same server if it is there already. Another one of its name makes it take a longer name."""
    name = new.server.name
    numbered = (f"{name}-{suffix}-{number}" for number in itertools.count(2))
    for other in itertools.chain((name, f"{name}-{suffix}"), numbered):
        new.server = replace(new.server, name=other)
        found = candidates.setdefault((new.imported.scope, other), new)
        if (found.server, found.secrets) == (new.server, new.secrets):
            return found
    raise AssertionError("the names do not run out")


def _lists_or_problem(path: Path, host: Host | None, staying: list[str]) -> list[ServerList]:
    """A broken file ends the import only if no host reads it, in which case the owner has named it."""
    try:
        return _lists_in(path)
    except SutlerError as error:
        if host is None and (error.code in EMPTY_FILE or not any(hosts_of(path))):
            raise
        staying += [] if error.code in EMPTY_FILE else [error.message]
        return []


def _lists_in(path: Path) -> list[ServerList]:
    reader, project = next(hosts_of(path), (None, None))
    if not reader or project:
        scope = str(project.resolve()) if project else ""
        return [ServerList(path, keys, entries, reader, scope) for keys, entries in read_sections(path)]
    projects = member(parse(read_text(path), path), "projects")
    lists = [  # Claude Code's local scope, which is where `claude mcp add` puts a server by default
        ServerList(path, ("projects", folder, "mcpServers"), entries, reader, os.path.realpath(folder))
        for folder in (projects if reader.id == "claude-code" else ())
        if os.path.isabs(folder) and "\0" not in folder and (entries := member(projects, folder, "mcpServers"))
    ]
    try:
        sections = read_sections(path)
    except SutlerError as error:
        if error.code != Code.NO_SERVERS or reader.id != "claude-code":
            raise
        return lists
    narrower = [*lists, *_project_lists(reader, projects)]
    names = [name for _, entries in sections for name in entries]
    overrides = {name: tuple(dict.fromkeys(one.scope for one in narrower if name in one.entries)) for name in names}
    return [*(ServerList(path, keys, entries, reader, overrides=overrides) for keys, entries in sections), *lists]


def _project_lists(host: Host, known: Json) -> Iterator[ServerList]:
    """Those in the files of the host's projects, whether or not they are imported."""
    names = LAYOUTS[host.id].servers if host.id in LAYOUTS else ()
    for folder in (folder for folder in projects_of(host, known) if not Path.home().is_relative_to(folder)):
        for path in (folder / name for name in names if os.path.isfile(folder / name)):
            with contextlib.suppress(SutlerError):
                for keys, entries in read_sections(path):
                    starting = {name: one for name, one in entries.items() if is_entry(one)}  # others only adjust one
                    yield ServerList(path, keys, starting, host, os.path.realpath(folder))


def _readable_servers(files: Iterable[Path]) -> Iterator[tuple[ServerList, HostServer]]:
    """With their variables read. `survey` reports the files and entries that are left out."""
    for path in filter(os.path.exists, files):
        lists = []
        with contextlib.suppress(SutlerError):
            lists = _lists_in(path)
        for listed in lists:
            for name in listed.entries:
                with contextlib.suppress(ValueError):
                    if server := listed.server(name, now=True):
                        yield listed, server


def _rules_by_server(files: Iterable[Path]) -> dict[str, tuple[ToolRule, ...]]:
    """Every host reaches what is imported, so a server gets the rules of all the hosts that have it."""
    rules: dict[str, tuple[ToolRule, ...]] = {}
    for listed, servers in itertools.groupby(_readable_servers(files), lambda pair: pair[0]):
        host_rules = HostRules(listed.path, listed.keys[1] if listed.keys[:1] == ("projects",) else "")
        for _, server in servers:
            key = _sameness(server, listed)
            rules[key] = merged(rules.get(key, ()), host_rules.for_server(server))
    return rules


def _hosts_with_unread_switches(files: Iterable[Path]) -> dict[str, tuple[str, ...]]:
    """By server. An entry with `disabledTools`, even an empty list, is the owner's word on what is off."""
    titles: dict[str, tuple[str, ...]] = {}
    for listed, server in _readable_servers(files):
        host = listed.reader
        if host and may_hide_switches(host) and "disabledtools" not in fields_of(listed.entries[server.name]):
            key = _sameness(server, listed)
            titles[key] = (*titles.get(key, ()), host.title)
    return titles


def _sameness(server: HostServer, listed: ServerList) -> str:
    """Equal for entries that start the same server for the same projects, under whatever names."""

    def now(text: str) -> str:
        filled = fill(text)
        return filled[0] if filled else ""

    tables = ({name: now(value) for name, value in table.items()} for table in (server.env, server.headers))
    return digest([server.target, *tables, listed.scope])


def _usable_servers(listed: ServerList, only: Sequence[str], staying: list[str]) -> Iterator[tuple[HostServer, str]]:
    """Each with its `_sameness`."""
    for name, entry in listed.entries.items():
        if name == registration.NAME or (only and name not in only):
            continue
        try:
            now, server = listed.server(name, now=True), listed.server(name, now=False)
            if now is None or server is None:
                raise ValueError("it is switched off")
            if _is_sutler(now):
                continue
            _check(server, entry, listed)
        except ValueError as error:
            staying.append(f"{name} stays in {listed.path}: {error}.")
        else:
            yield server, _sameness(now, listed)


def _is_sutler(server: HostServer) -> bool:
    return registration.starts_sutler(server.argv) or any(" sutler_" in value for value in server.headers.values())


def _check(server: HostServer, entry: Any, listed: ServerList) -> None:
    if fields := unhonoured_fields(entry):
        raise ValueError(f"Sutler cannot honour its {' or '.join(f'`{field}`' for field in fields)}")
    if listed.scope and not os.path.isdir(listed.scope):
        raise ValueError(f"it is for {listed.scope}, and there is no such folder")
    if server.url and "${workspaceFolder" in str([server.url, server.headers]):
        raise ValueError("its address or headers follow the host's workspace, which only a command can do in Sutler")
    if server.url and _holds_key([SLOT.sub("", server.url)]):
        raise ValueError("its address holds a key, which agents would see; put the key in `headers` first")
    if _holds_key([SLOT.sub("", word) or "-" for word in server.argv]):
        raise ValueError("its command line holds a key, which agents would see; put the key in `env` first")
    names = _variables_of(server)
    if names and listed.reader and (own := registration.registration_of(listed.reader)) and own.url:
        raise ValueError(f"it reads {', '.join(names)} from its host, whose variables do not reach the shared Sutler")


def _variables_of(server: HostServer, *more: str) -> list[str]:
    texts = (*server.argv, server.url or "", *server.env.values(), *server.headers.values(), *more)
    return list(dict.fromkeys(name for text in texts for name in variables_in(text)))


def _holds_key(words: Sequence[str]) -> bool:
    flagged = (flag for flag, value in itertools.pairwise(words) if flag[:1] == "-" != value[:1])
    assigned = (name for word in words for name in re.findall(r"([\w-]+)=[^&\s]", word))
    return any(map(looks_secret, (*flagged, *assigned))) or any(map(KEY_SHAPE.search, words))


def split_secrets(server: HostServer) -> tuple[HostServer, dict[str, str]]:
    """The server without the variables and headers that may be keys or have slots, and those."""
    secrets = {
        name: value
        for name, value in (server.env | server.headers).items()
        if SLOT.search(value)
        or is_secret(
            name,
            re.sub(r"\$\{workspaceFolder\w*\}", "/a", value),
            named_as_key=looks_secret(name) or _holds_key([value]),
        )
        or (name in server.headers and value.strip() and looks_secret(name))
    }
    env, headers = ({k: v for k, v in table.items() if k not in secrets} for table in (server.env, server.headers))
    return replace(server, env=env, headers=headers), secrets
