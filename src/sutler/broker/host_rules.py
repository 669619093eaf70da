"""Keeps the tool rules of the owner's own servers in step with their hosts' settings."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from sutler.broker.aliases import legal_alias
from sutler.broker.catalog import Catalog
from sutler.core.errors import SutlerError
from sutler.core.source import SourceRecord
from sutler.core.tool_rules import ToolRule, merged
from sutler.hosts.known import Host, known_hosts
from sutler.hosts.ledger import Ledger
from sutler.hosts.rule_files import HostRules
from sutler.hosts.rule_formats import rules_in
from sutler.hosts.server_lists import VARIABLE, HostServer, read_entries, server_from
from sutler.runtime import Runtime
from sutler.storage.store import Store


def set_tool_rules(
    store: Store, catalog: Catalog, record: SourceRecord, rules: tuple[ToolRule, ...], **changes: object
) -> None:
    """They hold at once in every process, and the source keeps running."""
    if rules != record.tool_rules or changes:
        store.write_soon(catalog.amend, record.alias, tool_rules=rules, **changes)


def carry_over_missed(runtime: Runtime, catalog: Catalog, records: Sequence[SourceRecord]) -> None:
    """0.1.0 imported servers without their hosts' rules, which are still in the hosts' settings."""
    found: dict[str, list[ToolRule]] = {record.alias: [] for record in records}
    for host in known_hosts():
        host_rules = None
        for server, entry in _servers_of(runtime, host):
            for record in records:
                if _came_from(record, server, entry, host):
                    host_rules = host_rules or HostRules(host.file)
                    found[record.alias] += (*host_rules.for_server(server), *_rules_of_entry(server, entry, host.file))
    for record in records:
        rules = merged((rule for rule in record.tool_rules if not rule.problem), found[record.alias])
        assert record.imported
        imported = msgspec.structs.replace(record.imported, host_rules_read=not any(rule.problem for rule in rules))
        set_tool_rules(runtime.store, catalog, record, rules, imported=imported)


def _came_from(record: SourceRecord, server: HostServer, entry: Any, host: Host) -> bool:
    """`import` adds the host's name or a number to an alias that is taken."""
    named = re.fullmatch(rf"{re.escape(legal_alias(server.name))}(-{host.id})?(-\d+)?", record.alias)
    has_variables = not server.target or re.search(VARIABLE, str(entry))  # they may have had other values then
    return bool(named and (has_variables or server.target == record.identifier))


def _servers_of(runtime: Runtime, host: Host) -> Iterator[tuple[HostServer, Any]]:
    """Those in the host's file, and those that `import` took out of it. One that cannot be read has only its name."""
    entries: list[tuple[str, Any]] = []
    with contextlib.suppress(SutlerError):
        entries += read_entries(host.file).items()
    with contextlib.suppress(SutlerError):
        ledger = Ledger(runtime.home, lambda: runtime.secrets)
        history = ledger.files.get(str(host.file))
        for done in history.done if history else ():
            if done.edit.kind == "taken":
                entries.append((done.edit.keys[-1], ledger.recall(host.file, done)))
    for name, entry in entries:
        try:
            if server := server_from(name, entry, host.file):
                yield server, entry
        except ValueError:
            yield HostServer(name), entry


def _rules_of_entry(server: HostServer, entry: Any, file: Path) -> list[ToolRule]:
    try:
        rules = rules_in({"mcpServers": {server.name: entry}}, server)
    except ValueError:
        rules = [ToolRule("ask")]
    return [msgspec.structs.replace(rule, file=str(file)) for rule in rules]
