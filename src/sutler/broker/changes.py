"""What an update or a repeated add changed in a source, as the `changes` of its answer and as sentences."""

import msgspec

from sutler.broker.broker import Broker
from sutler.broker.catalog import tools_of
from sutler.core.data import Json
from sutler.core.text import summary
from sutler.guard.checks.settings import masked
from sutler.guard.pins import fingerprint

MAX_NAMES = 20  # of each kind of change
TOOL_CHANGES = ("added", "removed", "changed")


class Snapshot(msgspec.Struct, frozen=True):
    """A source as it is compared before and after."""

    version: str
    address: str
    contents: tuple[str, ...]
    tools: dict[str, str]  # name → fingerprint


def snapshot(broker: Broker, alias: str) -> Snapshot:
    """Of a connected source, as its last add, edit or update left it."""
    stored = broker.catalog.sources[alias]
    record, tools = stored.record, {tool.name: fingerprint(tool) for tool in tools_of(stored.listing_when_saved())}
    return Snapshot(record.version, masked(record.destination), broker.connector(record.kind).contents(record), tools)


def changes_between(old: Snapshot, new: Snapshot) -> Json:
    """Empty if nothing changed. `contents` is for other code or another document, where nothing else shows it."""
    pairs = {"version": (old.version, new.version), "address": (old.address, new.address)}
    changes: Json = {key: {"from": was, "to": now} for key, (was, now) in pairs.items() if was != now}
    added = [name for name in new.tools if name not in old.tools]
    removed = [name for name in old.tools if name not in new.tools]
    changed = [name for name, now in new.tools.items() if old.tools.get(name, now) != now]
    for key, names in zip(TOOL_CHANGES, (added, removed, changed), strict=True):
        if names:
            changes[key] = {"total": len(names), "names": [summary(name, 80) for name in names[:MAX_NAMES]]}
    return changes or ({"contents": True} if old.contents != new.contents else {})


def sentences(changes: Json) -> list[str]:
    said = [
        f"{key.capitalize()}: {pair['from'] or 'none'} → {pair['to'] or 'none'}"
        for key in ("version", "address")
        if (pair := changes.get(key))
    ]
    for key in filter(changes.get, TOOL_CHANGES):
        total, names = changes[key]["total"], changes[key]["names"]
        more = f" and {total - len(names):,} more" if total > len(names) else ""
        said.append(f"{total:,} {'tool' if total == 1 else 'tools'} {key}: {', '.join(names)}{more}")
    if changes.get("contents"):
        said.append("Its code or its API document changed, under the same version and list of tools")
    return said
