"""`sutler update`: finds a connected source's newest version, and moves it there."""

import asyncio
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from sutler.broker.broker import Broker
from sutler.broker.changes import changes_between, snapshot
from sutler.broker.editing.change import Change
from sutler.broker.editing.forms import LATEST, changed_form
from sutler.broker.operations.add import establish
from sutler.broker.operations.edit import apply_edit, draft_edit
from sutler.broker.operations.planning import plan, request_for
from sutler.broker.reasons import note_error
from sutler.connectors.identifiers import unversioned
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.core.source import SourceRecord
from sutler.packages.names import npm_order

CHECKS_AT_ONCE = 4


async def update(broker: Broker, context: Context, alias: str) -> Json:
    """Move it to its newest version. If that does not pass verification, the old one stays."""
    old = broker.catalog.get(alias, context).record
    alias = old.alias
    if old.sandboxed and old.kind == "package":
        return await _update_imported(broker, context, old)
    if old.imported:
        message = f"{alias} runs the owner's own command, which Sutler does not change."
        raise SutlerError(Code.UNSUPPORTED, message, f"Update that program, then run `sutler verify {alias}`.")
    context = _in_its_project(old, context)
    try:
        answer = await establish(broker, context, await _plan_update(broker, context, old))
    except SutlerError as error:
        broker.runtime.audit.record("update", alias=alias, **note_error(broker.runtime, error), version=old.version)
        error.message += f" {alias} stays as it was" + (f", at {old.version}." if old.version else ".")
        raise
    broker.runtime.audit.record("update", alias=alias, status="ok", previous=old.version, version=answer["version"])
    return _with_outcome(answer, old, answer.get("changes", {}))


async def check_versions(broker: Broker, context: Context) -> list[Json]:
    """For each installed package, the version that `update` would move it to. Nothing is installed or started."""
    turns = asyncio.Semaphore(CHECKS_AT_ONCE)

    async def check(old: SourceRecord) -> Json:
        facts = {"alias": old.alias, "version": old.version}
        try:
            async with turns:
                newest = await _newest_version(broker, replace(_in_its_project(old, context), progress=None), old)
        except SutlerError as error:
            return error.answer() | facts
        locked = bool(old.setup.state.get("locked"))
        return {"status": "ok", **facts, "newest": newest, "outdated": _is_newer(newest, old.version), "locked": locked}

    records = (stored.record for stored in broker.catalog.visible(context))
    return await asyncio.gather(*(check(one) for one in records if one.kind == "package" and one.version))


async def _update_imported(broker: Broker, context: Context, old: SourceRecord) -> Json:
    """As an edit, which keeps all that it was imported with. The owner must see anything more that it would need."""
    draft = await draft_edit(broker, context, old.alias, Change(version=LATEST))
    if draft.difference.reasons:
        message = f"The newest version of {old.alias} needs your approval."
        raise SutlerError(Code.NEEDS_OWNER, message, f"Run `sutler edit {old.alias} --version {LATEST}`.")
    before = snapshot(broker, old.alias)
    answer = await apply_edit(broker, context, draft)
    return _with_outcome(answer, old, changes_between(before, snapshot(broker, old.alias)))


def _with_outcome(answer: Json, old: SourceRecord, changes: Json) -> Json:
    return answer | {"previous_version": old.version, "updated": bool(changes), "changes": changes}


async def _newest_version(broker: Broker, context: Context, old: SourceRecord) -> str:
    planned = await _plan_update(broker, context, old)
    if not {one.mark for one in planned.setup.permissions} <= {one.mark for one in old.setup.permissions}:
        message = "Its package index, or where its code comes from, has changed since it was approved."
        raise SutlerError(Code.NOT_GRANTED, message, f"`sutler update {old.alias}` asks about that.")
    return await broker.connector(planned.kind).newest_version(planned, context) or old.version


def _is_newer(version: str, than: str) -> bool:
    try:
        return Version(version) > Version(than)
    except InvalidVersion:  # one of npm's pre-releases
        return version != than and npm_order(version) >= npm_order(than)


def _in_its_project(record: SourceRecord, context: Context) -> Context:
    """Its grants are those of its own project."""
    if record.access.folders or record.grants_by_project or not context.project:
        return replace(context, project=Path(record.project) if record.project else None)
    return context


async def _plan_update(broker: Broker, context: Context, old: SourceRecord) -> SourceRecord:
    if old.imported:
        return await changed_form(broker, context, old, Change(version=LATEST))
    identifier = unversioned(old.identifier)
    request = await request_for(broker, context, identifier, old.alias, old.settings, old.access, newest=True)
    return await plan(broker, context, request, identifier)
