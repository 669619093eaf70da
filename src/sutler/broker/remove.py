"""Removing a source: it stops, and its grants, rules, secrets and private files go with it."""

from sutler.broker import spaces
from sutler.broker.broker import Broker
from sutler.broker.resolve import split_name
from sutler.broker.summaries import shown_origin
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.source import SourceRecord


async def remove(broker: Broker, context: Context, alias: str) -> Json:
    group, tool = split_name(alias)
    if not broker.catalog.find(alias, context) and context.sees(group) and (groups := broker.builtins.groups(group)):
        answer = await groups[0].remove(tool, context)
        broker.learned.recipes().delete(f"{group}.{tool}")
        return answer
    record = broker.catalog.get(alias, context).record
    context.require_all_sources()
    broker.catalog.delete(alias)
    try:
        await broker.pool.stop(alias)
    finally:  # it is gone even if the caller gives up, and then nothing else could revoke its grants
        removed(broker, record, context)
    note = {"note": f"It comes back at the next start while it is in {record.config}."} if record.config else {}
    return {"status": "ok", "alias": alias, "removed": True, **note}


def removed(broker: Broker, record: SourceRecord, context: Context) -> None:
    """Finish the removal of a record that has left the catalog."""
    release(broker, record)
    broker.machine.audit.record(
        "remove", alias=record.alias, origin=shown_origin(record), status="ok", host=context.host
    )


def release(broker: Broker, record: SourceRecord) -> None:
    """Let go of what only this record, which is no longer stored, was using."""
    if not broker.catalog.has_identity(record.identity):
        broker.guard.revoke(record)
        broker.learned.forget(record)
    spaces.discard(broker, record)
    broker.connector(record.kind).forget(record)
