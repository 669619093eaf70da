"""The servers of the file that `serve --config` names: started once, and kept under their host's rules."""

import asyncio
import contextlib
from pathlib import Path

from sutler.broker.broker import Broker
from sutler.broker.host_rules import set_tool_rules
from sutler.broker.operations.import_servers import fingerprint, import_listed
from sutler.core.context import Context, Door
from sutler.core.errors import SutlerError
from sutler.core.source import SourceRecord
from sutler.core.tool_rules import ToolRule, merged
from sutler.hosts.entry_fields import unhonoured_fields
from sutler.hosts.rule_files import HostRules, why_blocked
from sutler.hosts.server_lists import HostServer, read_entries, read_servers
from sutler.tasks import warn

RETRY_SECONDS = (2, 5, 15, 60, 300)
WATCH_SECONDS = 1


class ServedFile:
    """Its entries are read once. Its rules are read again whenever one of the host's files changes."""

    def __init__(self, broker: Broker, file: Path) -> None:
        self._broker = broker
        self._file, self._path = file.absolute(), file.resolve()
        self._context = Context(host="config", project=None, door=Door.CLI)
        self._servers, self._problems = read_servers(self._path)
        self._problems += _ignored_fields(self._path, self._servers)
        self._by_digest = {fingerprint(server, {}): server for server in self._servers}
        self._unknown: list[HostServer] = []  # not started yet, because they are new and switched off
        self._compared = asyncio.Event()
        self._host_rules, self._rules = self._read_rules()

    def start(self) -> list[asyncio.Task[None]]:
        """The first tries of the servers that are new or changed."""
        self._broker.problems.append(self._all_problems)
        for problem in self._all_problems():
            warn(problem)
        self._broker.catalog.config_digests = set(self._by_digest)
        self._broker.runtime.store.write_soon(self._compare_with_catalog)
        if not self._compared.is_set():  # the database is locked
            for server in self._servers:
                waiting = self._broker.tasks.start(self._until_compared(server.name))
                self._broker.resolver.starting[server.name] = waiting
        self._broker.tasks.start(self._watch())
        return list(self._broker.resolver.starting.values())

    def _compare_with_catalog(self) -> None:
        """Trash the servers that have left the file, and find those that are new or changed."""
        known = dict(self._stored())
        for record in [record for digest, record in known.items() if digest not in self._by_digest]:
            from sutler.broker.operations.remove import move_to_trash

            move_to_trash(self._broker, record, self._context)
        self._unknown = [server for digest, server in self._by_digest.items() if digest not in known]
        self._apply_rules()
        self._compared.set()

    def _stored(self) -> list[tuple[str, SourceRecord]]:
        """The sources that came from this file, each after the digest of its entry."""
        records, path = self._broker.catalog.records(), str(self._path)
        return [(one.imported.config_digest, one) for one in records if one.imported and one.config_file == path]

    async def _until_compared(self, name: str) -> None:
        """Stands for the server's start until it is known whether it needs one."""
        await self._compared.wait()
        if (start := self._broker.resolver.starting.get(name)) is asyncio.current_task():
            del self._broker.resolver.starting[name]
        elif start:
            await asyncio.wait([start])

    def _all_problems(self) -> list[str]:
        blocked = ((name, why_blocked(rules)) for name, rules in self._rules.items())
        return [*self._problems, *(f"{self._path}: server {name!r} is off: {why}." for name, why in blocked if why)]

    def _read_rules(self) -> tuple[HostRules, dict[str, tuple[ToolRule, ...]]]:
        host_rules, listed = HostRules(self._file), set()
        with contextlib.suppress(SutlerError):  # `host_rules` reports a broken file
            listed = set(read_entries(self._path))
        gone = (ToolRule("off", file=str(self._file)),)  # its entry's own rules have gone with it
        return host_rules, {
            server.name: host_rules.for_server(server) + gone * (server.name not in listed) for server in self._servers
        }

    def _apply_rules(self) -> None:
        broker = self._broker
        for digest, record in self._stored():
            if server := self._by_digest.get(digest):
                kept = [rule for rule in record.tool_rules if not self._host_rules.has_read(rule.file)]
                set_tool_rules(broker.runtime.store, broker.catalog, record, merged(kept, self._rules[server.name]))
        for server in [server for server in self._unknown if not why_blocked(self._rules[server.name])]:
            self._unknown.remove(server)
            broker.resolver.starting[server.name] = broker.tasks.start(self._first_try(server))

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if await asyncio.to_thread(self._host_rules.is_outdated):
                self._host_rules, self._rules = await asyncio.to_thread(self._read_rules)
                await self._apply_rules_when_possible()

    async def _apply_rules_when_possible(self) -> None:
        while True:
            with contextlib.suppress(SutlerError):
                return self._apply_rules()
            await asyncio.sleep(WATCH_SECONDS)

    async def _first_try(self, server: HostServer) -> None:
        try:
            again = await self._import(server)
        finally:
            self._broker.resolver.starting.pop(server.name, None)
        if again:
            self._broker.tasks.start(self._retry(server))

    async def _retry(self, server: HostServer) -> None:
        for pause in RETRY_SECONDS:
            await asyncio.sleep(pause)
            if not await self._import(server):
                return

    async def _import(self, server: HostServer) -> bool:
        """Returns whether to try it again later."""
        if why_blocked(rules := self._rules[server.name]):
            return server.name in self._broker.resolver.unstarted
        again = await import_listed(self._broker, self._context, self._path, server, rules)
        self._apply_rules()  # they may have changed while it started
        return again


def _ignored_fields(path: Path, servers: list[HostServer]) -> list[str]:
    entries = read_entries(path)
    fields = ((server.name, field) for server in servers for field in unhonoured_fields(entries.get(server.name, {})))
    return [
        f"{path}: server {name!r} runs without its {field!r}, which Sutler cannot honour." for name, field in fields
    ]
