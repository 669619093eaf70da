"""Which capabilities appear as native tools, and under which names. Every process comes to the same answer."""

import re
from collections.abc import Iterable

from sutler.broker.catalog import Stored
from sutler.core.data import Json, digest
from sutler.core.source import Capability
from sutler.system.settings import Settings

MAX_NAME = 51  # hosts allow 64 characters with their own prefix, the longest being "mcp__sutler__"
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_FIELD_TYPES = {
    "title": str,
    "description": str,
    "annotations": dict,
    "icons": list,
    "outputSchema": dict,
    "_meta": dict,
}


def mounted_name(alias: str, name: str) -> str:
    """A name that had to change ends in a hash of the original, so it depends on no other tool."""
    full = f"{alias}__{name}"
    if len(full) <= MAX_NAME and not _ILLEGAL.search(full):
        return full
    return f"{_ILLEGAL.sub('_', full)[: MAX_NAME - 9]}_{digest(full)[:8]}"


def mounted_sources(sources: Iterable[Stored], settings: Settings, *, hot: bool) -> list[Stored]:
    """What the owner mounted and, if `hot`, the others in the order they were added, each whole or not at all."""
    chosen, room = [], settings.mount_limit
    for stored in sources if settings.mount != "never" else ():
        if stored.record.mount == "owner":
            chosen.append(stored)
        elif stored.record.mount == "auto" and hot and stored.total <= room:
            room -= stored.total
            chosen.append(stored)
    return chosen


def mounted_tools(sources: Iterable[Stored], reserved: Iterable[str]) -> dict[str, tuple[str, Capability]]:
    """Mounted name → alias and capability. No source can take a reserved name, or another's."""
    tools: dict[str, tuple[str, Capability]] = {}
    taken = set(reserved)
    for stored in sources:
        alias = stored.record.alias
        for capability in stored.offered:
            name = capability.name
            if stored.record.prefixed or name in taken or "__" in name:
                name = mounted_name(alias, name)
            if name not in taken:
                taken.add(name)
                tools[name] = alias, capability
    return tools


def mounted_definition(name: str, capability: Capability, *, modern: bool) -> Json:
    """The definition intact, less only what would make a host reject the whole list."""
    definition: Json = {
        key: value for key, value in capability.definition.items() if isinstance(value, _FIELD_TYPES.get(key, object))
    }
    definition["name"] = name
    schema = definition.get("inputSchema") or {}
    if schema.get("type") != "object":
        schema = schema | {"type": "object"}
    well_formed = {"properties": dict, "required": list}
    definition["inputSchema"] = {key: v for key, v in schema.items() if isinstance(v, well_formed.get(key, object))}
    if not modern and definition.get("outputSchema", {"type": "object"}).get("type") != "object":
        del definition["outputSchema"]
    if "annotations" in definition:
        marks = definition["annotations"].items()
        definition["annotations"] = {k: v for k, v in marks if isinstance(v, bool) or not k.endswith("Hint")}
    if isinstance(execution := definition.get("execution"), dict) and execution.get("taskSupport") == "required":
        del definition["execution"]  # Sutler runs the task, and answers plainly
    return definition
