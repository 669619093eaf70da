"""The owner gives a source a secret, refuses it, or takes it back. No tool can do that."""

import asyncio
import contextlib
from collections.abc import Iterator

from sutler.broker import spaces
from sutler.broker.broker import Broker
from sutler.broker.operations.remove import keep_in_trash
from sutler.broker.summaries import shown_origin
from sutler.core.context import Context
from sutler.core.errors import Code, SutlerError
from sutler.core.source import SourceRecord
from sutler.discovery.catalog.starters import Service, starters
from sutler.discovery.registry.records import STARTER_NAMESPACE
from sutler.guard.waiting import Wait
from sutler.runtime import Runtime
from sutler.secrets.store import LOGIN, TRASHED
from sutler.storage.locks import lock

NOT_ABOUT_KEYS = (Code.UNREACHABLE, Code.ADDRESS_REFUSED, Code.TOO_MANY, Code.DENIED)
KEPT = {"keyring": "in the OS keyring", "file": "in a file that only you can read", "reference": "as a reference"}


def is_name(name: str) -> bool:
    return bool(name.strip()) and "=" not in name and name.isprintable() and not name.startswith(LOGIN)


def service_of(record: SourceRecord) -> Service | None:
    """What Sutler's own catalog knows of its service, such as where a key is made."""
    is_listed = record.registry_name.startswith(f"{STARTER_NAMESPACE}/")
    starter = starters("key_page").get(record.registry_name) if is_listed else None
    return starter.service if starter else None


def sent_to(runtime: Runtime, record: SourceRecord) -> str:
    """Where a key that is given to this source can go."""
    if not record.runs_code:
        return f"Only to {record.destination or shown_origin(record)}"
    if not record.confined:
        return "Anywhere: its program runs without a sandbox"
    if runtime.processes.backend().gaps(record.access):
        return "To its program, which this machine's sandbox cannot fully confine"
    if "*" in record.access.network:
        return "Anywhere on the internet, as its program chooses"
    hosts = ", ".join(record.access.network)
    return f"To its program, which can reach only {hosts}" if hosts else "Only to its program, which has no network"


@contextlib.contextmanager
def doubting_keys(broker: Broker, context: Context, record: SourceRecord) -> Iterator[None]:
    """When a source fails that has never worked with its keys, the owner is asked to check them."""
    try:
        yield
    except SutlerError as error:
        is_explained = error.status != "error" or "blocked" in error.details or error.code in NOT_ABOUT_KEYS
        is_new = not (record.imported or broker.catalog.with_identity(record.identity))
        if is_new and not is_explained and (commands := broker.guard.waiting.doubt(record, error.message, context)):
            error.next += f" If a key is wrong, ask the owner to run `{'` or `'.join(commands)}`."
            error.details.setdefault("alias", record.alias)
        raise


def refuse_secrets(broker: Broker, record: SourceRecord) -> None:
    """The agent is told so for a day. An add that was never finished also loses the keys and consent that it had."""
    guard = broker.guard
    with broker.runtime.store.transaction():
        guard.waiting.put(record, Wait(denied=True))
        if not broker.catalog.with_identity(record.identity):
            guard.rules.revoke_all(record.identity)
            if guard.waiting.given(record):
                trash_secrets(broker, record.identity, record.alias, broker.runtime.secrets.names(record.identity))
    broker.runtime.audit.record("secret", status="refused", alias=record.alias, origin=shown_origin(record))


async def give_secret(
    broker: Broker, record: SourceRecord, name: str, value: str, *, always: bool, literal: bool = False
) -> str:
    """Where it is kept. The owner has seen the record, so this is also their consent to it."""
    secrets, audit = broker.runtime.secrets, broker.runtime.audit
    await secrets.save(record.identity, name, value, literal=literal)
    await take_consent(broker, record, always=always)
    place = next(binding.place for binding in secrets.bindings(record.identity) if binding.name == name)
    audit.record("secret", status="set", alias=record.alias, origin=shown_origin(record), name=name, place=place)
    return place


async def take_consent(broker: Broker, record: SourceRecord, *, always: bool) -> None:
    """After the owner has given a secret or logged in: grant what they were shown, and restart the source."""
    await broker.runtime.store.write(broker.guard.consent, record, always=always)
    await broker.runtime.store.write(broker.guard.waiting.settle, record.identity)
    for connected in broker.catalog.with_identity(record.identity):
        if len(connected.data.spaces) > 1:
            await _bring_data_back(broker, connected.alias)
    await broker.runtime.store.write(broker.restart, record.identity)


async def _bring_data_back(broker: Broker, alias: str) -> None:
    """Data that was set aside because it may hold a secret returns once the source has that secret."""
    runtime = broker.runtime
    async with lock(runtime.home.reconfiguring(alias)):
        broker.catalog.refresh()
        if not (stored := broker.catalog.sources.get(alias)):
            return
        placement = spaces.place(stored.record, stored.record, runtime.secrets)
        if placement.is_back:
            await asyncio.to_thread(spaces.copy_if_needed, runtime.home, placement)
            await runtime.store.write(broker.catalog.amend, alias, data=placement.record.data)


def forget_secret(broker: Broker, identity: str, alias: str, name: str) -> None:
    """Delete it for good. The source's data is still known to have seen it."""
    _remember_exposure(broker, identity)
    broker.runtime.secrets.remove(identity, name)
    broker.runtime.audit.record("secret", status="removed", alias=alias, name=name)
    broker.restart(identity)


def trash_secrets(broker: Broker, identity: str, alias: str, names: list[str]) -> None:
    """As `forget_secret`, for a caller who may be an agent: the owner can restore them."""
    with broker.runtime.store.transaction():
        if records := _remember_exposure(broker, identity):
            item = keep_in_trash(broker.runtime, records[0], "its secrets alone")
        else:  # its add was never finished
            item = broker.runtime.trash.put("secrets", alias, "secrets of an unfinished add", identity)
        broker.runtime.secrets.move(identity, TRASHED + item.id, names)
        broker.restart(identity)
    for name in names:
        broker.runtime.audit.record("secret", status="trashed", alias=alias, name=name)


def _remember_exposure(broker: Broker, identity: str) -> list[SourceRecord]:
    """A server may have kept a copy of its secret. Returns the sources with this identity."""
    for record in broker.catalog.with_identity(identity):
        broker.catalog.amend_spaces(spaces.with_history(record, broker.runtime.secrets))
    return broker.catalog.with_identity(identity)
