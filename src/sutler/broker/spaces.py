"""A source's private home and outbox. They carry over a reconfiguration only when that cannot carry data out."""

import os
import shutil
from pathlib import Path

from msgspec.structs import replace

from sutler.broker.broker import Broker
from sutler.core.access import Access
from sutler.core.source import SourceRecord
from sutler.guard.policy import access_needs, covers
from sutler.system.secrets import Secrets


def inherit(record: SourceRecord, previous: SourceRecord | None, secrets: Secrets) -> SourceRecord:
    """The record with its space, and with what it keeps of the one that it replaces."""
    record = replace(record, space=f"{record.alias}-{os.urandom(3).hex()}", space_project=record.project)
    if previous is None or previous.origin != record.origin:
        return record
    if previous.mount != "auto":  # the owner's choice
        record = replace(record, mount=previous.mount, prefixed=previous.prefixed)
    was, now = previous.access, record.access
    if previous.identity == record.identity and (was.network, was.sandbox) == (now.network, now.sandbox):
        folders = previous.elsewhere | ({previous.project: Access(was.read, was.write)} if was.folders else {})
        record = replace(record, elsewhere={key: value for key, value in folders.items() if key != record.project})
    # A source that gives up files or a network could keep what it took from there, and reach the other with it.
    keeps = _has_files(record) >= _has_files(previous) and bool(now.network) >= bool(was.network)
    if not keeps or now.sandbox > was.sandbox or _outranks(previous, record, secrets):
        return record
    first = previous.space_project if _has_files(previous) else record.project
    record = replace(record, space=previous.space, space_project=first)
    return replace(record, space=record.space_in(record.project))


def discard(broker: Broker, record: SourceRecord) -> None:
    """Delete the record's spaces, unless a stored source has them."""
    home, base = broker.machine.home, record.space.partition(".")[0]
    if base and all(stored.record.space.partition(".")[0] != base for stored in broker.catalog.sources.values()):
        for first in (home.private_home(base), home.outbox(base)):
            for folder in (first, *first.parent.glob(f"{base}.*")):
                shutil.rmtree(folder, ignore_errors=True)


def _outranks(previous: SourceRecord, record: SourceRecord, secrets: Secrets) -> bool:
    """Whether the owner gave the earlier code or settings what these lack. A server may keep a copy of it at home."""
    if previous.identity == record.identity:
        return False
    if secrets.names(previous.identity) and not secrets.names(record.identity):
        return True
    had = previous.within(Path(record.project) if record.project else None).access
    return not all(covers(record.access, need.access) for need in access_needs(had, record.project))


def _has_files(record: SourceRecord) -> bool:
    return bool(record.access.folders or record.elsewhere)
