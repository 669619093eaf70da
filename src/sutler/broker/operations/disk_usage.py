"""Disk space: measures the state folder for `sutler doctor`, and frees what nothing needs for `sutler clean`."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sutler.broker.broker import Broker
from sutler.config.home import Home
from sutler.core.data import Json
from sutler.core.source import SourceRecord
from sutler.files.trees import DiskUsage, freed_by_deleting
from sutler.packages.caches import download_caches, outdated_bytecode, unused_pythons
from sutler.packages.prefixes import Prefixes


class Space(msgspec.Struct, frozen=True):
    """Bytes on disk. A file that several folders share counts for the first of them."""

    areas: dict[str, int]
    packages: dict[str, int]  # by alias
    data: dict[str, int]  # likewise


def space_used(home: Home, records: Sequence[SourceRecord]) -> Space:
    usage = DiskUsage()
    packages = {one.alias: usage.add(*_prefixes(home, one)) for one in records}
    data = {one.alias: usage.add(*_data_folders(home, one)) for one in records}
    homes = home.private_home("")
    areas = {
        "packages": sum(packages.values()),
        "other packages": usage.add(home.packages),  # of written tools, of sources in the trash, and of failed adds
        "sources' data": sum(data.values()),
        "download caches": usage.add(*download_caches(home), home.cache / "installing", home.cache / "downloads"),
        "search": usage.add(home.cache),
        "results": usage.add(home.root / "results"),
        "trash and other files": usage.add(home.root / "trash", homes, home.outboxes),
        "logs": usage.add(home.logs, *home.root.glob(f"{home.audit.stem}*")),
        "the rest": usage.add(home.root),
    }
    return Space(areas, packages, data)


def can_be_freed(broker: Broker) -> int:
    """The bytes that `clean` would free now."""
    home, prefixes = broker.runtime.home, Prefixes(broker.runtime)
    unneeded = [*download_caches(home), *unused_pythons(home), *outdated_bytecode(home)]
    return freed_by_deleting([*unneeded, *prefixes.unused(), *prefixes.abandoned()])


async def clean(broker: Broker, *, dry_run: bool = False) -> Json:
    """No source's data or package is touched, nor a package that an add or a run has asked for within a day."""
    home, prefixes = broker.runtime.home, Prefixes(broker.runtime)
    before = DiskUsage().add(home.root, home.outboxes)
    if dry_run:
        freed, is_whole = can_be_freed(broker), True
    else:
        await broker.runtime.store.write(prefixes.retire_unused)
        is_whole = await asyncio.to_thread(prefixes.tidy, cache_limit=0)
        freed = max(0, before - DiskUsage().add(home.root, home.outboxes))
        broker.runtime.audit.record("clean", status="ok", freed=freed)
    notes = [] if is_whole else ["An install is running, so the download caches were left alone."]
    if broker.runtime.trash.items("source"):
        notes.append("Sources in the trash keep their packages and data until `sutler trash empty`.")
    answer = {"status": "ok", "dry_run": dry_run, "freed": freed, "left": before - freed}
    return answer | ({"note": " ".join(notes)} if notes else {})


def _prefixes(home: Home, record: SourceRecord) -> list[Path]:
    return [home.packages / name for name in record.setup.state.get("prefixes", ())]


def _data_folders(home: Home, record: SourceRecord) -> list[Path]:
    names = {record.data.space_name, *(space.name for space in record.data.spaces)}
    folders = (*home.private_home("").glob("*"), *home.outboxes.glob("*"))
    return [folder for folder in folders if folder.name.partition(".")[0] in names]
