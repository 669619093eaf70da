"""Removing a source: it stops, and its grants, rules, secrets and private files go with it."""

from sutler.broker import spaces
from sutler.broker.broker import Broker
from sutler.broker.resolve import split_name
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.source import SourceRecord


async def remove(broker: Broker, context: Context, alias: str) -> Json:
    group, tool = split_name(alias)
    if not broker.catalog.find(alias, context) and context.sees(group) and (groups := broker.builtins.groups(group)):
        return await groups[0].remove(tool, context)
    record = broker.catalog.get(alias, context).record
    context.require_all_sources()
    broker.catalog.delete(alias)
    await broker.pool.stop(alias)
    release(broker, record)
    broker.machine.audit.record("remove", alias=alias, origin=record.origin, status="ok", host=context.host)
    note = {"note": f"It comes back at the next start while it is in {record.config}."} if record.config else {}
    return {"status": "ok", "alias": alias, "removed": True, **note}


def release(broker: Broker, record: SourceRecord) -> None:
    """Let go of what only this record, which is no longer stored, was using."""
    if not broker.catalog.has_identity(record.identity):
        broker.guard.revoke(record)
        broker.learned.forget(record)
    spaces.discard(broker, record)
    broker.connector(record.kind).forget(record)
