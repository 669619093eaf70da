"""Chooses which capabilities are mounted, that is, listed among the host's own tools, and names them."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from sutler.broker.catalog import Catalog, CatalogEntry
from sutler.config.settings import Settings
from sutler.core.data import digest
from sutler.core.namespaces import short_name
from sutler.core.source import Capability, Mount, SourceRecord
from sutler.files.repositories import main_folder
from sutler.storage.store import Store

MOUNT_BYTES = 16_000
TOKEN_BYTES = 4  # a rough figure, for a warning
MAX_NAME = 51  # hosts allow 64 characters with their own prefix, the longest being "mcp__sutler__"
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_MCP_NAME = re.compile(r"[A-Za-z0-9_.-]+")


def mounted_name(alias: str, name: str) -> str:
    """A name that had to change ends in a hash of the original, so it depends on no other tool."""
    full = f"{short_name(alias)}__{name}"
    if len(full) <= MAX_NAME and not _ILLEGAL.search(full):
        return full
    return f"{_ILLEGAL.sub('_', full)[: MAX_NAME - 9]}_{digest(full)[:8]}"


def mounted_sources(
    sources: Iterable[CatalogEntry], settings: Settings, project: Path | None, *, hot: bool
) -> list[CatalogEntry]:
    """What the owner mounted and, if `hot`, those that the project uses: oldest first, whole or not at all."""
    chosen, free, free_bytes = [], settings.mount_limit, _byte_limit(settings)
    for stored in sources if settings.mount != "never" else ():
        mount = stored.record.mount
        if mount.mode == "owner":
            chosen.append(stored)
        elif not (hot and mount.mode == "auto" and _is_used_in(mount, project)):
            continue
        elif stored.total <= free and stored.definition_bytes <= free_bytes:
            free, free_bytes = free - stored.total, free_bytes - stored.definition_bytes
            chosen.append(stored)
    return chosen


def mount_warning(stored: CatalogEntry, settings: Settings) -> str:
    """What mounting it would cost, if that is more than Sutler mounts unasked. Otherwise empty."""
    if stored.record.mount.mode == "owner" or settings.mount == "never":
        return ""
    if stored.total <= settings.mount_limit and stored.definition_bytes <= _byte_limit(settings):
        return ""
    size = stored.definition_bytes
    return (
        f"Mounting {stored.record.alias} adds {stored.total:,} tools to every host's list, in every project. "
        f"Their definitions are {size / 1000:,.0f} kB, or about {round(size // TOKEN_BYTES, -2):,} tokens of the "
        "agent's context at every step, unless its host loads tools on demand. The agent can find and call them "
        "without a mount. To mount only a few, switch the others off first."
    )


def used_in(mount: Mount, project: Path | None) -> Mount:
    """With this project among those that use it. Worktrees count as their repository."""
    here = main_folder(str(project or ""))
    return replace(mount, used_in=tuple(sorted({*(mount.used_in or ()), here})))


def note_call(store: Store, catalog: Catalog, record: SourceRecord, project: Path | None) -> None:
    """A call has worked, so its source is mounted in that project from now on. The call does not wait for this."""

    def note() -> None:
        catalog.refresh()
        if (stored := catalog.sources.get(record.alias)) and not _is_used_in(stored.record.mount, project):
            catalog.amend(record.alias, mount=used_in(stored.record.mount, project))

    if record.mount.mode == "auto" and not _is_used_in(record.mount, project):
        store.write_soon(note)


def _is_used_in(mount: Mount, project: Path | None) -> bool:
    here = str(project or "")
    return mount.used_in is None or here in mount.used_in or main_folder(here) in mount.used_in


def _byte_limit(settings: Settings) -> float:
    """An owner who has raised `mount_limit` wants that many tools."""
    if settings.mount_bytes is not None:
        return settings.mount_bytes
    return math.inf if settings.mount_limit > Settings().mount_limit else MOUNT_BYTES


def mounted_tools(sources: Iterable[CatalogEntry], reserved: Iterable[str]) -> dict[str, tuple[str, Capability]]:
    """Mounted name → alias and capability. No source can take a reserved name, or another's."""
    tools: dict[str, tuple[str, Capability]] = {}
    taken = set(reserved)
    for stored in sources:
        alias = stored.record.alias
        from sutler.broker.portable import can_mount  # not at the top: a start with nothing mounted does without it

        for capability in (tool for tool in stored.offered if can_mount(tool.definition)):
            name = capability.name
            if stored.record.mount.prefixed or name in taken or "__" in name or not _MCP_NAME.fullmatch(name):
                name = mounted_name(alias, name)
            if name not in taken:
                taken.add(name)
                tools[name] = alias, capability
    return tools
