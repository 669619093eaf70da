"""Listing, restoring and emptying the trash."""

import asyncio
import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sutler.broker import spaces
from sutler.broker.aliases import BUILT_IN, AliasTaken, check_alias
from sutler.broker.broker import Broker
from sutler.broker.operations.add import establish
from sutler.broker.operations.planning import plan, request_for
from sutler.broker.operations.remove import is_owner, remembered, uninstall_if_unused, unused_spaces
from sutler.broker.summaries import shown_origin
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.entry import Package
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.namespaces import Namespace, short_name, suffix_of, with_suffix
from sutler.core.source import SourceRecord
from sutler.core.text import utc_time
from sutler.secrets.store import TRASHED, Secrets
from sutler.storage.locks import lock, try_lock
from sutler.storage.trash import Item
from sutler.written_tools.versions import Versions

LOCK = "trash"
NEEDS_INSTALL = (Code.NOT_INSTALLED, Code.DAMAGED_STATE, Code.CODE_CHANGED)  # why a stored record may no longer start


async def list_trash(broker: Broker) -> Json:
    await delete_expired(broker)
    return {"status": "ok", "trash": [_shown(broker.runtime.secrets, item) for item in broker.runtime.trash.items()]}


async def restore(broker: Broker, context: Context, name: str, alias: str | None = None) -> Json:
    """Bring back the newest item of this name, or the one with this id. `alias` gives it another name."""
    async with lock(broker.runtime.home.locks / LOCK):
        items = broker.runtime.trash.items()
        name = context.namespace.find(name, {item.name for item in items}) or name
        if not (matches := [item for item in items if name in (item.id, item.name)]):
            raise not_found("item in the trash", name, {item.name for item in items}, "`sutler trash` lists them.")
        item = matches[0]
        if alias and item.kind not in ("source", "tool"):
            raise SutlerError(Code.BAD_ARGUMENTS, "Only a source or a tool can be renamed.", "Leave out --as.")
        if alias:  # it stays with its tenant
            alias = with_suffix(short_name(alias), suffix_of(item.name).partition("@")[0])
        if item.kind == "source":
            answer = await _restore_source(broker, context, item, alias)
        elif item.kind == "secrets" and not is_owner(context):
            raise _needs_owner("Only the owner can restore a secret.", f"sutler trash restore {item.id}")
        else:
            answer = await broker.runtime.store.write(_restore_other, broker, item, alias)
    broker.runtime.audit.record("trash", alias=answer["alias"], status="restored", host=context.host)
    older = f"An older {item.name} is in the trash too: `sutler trash` shows it." if len(matches) > 1 else ""
    note = f"{answer.pop('note', '')} {older}".strip()
    return answer | {"restored": True} | ({"note": note} if note else {})


class Prospect(NamedTuple):
    """What restoring an item would mean."""

    warning: str = ""
    needs_alias: bool = False  # something else has its name now


def prospect_of(broker: Broker, item: Item) -> Prospect:
    if item.kind == "file" and item.path and os.path.lexists(item.path):
        return Prospect("It replaces what is there now, which goes to the trash.")
    if item.kind != "source":
        return Prospect()
    record, taken = SourceRecord.from_stored(broker.runtime.trash.content(item, dict)), False
    warnings = [f"{_runs_as_before(record)}."] if record.imported else []
    try:
        alias = _form_to_restore(broker, item, None)[0].alias
        warnings += [f"It replaces the {alias} that is connected now."] * (alias in broker.catalog.sources)
    except AliasTaken:
        taken = True
    return Prospect(" ".join(warnings), taken)


def _runs_as_before(record: SourceRecord) -> str:
    sandbox = "in its sandbox and with" if record.sandboxed else "with no sandbox and"
    return f"{record.alias} will run as it did, {sandbox} no approvals"


async def empty(broker: Broker, context: Context, items: list[Item]) -> Json:
    """Delete the items that the owner was shown, for good."""
    if not is_owner(context):
        raise _needs_owner("Emptying the trash deletes data for good.", "sutler trash empty")
    async with lock(broker.runtime.home.locks / LOCK):
        await _delete(broker, items)
    return {"status": "ok", "deleted": len(items)}


async def delete_expired(broker: Broker) -> None:
    if expired := broker.runtime.trash.expired():
        with try_lock(broker.runtime.home.locks / LOCK) as free:
            if free:
                await _delete(broker, expired)


async def _restore_source(broker: Broker, context: Context, item: Item, alias: str | None) -> Json:
    """It is added again, so it is verified and asks for its grants. If that fails, it stays in the trash."""
    runtime, held_as = broker.runtime, TRASHED + item.id
    record, latest = _form_to_restore(broker, item, alias)
    if (record.imported or runtime.secrets.names(held_as)) and not is_owner(context):
        has = "was imported" if record.imported else "has secrets"
        raise _needs_owner(f"{item.name} {has}, so only the owner can restore it.", f"sutler trash restore {item.id}")
    if record.imported and context.confirm:
        question = f"{_runs_as_before(record)}:\n  {shown_origin(record)}"
        if await context.confirm(question) not in ("once", "always"):
            message = f"{item.name} stays in the trash."
            raise SutlerError(Code.CANCELLED, message, "Run the command again to restore it.")
    namespace = Namespace((suffix_of(record.alias),), manages_all=True)
    context = replace(context, project=Path(record.project) if record.project else None, namespace=namespace)
    moved = await runtime.store.write(runtime.secrets.move, held_as, record.identity)
    usable = False
    try:
        answer = await _add_again(broker, context, record, latest)
        usable = bool(broker.catalog.with_identity(record.identity))
    finally:
        if not usable:
            runtime.store.write_soon(runtime.secrets.move, record.identity, held_as, moved)
    await runtime.store.write(broker.call_history.recipes().restore, item.id, record.alias)
    if usable or not moved:
        await _delete(broker, [item], status="")
        return answer
    kept = "Its code has changed, so its secrets stay in the trash. `sutler secret set` gives them to the new code."
    return answer | {"note": f"{answer.get('note', '')} {kept}"}


def _form_to_restore(broker: Broker, item: Item, alias: str | None) -> tuple[SourceRecord, SourceRecord]:
    """The record to add, and the latest one with the same data, which knows all that the data has seen."""
    record = SourceRecord.from_stored(broker.runtime.trash.content(item, dict))
    latest = next(other for other in remembered(broker) if spaces.names_of(other) & spaces.names_of(record))
    if (stored := broker.catalog.sources.get(latest.alias)) and stored.record is latest:  # an earlier form of that one
        if alias not in (None, latest.alias):
            message = f"This is an earlier form of {latest.alias}, and has the same data."
            raise SutlerError(Code.BAD_ARGUMENTS, message, "Leave out --as.")
        return latest if latest.identity == record.identity else replace(record, alias=latest.alias), latest
    alias = check_alias(alias) if alias else record.alias
    if short_name(alias) in broker.builtins.fixed:
        raise AliasTaken(short_name(alias), BUILT_IN, "Restore it with `--as ALIAS`.")
    if holder := broker.catalog.sources.get(alias):
        next_step = (
            f"Restore it with `--as ALIAS`. Or run `sutler remove {alias}`, which loses nothing, "
            f"and then `sutler trash restore {item.id}`."
        )
        raise AliasTaken(alias, shown_origin(holder.record), next_step)
    return replace(record, alias=alias), latest


async def _add_again(broker: Broker, context: Context, record: SourceRecord, latest: SourceRecord) -> Json:
    by_owner = is_owner(context)
    try:
        return await establish(broker, context, record, by_owner=by_owner, installed=True, data_of=latest)
    except SutlerError as error:
        if error.code not in NEEDS_INSTALL or record.imported:
            raise
    request = await request_for(broker, context, record.identifier, record.alias, record.settings, record.access)
    if request.scheme in ("npm", "pypi"):
        route = request.route or Package(request.scheme, record.origin.partition(":")[2])
        request = replace(request, route=replace(route, version=record.version))
    planned = await plan(broker, context, request, record.identifier)
    return await establish(broker, context, planned, by_owner=by_owner, data_of=latest)


def _restore_other(broker: Broker, item: Item, alias: str | None) -> Json:
    name, displaced = item.name, None
    with broker.runtime.store.transaction():
        if item.kind == "secrets":
            broker.runtime.secrets.move(TRASHED + item.id, broker.runtime.trash.content(item, str))
            broker.runtime.secrets.remove(TRASHED + item.id)  # those that have been given again since
        if item.kind == "tool":
            name = Versions(broker.runtime).restore(item, alias)
        else:
            displaced = broker.runtime.trash.take(item)
        if name == item.name:
            broker.call_history.recipes().restore(item.id)
        broker.call_history.recipes().delete_trashed(item.id)
    return {"status": "ok", "alias": name} | ({"note": "What was in its place is in the trash."} if displaced else {})


async def _delete(broker: Broker, items: list[Item], status: str = "deleted") -> None:
    for item in items:
        unused = await broker.runtime.store.write(_forget, broker, item)
        await asyncio.to_thread(spaces.delete, broker.runtime.home, unused)
        await asyncio.to_thread(broker.runtime.trash.delete_files, item)
        if status:
            broker.runtime.audit.record("trash", alias=item.name, status=status)


def _forget(broker: Broker, item: Item) -> set[str]:
    """Drop an item with all that state.db holds for it. Returns the spaces that nothing else has."""
    trash = broker.runtime.trash
    with broker.runtime.store.transaction():
        if item not in trash.items():
            return set()
        record = SourceRecord.from_stored(trash.content(item, dict)) if item.kind == "source" else None
        trash.drop(item)
        broker.runtime.secrets.remove(TRASHED + item.id)
        broker.call_history.recipes().delete_trashed(item.id)
        if item.kind == "tool":
            Versions(broker.runtime).keep_environments(item, ())
        if record is None:
            return set()
        uninstall_if_unused(broker, record)
        return unused_spaces(broker, record)


def _shown(secrets: Secrets, item: Item) -> Json:
    held = secrets.names(TRASHED + item.id)
    times = {"removed": item.removed, "expires": item.expires}
    shown: Json = {"id": item.id, "name": item.name, "kind": item.kind, "about": item.about, "secrets": held}
    return shown | {key: utc_time(when) for key, when in times.items()}


def _needs_owner(message: str, command: str) -> SutlerError:
    return SutlerError(Code.NEEDS_OWNER, message, f"Stop and ask the owner to run `{command}` in a terminal.")
